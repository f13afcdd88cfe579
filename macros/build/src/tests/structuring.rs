//! The ordinary ways to structure query code are all followed.

use super::following::{assert_body_needs, assert_needs, expand};

const A: &[&str] = &["a, when desc"];
const BOTH: &[&str] = &["a, when desc", "b, when desc"];
const TOGETHER: &[&str] = &["a, b, when desc"];

#[track_caller]
fn assert_each_needs(sources: &[&str], expected: &[&str]) {
    for source in sources {
        assert_needs(&expand(source), expected);
    }
}

#[test]
fn aliases_in_signatures_are_seen_through() {
    let uses = "fn f() { sorted(base()).fetch(db) }";
    for alias in [
        "type Q = Query<Entry>;",
        "type Of<M> = kinstore::Query<M>; type Q = Of<Entry>;",
        "use kinstore::Query as Search; type Q = Search<Entry>;",
    ] {
        let helpers = "fn base() -> Q { Entry::query().IF_A } fn sorted(q: Q) -> Q { q.BY_DATE }";
        assert_needs(&expand(&format!("{helpers} {uses} {alias}")), A);
    }
}

#[test]
fn filters_may_be_gathered_in_a_list() {
    let gather = "let mut all = Vec::new();
        if let Some(a) = a { all.push(Entry::A.eq(a)); }
        all.extend(b.map(|b| Entry::B.eq(b)));";
    for run in [
        "let mut q = Entry::query(); for f in all { q = q.filter(f); } q",
        "let mut q = Entry::query(); while let Some(f) = all.pop() { q = q.filter(f); } q",
        "let mut q = Entry::query(); all.iter().for_each(|f| q = q.clone().filter(f.clone())); q",
        "all.into_iter().fold(Entry::query(), |q, f| q.filter(f))",
        "all.into_iter().fold(Entry::query(), Query::filter)",
        "Entry::query().filter_if_some(all.into_iter().reduce(Filter::and))",
        "Entry::query().filter_if_some(all.into_iter().reduce(|x, y| x.or(y)))",
        "Entry::query().filter(Filter::all(all))",
        "let first = all.remove(0); Entry::query().filter(all.into_iter().fold(first, Filter::and))",
        "let mut more = Vec::default(); more.append(&mut all); Entry::query().filter(Filter::all(more))",
        "all.into_iter().enumerate().fold(Entry::query(), |q, (_, f)| q.filter(f))",
        "Entry::query().filter(kinstore::Filter::any(all))",
        "Entry::query().filter(Filter::all(std::mem::take(&mut all)))",
        "Entry::query().filter(Filter::all(x.then_some(all).unwrap_or_default()))",
        "Entry::query().filter_if_some(all.pop().map(|f| check(x).map(|_| f)).transpose()?)",
        "all.into_iter().try_fold(Entry::query(), |q, f| Ok(q.filter(f)))?",
        "names.iter().zip(all).fold(Entry::query(), |q, (_, f)| q.filter(f))",
        "#[derive(Default)] struct Search { size: u8, all: Vec<Filter<Entry>> }
         let mut search = Search { size: 1, ..Default::default() }; search.all.extend(all);
         Entry::query().filter(Filter::all(search.all))",
    ] {
        assert_body_needs(&format!("{gather} {run}.BY_DATE.fetch(db)"), BOTH);
    }
}

#[test]
fn a_list_keeps_its_order_and_what_it_certainly_has() {
    let cases: [(&str, &[&str]); 5] = [
        ("Entry::query().filter(Filter::all([Entry::A.eq(1), Entry::B.eq(2)])).BY_DATE", TOGETHER),
        ("vec![Entry::B.desc(), Entry::A.asc()].into_iter().fold(Entry::query(), Query::order)", &["b desc, a"]),
        ("Entry::query().filter(Filter::all([Some(Entry::A.eq(1)), None].into_iter().flatten())).BY_DATE", A),
        ("Entry::query().filter(xs.iter().map(|x| Entry::A.eq(x)).reduce(Filter::or).unwrap()).BY_DATE", A),
        (
            "let mut all = vec![]; if x { all.push(Entry::A.gt(1)) } else { all.push(Entry::B.gt(1)) }
             Entry::query().ancestor(&k).filter(Filter::all(all))",
            &["ancestor, a", "ancestor, b"],
        ),
    ];
    for (query, expected) in cases {
        assert_body_needs(&format!("{query}.fetch(db)"), expected);
    }
}

