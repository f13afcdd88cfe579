//! No query runs in a form that the scan has neither served nor reported.

use super::Package;
use super::following::{assert_body_needs, assert_needs, expand};

fn locked(source: &str) -> Package {
    Package { is_locked: true, ..Package::new(&expand(source)) }
}

#[test]
fn a_locked_build_fails_on_a_doubtful_query_unless_it_is_dynamic() {
    let cases = [
        ("elsewhere::run(Entry::query()DYNAMIC)", "cannot be followed"),
        (
            "let mut q = Entry::query(); if x { q = q.filter(Entry::A.gt(1)) } if !x { q = q.BY_DATE } q DYNAMIC.fetch(db)",
            "some path makes this query invalid",
        ),
    ];
    for (body, problem) in cases {
        for attribute in ["", "#[test]"] {
            let source = format!("{attribute} fn f() {{\n{body} }}");
            let error = locked(&source.replace("DYNAMIC", "")).build().unwrap_err();
            assert!(error.starts_with("src/main.rs:2: ") && error.contains(problem), "{error}");
            assert!(error.ends_with("mark it with `.dynamic()`"), "{error}");
            let built = locked(&source.replace("DYNAMIC", ".dynamic()")).build().unwrap();
            assert!(built.warnings.is_empty(), "{:?}", built.warnings);
        }
    }
}

#[test]
fn a_locked_build_fails_on_source_that_it_cannot_read() {
    let error = locked("mod absent;").build().unwrap_err();
    assert!(error.contains("`absent` has no file"), "{error}");
}

#[test]
fn a_fetched_copy_does_not_fail_its_users_locked_build() {
    let package = locked("fn f() { elsewhere::run(Entry::query()) }");
    assert_eq!(package.write(".cargo-ok", "").build().unwrap().warnings.len(), 1);
}

#[test]
fn every_way_out_of_sight_is_reported() {
    let sources = [
        "fn deep(n: u8) -> Query<Entry> { if n == 0 { Entry::query() } else { deep(n - 1).IF_A } } fn f() { deep(9).BY_DATE.fetch(db) }",
        "fn f() { let mut all = HashMap::new(); all.insert(1, Entry::query()); }",
        "struct Bag; impl Bag { fn push(&self, q: Query<Entry>) {} } fn f() { somewhere.push(Entry::query()) }",
        "fn f() { *cell.borrow_mut() = Entry::query(); }",
        "fn f(out: &mut Out) { out.query = Entry::query(); } struct Out { query: Query<Entry> }",
        "enum Saved { One(Query<Entry>) } fn f() { let saved = Saved::One(Entry::query()); }",
        "fn f() { spawn(|| Entry::query()) }",
        "macro_rules! keep { ($e:expr) => {} } fn f() { keep!(1); other_crate::keep!(Entry::query()) }",
        "static mut BY: Order<Entry> = Entry::A.asc(); fn f() { Entry::query().order(BY.clone()).fetch(db) }",
        "fn f() { let mut q = Entry::query(); swap(&mut q, &mut other); }",
        "fn f() { let [q, ..] = [Entry::query()]; }",
        "fn f() { let mut q = Some(Entry::query()); if let Some(ref mut q) = q { *q = q.clone().IF_A } }",
        "fn f() { let mut q = Entry::query(); let mut next = move || { q.fetch(db); q = q.clone().BY_DATE; }; next(); next(); }",
        "fn f() { let q = <_>::query(); q.ancestor(&k).order(Model::KEY.desc()).fetch(db) }",
        "fn f<T: Repo>() { T::Entry::query().order(T::Entry::KEY.desc()).fetch(db) }",
        "fn last<M: Model>() -> Vec<M> { M::query().order(M::KEY.desc()).fetch(db) } fn f() { last::<Entry>(); let inferred: Vec<Other> = last(); }",
        "fn run(by: Order<Entry>) { Entry::query().IF_A.order(by).fetch(db) } fn f() { run(Entry::B.asc()); each(run) }",
        "struct S { q: Query<Entry> } impl Default for S { fn default() -> Self { S { q: Entry::query() } } } fn f() { S::default().q.fetch(db) }",
        "struct S(Query<Entry>); impl Drop for S { fn drop(&mut self) { self.0.fetch(db) } } fn f() { S(Entry::query().IF_A.BY_DATE); }",
        "struct P; impl From<P> for Query<Entry> { fn from(_: P) -> Self { Entry::query() } } fn f() { Query::from(P).fetch(db); keep(P.into()) }",
        "struct W(Query<Entry>); impl From<Query<Entry>> for W { fn from(q: Query<Entry>) -> W { W(q.BY_DATE) } }
         impl W { fn fetch(&self, db: &Db) { self.0.fetch(db) } } fn run(w: impl Into<W>) { w.into().fetch(db) } fn f() { run(Entry::query().IF_A) }",
        "fn f() { other_crate::all::<Entry>().IF_A.BY_DATE.fetch(db) }",
        "fn f() { m! { Entry::query(); done } }",
        "fn f() { let mut by = vec![Entry::A.asc(), Entry::B.asc()]; by.reverse(); by.into_iter().fold(Entry::query(), Query::order).fetch(db) }",
        "type A = Gql; type B = A; fn f() { B::parse(text)?.rows().fetch(db) }",
        "macro_rules! forever { ($($t:tt)*) => { forever!($($t)*, 1) } } fn f() { forever!((Entry::query())) }",
    ];
    for source in sources {
        let error = locked(source).build().expect_err(source);
        assert!(error.contains("cannot be followed"), "{source}: {error}");
    }
}