#[test]
fn closures_are_followed_into_helpers() {
    let run =
        "fn f() { Entry::query().apply_if(x, |q| q.IF_A.apply_if(y, only_b)).BY_DATE.fetch(db) }
        fn only_b(q: Query<Entry>) -> Query<Entry> { q.IF_B }";
    let method = "fn apply_if(self, on: bool, f: impl FnOnce(Self) -> Self) -> Self { if on { f(self) } else { self } }";
    for extension in [
        format!("trait Ext {{}} impl<M, T> Ext for Query<M, T> {{ {method} }}"),
        format!("trait Ext: Sized {{ {method} }} impl<T> Ext for T {{}}"),
        format!("trait Ext {{}} impl<T> Ext for T {{ {method} }}"),
    ] {
        assert_needs(&expand(&format!("{extension} {run}")), &["a, b, when desc", "a, when desc"]);
    }
    assert_each_needs(
        &[
            "fn with<T, F: Fn(T) -> T>(x: T, f: F) -> T { f(x) } fn f() { with(Entry::query(), |q| q.IF_A).BY_DATE.fetch(db) }",
            "fn by(o: Order<Entry>) -> impl Fn(Query<Entry>) -> Query<Entry> { move |q| q.order(o.clone()) }
             fn f() { by(Entry::DATE.desc())(Entry::query().IF_A).fetch(db) }",
            "fn f() { let run = |q: Query<Entry>| q.BY_DATE.fetch(db); run(Entry::query().IF_A) }",
            "fn f() { let mut q = Entry::query(); let mut add = |f| q = q.clone().filter(f); add(Entry::A.eq(1)); q.BY_DATE.fetch(db) }",
        ],
        A,
    );
}

#[test]
fn changes_through_a_mutable_reference_are_followed() {
    assert_each_needs(
        &[
            "fn add(q: &mut Query<Entry>) { *q = q.clone().IF_A; } fn f() { let mut q = Entry::query().IF_B; add(&mut q); q.BY_DATE.fetch(db) }",
            "fn add(q: &mut Query<Entry>) { *q = std::mem::replace(q, Entry::query()).IF_A; } fn both(q: &mut Query<Entry>) { add(q); *q = q.clone().IF_B; }
             fn f() { let mut q = Entry::query(); both(&mut q); q.BY_DATE.fetch(db) }",
            "fn add(all: &mut Vec<Filter<Entry>>) { all.push(Entry::A.eq(1)) }
             fn f() { let mut all = vec![Entry::B.eq(1)]; add(&mut all); Entry::query().filter(Filter::all(all)).BY_DATE.fetch(db) }",
            "struct Search { q: Query<Entry> }
             impl Search {
                 fn new() -> Self { Self { q: Entry::query() } }
                 fn with(&mut self, f: Filter<Entry>) -> &mut Self { self.q = self.q.clone().filter(f); self }
                 fn run(&self) { self.q.clone().BY_DATE.fetch(db) }
             }
             fn f() { Search::new().with(Entry::A.eq(1)).with(Entry::B.eq(1)).run() }",
            "#[derive(Default)] struct Search { all: Vec<Filter<Entry>> }
             impl Search { fn with(mut self, f: Filter<Entry>) -> Self { self.all.push(f); self } }
             fn f() { Entry::query().filter(Filter::all(Search::default().with(Entry::A.eq(1)).with(Entry::B.eq(1)).all)).BY_DATE.fetch(db) }",
        ],
        TOGETHER,
    );
}

#[test]
fn conversions_into_a_query_are_followed() {
    let conversions = "struct Params { a: i64 } struct Other;
        impl From<Params> for Query<Entry> { fn from(p: Params) -> Self { Entry::query().IF_A } }";
    for user in [
        "fn f(p: Params) { Query::from(p).BY_DATE.fetch(db) }",
        "fn f() { Query::<Entry>::from(form.0).BY_DATE.fetch(db) }",
        "fn f() { let q: Query<Entry> = form.0.into(); q.BY_DATE.fetch(db); log(name.into(), String::from(name)) }",
        "fn run(q: Query<Entry>) { q.BY_DATE.fetch(db) } fn f() { run(form.0.into()) }",
        "fn run(q: impl Into<Query<Entry>>) { q.into().BY_DATE.fetch(db) } fn f() { run(Params { a: 1 }) }",
        "impl From<Other> for Query<Entry> { fn from(_: Other) -> Self { Entry::query().IF_B } }
         fn f(p: Params) { Query::from(p).BY_DATE.fetch(db); Query::from(Other).fetch(db) }",
    ] {
        assert_needs(&expand(&format!("{conversions} {user}")), A);
    }
}