#[test]
fn a_hand_written_clone_is_followed_only_if_it_changes_nothing() {
    let source = |field: &str| {
        format!(
            "struct S {{ by: Order<Entry>, other: Order<Entry>, runs: u32 }}
             impl Clone for S {{ fn clone(&self) -> Self {{ S {{ by: {field}, other: self.other.clone(), runs: 0 }} }} }}
             fn f() {{
                 let all = vec![S {{ by: Entry::DATE.desc(), other: Entry::B.asc(), runs: 1 }}];
                 for s in all.clone() {{ Entry::query().IF_A.order(s.by).fetch(db) }}
             }}"
        )
    };
    assert_needs(&expand(&source("self.by.clone()")), &["a, when desc"]);
    for field in ["Entry::B.desc()", "self.other.clone()", "elsewhere()"] {
        let error = locked(&source(field)).build().expect_err(field);
        assert!(error.contains("cannot be followed"), "{field}: {error}");
    }
}

#[test]
fn a_method_of_a_box_is_served_beside_that_of_its_contents() {
    let source = "trait Sort { fn sort(&self, q: Query<Entry>) -> Query<Entry>; } struct S;
        impl Sort for S { fn sort(&self, q: Query<Entry>) -> Query<Entry> { q.BY_DATE } }
        impl<T: Sort> Sort for Box<T> { fn sort(&self, q: Query<Entry>) -> Query<Entry> { BODY } }
        fn f() { Box::new(S).sort(Entry::query().IF_A).fetch(db) }";
    let with = |body| expand(&source.replace("BODY", body));
    assert_needs(&with("q.order(Entry::B.asc())"), &["a, b", "a, when desc"]);
    assert_needs(&with("(**self).sort(q)"), &["a, when desc"]);
}

#[test]
fn every_form_that_may_run_is_served() {
    let both: &[&str] = &["a, when desc", "b, when desc"];
    let bodies = [
        "let f = Some(Entry::A.eq(1)).or(Some(Entry::B.eq(1))); Entry::query().filter(f.unwrap())",
        "let mut f = Entry::A.eq(1); let old = || f; f = Entry::B.eq(1); Entry::query().filter(if x { old() } else { f })",
        "let mut all = [Entry::A.eq(1), Entry::B.eq(1)].into_iter(); for f in &mut all { break } Entry::query().filter(Filter::all(all))",
        "mod m { export_everything!(); } fn by(f: Filter<Entry>) -> Query<Entry> { Entry::query().filter(f) }
         (if x { by(Entry::A.eq(1)) } else { m::by(Entry::B.eq(1)) })",
        "let by_name: HashMap<_, _> = [(x, Entry::A.eq(1)), (y, Entry::B.eq(1))].into_iter().collect();
         by_name.into_iter().fold(Entry::query(), |q, (_, f)| q.filter(f))",
        "mod m { pub fn f() -> Filter<Entry> { Entry::A.eq(1) } } use m::*; #[cfg(unix)] fn f() -> Filter<Entry> { Entry::B.eq(1) } Entry::query().filter(f())",
        "let f = Entry::A.eq(1); #[cfg(unix)] let f = Entry::B.eq(1); Entry::query().filter(f)",
        "let mut f = Entry::A.eq(1); #[cfg(unix)] { f = Entry::B.eq(1); } Entry::query().filter(f)",
        "let f = { #[cfg(unix)] { Entry::A.eq(1) } #[cfg(not(unix))] { Entry::B.eq(1) } }; Entry::query().filter(f)",
        "let mut f = Entry::A.eq(1); if x && { f = Entry::B.eq(1); true } {} Entry::query().filter(f)",
        "let f = 'found: { for x in xs { if x { break 'found Entry::A.eq(1) } } Entry::B.eq(1) }; Entry::query().filter(f)",
        "let mut all = [Entry::A.eq(1)]; for f in &mut all { *f = Entry::B.eq(1) } Entry::query().filter(all[0].clone())",
        "let mut f = Entry::A.eq(1); let mut g = Entry::A.eq(1); *(if x { &mut f } else { &mut g }) = Entry::B.eq(1); Entry::query().filter(f)",
        "let mut f = Entry::A.eq(1); set(&mut f); fn set(f: &mut Filter<Entry>) -> Option<()> { x?; *f = Entry::B.eq(1); None } Entry::query().filter(f)",
        "#[cfg(unix)] fn f() -> Filter<Entry> { Entry::A.eq(1) } #[cfg(not(unix))] fn f() -> Filter<Entry> { Entry::B.eq(1) } Entry::query().filter(f())",
    ];
    for body in bodies {
        assert_body_needs(&format!("{body}.BY_DATE.fetch(db)"), both);
    }
}

#[test]
fn a_name_stands_for_each_thing_that_it_may_import() {
    let module = |name, field| {
        format!(
            "mod {name} {{ use crate::Entry; fn only() -> Filter<Entry> {{ Entry::{field}.eq(1) }}
                struct Scope; impl Scope {{ fn get(&self) -> Filter<Entry> {{ only() }} }} }}"
        )
    };
    let modules = module("x", "A") + &module("y", "B");
    for imports in [
        "#[cfg(unix)] use x::{only, Scope}; #[cfg(not(unix))] use y::{only, Scope};",
        "#[cfg(unix)] use x::*; #[cfg(not(unix))] use y::*;",
        "#[cfg(unix)] use x as z; #[cfg(not(unix))] use y as z; use z::{only, Scope};",
    ] {
        for filter in ["only()", "Scope.get()", "Scope::get(s)", "s.get()"] {
            let user =
                format!("fn f(s: &Scope) {{ Entry::query().filter({filter}).BY_DATE.fetch(db) }}");
            let source = expand(&format!("{modules} {imports} {user}"));
            assert_needs(&source, &["a, when desc", "b, when desc"]);
        }
    }
}

#[test]
fn an_item_in_a_block_hides_no_name_outside_it() {
    let source = "fn only() -> Filter<Entry> { Entry::A.eq(1) }
        fn f() { { fn only() -> Filter<Entry> { Entry::B.eq(1) } } Entry::query().filter(only()).BY_DATE.fetch(db) }";
    assert_needs(&expand(source), &["a, when desc", "b, when desc"]);
}

#[test]
fn a_method_is_followed_though_another_has_its_name() {
    let scope = "trait Scope { fn only(&self) -> Filter<Entry> { Entry::A.eq(1) } }";
    let only_b = "fn only(&self) -> Filter<Entry> { Entry::B.eq(1) }";
    let inherent = "struct S; impl S { ONLY_B } impl Scope for S {}";
    for (items, filter) in [
        (inherent, "s.only()"),
        (inherent, "if x { <S as Scope>::only(s) } else { S::only(s) }"),
        ("struct S<T>(T); impl Scope for S<u8> {} impl Scope for S<u16> { ONLY_B }", "s.only()"),
        (
            "struct S(Inner); impl Deref for S { fn deref(&self) -> &Inner { &self.0 } } struct Inner; impl Inner { ONLY_B }",
            "s.only()",
        ),
    ] {
        let items = items.replace("ONLY_B", only_b);
        let user = format!("fn f(s: &S) {{ Entry::query().filter({filter}).BY_DATE.fetch(db) }}");
        assert_needs(
            &expand(&format!("{scope} {items} {user}")),
            &["a, when desc", "b, when desc"],
        );
    }
}

#[test]
fn an_alias_stands_for_each_model_that_it_may_name() {
    let source = "#[derive(Model)] struct Draft { a: i64 }
        #[cfg(unix)] type Shown = Draft; #[cfg(not(unix))] type Shown = Entry;
        fn f() { Shown::query().ancestor(&k).order(Shown::A.asc()).fetch(db) }";
    let built = Package::new(source).build().unwrap();
    assert_eq!(built.indexes, ["Draft(ancestor, a)", "Post(ancestor, a)"]);
}