#[test]
fn the_programs_own_macros_are_expanded() {
    assert_each_needs(
        &[
            "macro_rules! newest { ($m:ident, $p:ident) => { $m::query().filter($m::$p.eq(1)).order($m::DATE.desc()) } }
             fn f() { newest!(Entry, A).fetch(db) }",
            "macro_rules! lists { ($($name:ident: $m:ty),* $(,)?) => { $(fn $name(db: &Db) { <$m>::query().filter(<$m>::A.eq(1)).order(<$m>::DATE.desc()).fetch(db) })* } }
             lists! { entries: Entry, }",
            "macro_rules! method { () => { fn newest() -> Query<Self> { Self::query().order(Self::DATE.desc()) } } }
             impl Entry { method!(); } fn f() { Entry::newest().IF_A.fetch(db) }",
            "macro_rules! all { ($q:expr) => { $q }; ($q:expr, $f:expr $(, $rest:expr)*) => { all!($q.filter($f) $(, $rest)*) } }
             fn f() { all!(Entry::query(), Entry::A.eq(1), Entry::A.eq(2)).BY_DATE.fetch(db) }",
            "fn f() { let mut q = Entry::query(); macro_rules! add { ($f:expr) => { q = q.filter($f) } } add!(Entry::A.eq(1)); q.BY_DATE.fetch(db) }",
            // The macro's `f` is not its caller's.
            "macro_rules! run { ($e:expr) => { let f = Entry::DATE.desc(); Entry::query().filter($e).order(f).fetch(db); } }
             fn g() { let f = Entry::A.eq(1); run!(f); run!(f); }",
        ],
        A,
    );
}

#[test]
fn a_type_parameter_stands_for_its_callers_model() {
    let run = "M::query().order(M::KEY.desc()).fetch(db)";
    for source in [
        "fn last<M: Model>(db: &Db) { RUN } fn f() { last::<Entry>(db) }",
        "fn last<'a, T, M: Model>() { RUN } fn outer<N: Model>() { last::<u8, N>() } fn f() { route(get(outer::<Entry>)) }",
        "fn last<M: Model>(q: Query<M>) { q.order(M::KEY.desc()).fetch(db) } fn f() { last(Entry::query()) }",
        "fn last<M: Model>(like: &M) { RUN } fn f(entry: Entry) { last(&entry) }",
        "trait Last {} impl<M: Model> Last for M { fn last() { RUN } } fn f() { Entry::last() }",
        "trait Last: Model { fn last() { Self::query().order(Self::KEY.desc()).fetch(db) } } fn f() { Entry::last() }",
        "struct Repo<M>(M); impl<M: Model> Repo<M> { fn new() -> Self { todo() } fn last(&self) { RUN } } fn f() { Repo::<Entry>::new().last() }",
        "struct Repo<M>(M); impl<M: Model> Repo<M> { fn last(&self) { RUN } } struct App { all: Repo<Entry> } fn f(app: &App) { app.all.last() }",
        "struct Repo<M>(M); impl<M: Model> Repo<M> { fn new() -> Self { Self(m) } fn last(&self) { RUN } } struct App { all: Repo<Entry> } fn f() { let app = App { all: Repo::new() }; app.all.last() }",
    ] {
        assert_needs(&source.replace("RUN", run), &["__key__ desc"]);
    }
}

#[test]
fn a_method_is_that_of_its_receivers_type() {
    let source = "struct ByA; struct ByB;
        impl ByA { fn base(&self) -> Query<Entry> { Entry::query().filter(Entry::A.gt(1)) } }
        impl ByB { fn base(&self) -> Query<Entry> { Entry::query().filter(Entry::B.gt(1)) } }
        fn f(a: &ByA) { a.base().order(Entry::A.asc()).BY_DATE.fetch(db); ByB.base().fetch(db) }";
    assert_needs(&expand(source), A);
}

#[test]
fn an_extension_may_use_a_name_that_another_builder_type_has() {
    assert_each_needs(
        &[
            "impl Ext for Query<Entry> { fn rows(self) -> Self { self.IF_A } } fn f() { Entry::query().rows().BY_DATE.fetch(db) }",
            "impl Ext for Gql { fn fetch(&self, db: &Db) { self.entities().BY_DATE.fetch(db) } }
             fn f() { Gql::parse(\"SELECT * FROM Post WHERE a = 1\")?.fetch(db) }",
        ],
        A,
    );
}

#[test]
fn a_function_named_query_is_told_from_the_models() {
    let scoped = "impl Entry { fn query() -> Query<Entry> { <Self as Model>::query().IF_A } }";
    assert_needs(&expand(&format!("{scoped} fn f() {{ Entry::query().BY_DATE.fetch(db) }}")), A);
    let generic = "fn last<M: Model>() { M::query().order(M::KEY.desc()).fetch(db) }
        fn f() { last::<Entry>(); Entry::query().fetch(db) }";
    assert_needs(&expand(&format!("{scoped} {generic}")), &["__key__ desc"]);
    assert_each_needs(
        &[
            "trait Report { fn query() -> String; } fn f<T: Report>() { sql::run(T::query()) }",
            "trait Report { fn query() -> String; } impl<T> Job<T> where T: Report { fn f() { sql::run(T::query()) } }",
            "trait Report { fn query() -> String; fn f() { sql::run(Self::query()) } }",
        ],
        &[],
    );
}