#[test]
fn a_model_has_each_form_that_its_conditional_attributes_give_it() {
    let query = "fn f() { Row::query().ancestor(&k).order(Row::A.asc()).fetch(db) }";
    let cases: [(&str, &[&str]); 6] = [
        (
            r#"#[cfg_attr(feature = "db", derive(Model), model(kind = "Parcel"))]
               struct Row { #[cfg_attr(feature = "db", model(rename = "z"))] a: i64 }"#,
            &["Parcel(ancestor, z)"],
        ),
        (
            r#"#[cfg_attr(unix, derive(Model))]
               enum Row { One { #[cfg_attr(unix, model(rename = "z"))] a: i64 }, Two }"#,
            &["Row(ancestor, z)"],
        ),
        (
            r#"#[derive(Model)] struct Row { #[cfg_attr(unix, model(rename = "z"))] a: i64 }"#,
            &["Row(ancestor, a)", "Row(ancestor, z)"],
        ),
        (
            r#"#[derive(Model)] #[cfg_attr(unix, model(kind = "A"))]
               #[cfg_attr(not(unix), model(kind = "B"))] struct Row { a: i64 }"#,
            &["A(ancestor, a)", "B(ancestor, a)"],
        ),
        (
            r#"#[derive(Model)] #[cfg_attr(unix, model(kind = "A"))]
               #[cfg_attr(windows, model(kind = "B"))] struct Row { a: i64 }"#,
            &["A(ancestor, a)", "B(ancestor, a)", "Row(ancestor, a)"],
        ),
        (
            r#"#[derive(Model)] #[cfg_attr(unix, cfg_attr(test, model(kind = "A")))]
               struct Row { a: i64 }"#,
            &["A(ancestor, a)", "Row(ancestor, a)"],
        ),
    ];
    for (model, expected) in cases {
        let built = Package::new(&format!("{model} {query}")).build().expect(model);
        assert_eq!(built.indexes, expected, "{model}");
        assert!(built.warnings.is_empty(), "{model}: {:?}", built.warnings);
    }
}

#[test]
fn a_models_own_method_is_followed_for_each_of_its_forms() {
    let method = "impl Row { fn sorted() -> Query<Self> { Self::query().order(Self::A.asc()) } }
        fn f() { Row::sorted().ancestor(&k).fetch(db) }";
    for model in [
        r#"#[derive(Model)] struct Row { #[cfg_attr(unix, model(rename = "z"))] a: i64 }"#,
        r#"#[cfg(unix)] #[derive(Model)] struct Row { a: i64 }
           #[cfg(not(unix))] #[derive(Model)] struct Row { #[model(rename = "z")] a: i64 }"#,
    ] {
        let built = Package::new(&format!("{model} {method}")).build().expect(model);
        assert_eq!(built.indexes, ["Row(ancestor, a)", "Row(ancestor, z)"], "{model}");
        assert!(built.warnings.is_empty(), "{model}: {:?}", built.warnings);
    }
}

#[test]
fn a_model_with_too_many_conditions_is_reported() {
    let field = |name| format!("#[cfg_attr({name}, model(indexed = false))] {name}: i64,");
    let fields = ["a", "b", "c", "d", "e"].map(field).concat();
    let error = locked(&format!("#[derive(Model)] struct Row {{ {fields} }}")).build().unwrap_err();
    assert!(error.contains("more than 4 conditions"), "{error}");
}

#[test]
fn a_conversion_that_goes_out_of_sight_and_is_run_has_its_index() {
    let source = "impl From<Params> for Query<Entry> { fn from(_: Params) -> Self { Entry::query().IF_A.BY_DATE } }
        fn f() { Query::from(form.0).order(Entry::B.asc()).fetch(db); saved.insert(1, form.0.into()); saved[&1].fetch(db) }";
    assert_needs(&expand(source), &["a, when desc", "a, when desc, b"]);
}

#[test]
fn included_and_conditional_files_are_read() {
    let query =
        |field| format!("Entry::query().ancestor(&k).order(Entry::{field}.asc()).fetch(db)");
    let package = Package::new(
        "#[cfg_attr(unix, path = \"unix.rs\")] mod os; fn f() { include!(\"body.rs\") }",
    );
    package
        .write("src/unix.rs", &format!("fn f() {{ {} }}", query("A")))
        .write("src/body.rs", &query("B"));
    let built = package.build().unwrap();
    assert_eq!(built.indexes, ["Post(ancestor, a)", "Post(ancestor, b)"]);
    assert!(built.watched.iter().any(|path| path.ends_with("src/body.rs")));
}

#[test]
fn nothing_untrue_is_reported() {
    let sources = [
        // Only tests call it, but it has callers.
        "fn base() -> Query<Entry> { Entry::query() } #[test] fn t() { base().fetch(db) }",
        // Its caller is not called either, but comes later.
        "fn base() -> Query<Entry> { Entry::query() } fn run(page: web::Query<Page>) { base().fetch(db) }",
        "fn f() { keep(Entry::query().dynamic()); kept().IF_A.BY_DATE.fetch(db) }",
        "pub fn newest(q: Query<Entry>) -> Query<Entry> { q.BY_DATE }",
        "macro_rules! run { () => { let q = Entry::query(); info!(count = 1); q.fetch(db) } } fn f() { run!() }",
        "impl From<&str> for Query<Entry> { fn from(_: &str) -> Self { Entry::query() } } fn f() { Query::from(\"a\").fetch(db); log(\"b\".into()) }",
        "fn f() { let q = Entry::query(); if q.clone().count(db).await? > 1 { drop(q) } }",
    ];
    for source in sources {
        assert_needs(&expand(source), &[]);
    }
}

const SEARCH: &str = "struct Search; impl Search {
    fn query(&self) -> Query<Entry> { Entry::query() }
    fn build(self) -> Result<Query<Entry>> { Ok(Entry::query()) }
    async fn load(self) -> Query<Entry> { Entry::query() }
} fn search() { Search.query().fetch(db); Search.build()?.fetch(db); Search.load().await.fetch(db) }";

#[test]
fn another_crates_method_is_not_taken_for_one_that_returns_a_query() {
    for body in [
        "log(uri.query().unwrap_or(\"\"))",
        "log(uri.query().map(|text| text.len()))",
        "let text = request.uri().query(); if let Some(text) = text { log(text) }",
        "log(uri.query()?)",
        "serve(reqwest::Client::builder().timeout(limit).build()?)",
        "Builder::new_multi_thread().enable_all().build().unwrap().block_on(app)",
    ] {
        assert_needs(&format!("{SEARCH} fn f() {{ {body} }}"), &[]);
    }
}

#[test]
fn a_report_names_the_method_that_it_has_guessed() {
    for (body, method) in [
        ("keep(state.search.query())", "query"),
        ("keep(Arc::clone(&search).query())", "query"),
        ("keep(SearchBuilder::default().finish().build()?)", "build"),
        ("keep(Form::read().parse::<Search>().build()?)", "build"),
        ("state.search.load().map(|q| q.fetch(db))", "load"),
    ] {
        let error = locked(&format!("fn f() {{ {body} }} {SEARCH}")).build().expect_err(body);
        assert!(error.contains(&format!("takes `{method}` at src/main.rs:1 for your")), "{error}");
    }
}

#[test]
fn source_that_never_ends_is_scanned_in_the_end() {
    let sources = [
        "macro_rules! m { () => { m!(); m!(); } } m!(); fn f() { m!() }",
        "fn f() { let mut x = None; loop { x = Some((x, \"text\")) } }",
        "fn f() { let mut g = || 1; g = || g() + g(); g() }",
        "fn f() { let mut x = \"text\"; x = &mut x; x.a.b(); }",
        "impl Self { fn f(self) { Self::g() } } type A = A; fn f(a: A) {}",
    ];
    for source in sources {
        assert_needs(source, &[]);
    }
}

#[test]
fn generic_methods_of_one_name_are_not_entered_from_each_other() {
    let layer = "impl<S> Layer<S> { fn call<F>(&self, query: F) { self.0.call(|| query); self.1.call(|| 1) } }";
    let layers: String = (0..200).map(|n| layer.replace("Layer", &format!("Layer{n}"))).collect();
    assert_needs(&layers, &[]);
}

#[test]
fn cloning_a_boxed_trait_does_not_hide_a_derived_clone() {
    let source = "impl Clone for Box<dyn Job> { fn clone(&self) -> Self { self.boxed() } }
        #[derive(Clone)] struct S { q: Query<Entry> }
        fn f() { S { q: Entry::query().IF_A }.clone().q.BY_DATE.fetch(db) }";
    assert_needs(&expand(source), &["a, when desc"]);
}
