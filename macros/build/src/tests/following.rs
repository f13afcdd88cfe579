use super::Package;

#[track_caller]
pub(super) fn assert_needs(source: &str, expected: &[&str]) {
    let built = Package::new(source).build().unwrap();
    assert_eq!(
        (built.indexes, built.warnings),
        (expected.iter().map(|it| format!("Post({it})")).collect(), vec![]),
        "{source}"
    );
}

/// `BY_DATE` stands for a sort, and `IF_A` and `IF_B` for equalities.
#[track_caller]
pub(super) fn assert_body_needs(body: &str, expected: &[&str]) {
    assert_needs(&format!("async fn main() {{ {} }}", expand(body)), expected);
}

pub(super) fn expand(source: &str) -> String {
    let source = source.replace("BY_DATE", "order(Entry::DATE.desc())");
    source.replace("IF_A", "filter(Entry::A.eq(1))").replace("IF_B", "filter(Entry::B.eq(x))")
}

#[test]
fn every_part_of_the_language_is_understood() {
    let cases: [(&str, &[&str]); 11] = [
        ("Entry::query().ancestor(&k).BY_DATE.limit(10).fetch(&db)", &["ancestor, when desc"]),
        ("Entry::query().IF_A.IF_B.ancestor(&k).count(&db)", &[]),
        (
            "Entry::query().filter(Entry::A.is_in(v).or(Entry::B.eq(1))).BY_DATE.stream(&db)",
            &["a, when desc", "b, when desc"],
        ),
        (
            "Entry::query().filter(Entry::A.contains(1).and(Entry::B.not_in(v))).first(&db)",
            &["a, b"],
        ),
        (
            "Entry::query().IF_B.filter(Entry::A.starts_with(p)).keys_only().sum(&db, Entry::B)",
            &["b, a"],
        ),
        (
            "Entry::query().project((Entry::B, Entry::A)).distinct_on(Entry::B).fetch(&db)",
            &["b, a"],
        ),
        ("Entry::query().order(Entry::KEY.desc()).explain(&db)", &["__key__ desc"]),
        ("Entry::query().BY_DATE.page_before(&db, 10, &c)", &["when, __key__ desc"]),
        ("Dynamic::kindless().ancestor(&k).fetch(&db)", &[]),
        (
            r#"Dynamic::query("Post").ancestor(&k).order(Dynamic::property("a").asc()).fetch(&db)"#,
            &["ancestor, a"],
        ),
        (
            r#"Gql::parse("SELECT * FROM Post WHERE a IN :1 ORDER BY b")?.bind(1, v).rows().fetch(&db)"#,
            &["a, b"],
        ),
    ];
    for (body, expected) in cases {
        assert_body_needs(body, expected);
    }
}

#[test]
fn locals_are_followed_through_branches_and_loops() {
    let a: &[&str] = &["a, when desc"];
    let both: &[&str] = &["a, when desc", "b, when desc"];
    let cases = [
        (
            "let mut q = Entry::query(); if x { q = q.IF_A; } if let Some(x) = y { q = q.IF_B } q.BY_DATE.fetch(&db)",
            both,
        ),
        (
            "let q = Entry::query(); let q = match x { 1 => q.IF_A, _ if y => q.IF_B, _ => return }; q.BY_DATE.fetch(&db)",
            both,
        ),
        (
            "let q; if x { q = Entry::query().IF_A } else { q = Entry::query().IF_B } q.BY_DATE.fetch(&db)",
            both,
        ),
        (
            "let mut q = Entry::query(); for x in all { q = q.IF_B; } q.BY_DATE.fetch(&db)",
            &["b, when desc"],
        ),
        (
            "let mut q = Entry::query(); loop { q = Entry::query().IF_A; if x { break } q = Entry::query(); } q.BY_DATE.fetch(&db)",
            a,
        ),
        (
            "let mut q = Entry::query(); if x { q = q.IF_B; return q.count(&db); } q.IF_A.BY_DATE.fetch(&db)",
            a,
        ),
        (
            "let q = Entry::query().IF_A; { let q = Entry::query().IF_B; q.count(&db); } q.clone().BY_DATE.fetch(&db)",
            a,
        ),
        (
            "let sort = if x { Entry::B.asc() } else { Entry::B.desc() }; Entry::query().IF_A.order(sort).fetch(&db)",
            &["a, b", "a, b desc"],
        ),
        (
            "let base = || Entry::query().IF_A; db.transaction(async |tx| base().BY_DATE.fetch(tx).await)",
            a,
        ),
        (
            "let q = Entry::query(); let q = x.map(|x| q.IF_B).unwrap_or(q); q.BY_DATE.fetch(&db)",
            &["b, when desc"],
        ),
        (
            "let (q, n) = (Entry::query().IF_A, 1); for q in [q.clone(), q] { q.BY_DATE.fetch(&db); }",
            a,
        ),
    ];
    for (body, expected) in cases {
        assert_body_needs(body, expected);
    }
}

#[test]
fn nested_properties_and_variants_are_understood() {
    let source = r#"
        #[derive(PropertyType)] struct Place { #[model(rename = "town")] city: String }
        #[derive(Model)] enum Pet { Cat { homes: Vec<Place> }, GuideDog { age: i64 } }
        fn f() { Pet::query().variant(Pet::GUIDE_DOG).order(Pet::HOMES.dot(Place::CITY).desc()).delete(db) }"#;
    let package = Package::new(source);
    assert_eq!(package.build().unwrap().indexes, ["Pet(class, homes.town desc)"]);
    package.write(
        "index.yaml",
        "indexes: [{kind: Pet, properties: [{name: class}, {name: homes.twon}]}]",
    );
    assert!(package.build().unwrap_err().contains("did you mean `homes.town`?"));
}

#[test]
fn macro_arguments_are_read() {
    let bodies = [
        "assert_eq!(Entry::query().IF_A.BY_DATE.count(&db).await?, 1, \"no\");",
        "let q = Entry::query().IF_A; tokio::select! { n = q.BY_DATE.count(&db) => {}, else => {} }",
        "html! { <ul> @for it in (Entry::query().IF_A.BY_DATE.fetch(&db)) { <li/> } </ul> }",
        "json!({ \"all\": [try_stream! { let q = Entry::query().IF_A; yield q.BY_DATE.fetch(&db); }] });",
    ];
    for body in bodies {
        assert_body_needs(body, &["a, when desc"]);
    }
}

#[test]
fn items_inside_macros_are_read() {
    let sources = [
        "cfg_if! { if #[cfg(unix)] { FUNCTION } }",
        "cfg_select! { unix => { mod m { FUNCTION } } }",
        "macro_rules! m { ($($t:ty),*) => { $(impl X for $t { fn early() { return; } FUNCTION })* } }",
        "fn outer() { m! { FUNCTION } }",
        "fn outer() { m!(1, { n! { FUNCTION } }) }",
        "trait T { m! { FUNCTION } }",
    ];
    let function = expand(
        "async fn f(db: &Db) { let mut q = Entry::query(); if x { q = q.IF_A } q.BY_DATE.fetch(db).await }",
    );
    for source in sources {
        assert_needs(&source.replace("FUNCTION", &function), &["a, when desc"]);
    }
    for body in
        ["Entry::query()", "return Entry::query();", "Self::query().order(Self::A.asc()).fetch(db)"]
    {
        let source = format!("macro_rules! m {{ () => {{ fn f() {{ {body} }} }} }}");
        assert_eq!(Package::new(&source).build().unwrap().warnings.len(), 1, "{body}");
    }
}

#[test]
fn a_test_that_calls_a_handler_does_not_make_its_index_a_tests() {
    let handler =
        "#[route] fn show(form: web::Query<Form>) { Entry::query().IF_A.BY_DATE.fetch(db) }";
    assert_needs(&expand(&format!("{handler} #[test] fn t() {{ show(form) }}")), &["a, when desc"]);
}

#[test]
fn names_are_resolved_and_helpers_entered() {
    let sources = [
        "impl Entry { fn all(db: &Db) { Self::query().filter(Self::A.eq(1)).order(Self::DATE.desc()).fetch(db) } }",
        "mod m { use crate::Entry as E; type T = E; fn f() { T::query().filter(E::A.eq(1)).order(super::Entry::DATE.desc()).fetch(db) } }",
        "mod other { #[derive(Model)] struct Entry { a: i64 } } mod m { use super::*; fn f() { <Entry as Model>::query().IF_A.BY_DATE.fetch(db) } }",
        "fn base() -> Result<Query<Entry>> { Ok(Entry::query().IF_A) } fn run<M>(q: &Query<M>) { q.fetch(db) } fn f() { run(&base()?.BY_DATE) }",
        "impl Repo { fn sorted(&self, by: Order<Entry>) { Entry::query().IF_A.order(by).fetch(db) } } fn f() { repo.sorted(Entry::DATE.desc()) }",
        "impl Ext for Query<Entry> { fn newest(self) -> Self { self.BY_DATE } } fn f() { Entry::query().IF_A.newest().fetch(db) }",
        "static Q: LazyLock<Query<Entry>> = LazyLock::new(|| Entry::query().IF_A); fn f() { Q.clone().BY_DATE.fetch(db) }",
        "fn run<M>(only: Filter<M>, by: Order<M>) { M::query().filter(only).order(by).fetch(db) } fn f() { run(Entry::A.eq(1), Entry::DATE.desc()) }",
        "const Q: &str = \"SELECT * FROM Post WHERE a = 1 ORDER BY when DESC\"; fn f() { Gql::parse(Q).unwrap().entities().fetch(db) }",
    ];
    for source in sources {
        assert_needs(&expand(source), &["a, when desc"]);
    }
}

#[test]
fn what_cannot_be_followed_is_reported_unless_it_is_dynamic() {
    let cases = [
        ("fn f() { let s = Saved { q: QUERY }; }", "at src/main.rs:2 it is stored"),
        ("fn f() { elsewhere::run(QUERY) }", "passed to `run`"),
        ("fn f() { QUERY.pipe(|q| q.IF_B).fetch(db) }", "passed to `pipe`"),
        ("fn f() { let all = smallvec![QUERY]; }", "passed to `smallvec!`"),
        ("fn f() { QUERY.order(form.order).fetch(db) }", "what `order` is given"),
        (
            "fn f() { let mut by = None; pick(&mut by); if let Some(by) = by { QUERY.order(by).fetch(db) } }",
            "what `order` is given",
        ),
        ("pub fn f() -> Query<Entry> { QUERY }", "`f` at src/main.rs:2 returns it"),
        ("fn f<M>() { M::query()DYNAMIC.order(M::KEY.desc()).fetch(db) }", "which kind it is for"),
        (
            "macro_rules! m { ($m:ty) => { $m::query()DYNAMIC.order($m::A.asc()).fetch(db) } }",
            "what `order` is given",
        ),
        ("fn f() { Gql::parse(text)?DYNAMIC.rows().fetch(db) }", "Write it as a literal"),
    ];
    for (source, reason) in cases {
        let source = format!("\n{}", expand(source).replace("QUERY", "Entry::query()DYNAMIC"));
        let warnings = Package::new(&source.replace("DYNAMIC", "")).build().unwrap().warnings;
        assert!(
            matches!(&*warnings, [only] if only.starts_with("src/main.rs:2: ") && only.contains(reason)),
            "{source}: {warnings:?}"
        );
        assert_needs(&source.replace("DYNAMIC", ".dynamic()"), &[]);
    }
}

#[test]
fn a_query_that_does_not_parse_inside_a_macro_is_reported() {
    for body in
        ["m!(Entry::query().filter(a => b))", "let q = Entry::query(); m!(q.filter(a => b))"]
    {
        let warnings = Package::new(&format!("fn f() {{ {body} }}")).build().unwrap().warnings;
        assert!(matches!(&*warnings, [only] if only.contains("passed to `m!`")), "{warnings:?}");
    }
}

#[test]
fn other_peoples_queries_and_compile_errors_are_left_alone() {
    assert_needs(
        "struct Sql; fn f() { keep(Sql::query()); client.get(url).query(&q).send(); }",
        &[],
    );
    assert_body_needs("Entry::query().IF_A.order(Entry::TEXT.asc()).fetch(&db)", &[]);
}

#[test]
fn an_invalid_query_fails_the_build_at_its_line() {
    let error = Package::new(&expand(
        "fn f() {\n\nEntry::query()\n.filter(Entry::A.gt(1)).BY_DATE.fetch(db) }",
    ))
    .build();
    let expected = "src/main.rs:3: this query is invalid: `a` has an inequality, so it must be sorted first, before `when`; to read on and test each entity instead, add `allow_filtering` (in GQL, `ALLOW FILTERING`)";
    assert_eq!(error.unwrap_err(), expected);

    let exclusive = "fn f() { let mut q = Entry::query(); if x { q = q.filter(Entry::A.gt(1)) } if !x { q = q.BY_DATE } q.fetch(db) }";
    assert!(
        Package::new(&expand(exclusive)).build().unwrap().warnings[0]
            .contains("some path makes this query invalid")
    );
}

#[test]
fn a_local_that_is_changed_out_of_sight_is_reported() {
    let gql = |change| {
        format!(
            "let mut text = \"SELECT * FROM Post \".to_owned(); {change}; Gql::parse(&text)?.rows().fetch(db)"
        )
    };
    let bodies = [
        gql("text += \"WHERE a = 1 ORDER BY b\""),
        gql("write!(text, \"WHERE a = {a} ORDER BY b\")"),
        // Its beginning alone is invalid, which must not fail the build.
        gql("text.push_str(rest)").replace("Post", "Post WHERE"),
        gql("finish(&mut text)").replace("Post", "Post WHERE"),
        "let mut f = Entry::A.eq(1); widen!(f, Entry::B.eq(2)); Entry::query().filter(f).fetch(db)".into(),
        "let mut by = Entry::A.asc(); if pick(&mut by) { return } Entry::query().order(by).fetch(db)".into(),
        "let mut f = Entry::A.eq(1); let r = &mut f; *r = other(); Entry::query().filter(r.clone()).fetch(db)".into(),
        "let mut q = Entry::query(); macro_rules! add { () => { q = q.BY_DATE } } add!(no rule); q.IF_A.fetch(db)".into(),
    ];
    for body in bodies {
        let warnings =
            Package::new(&format!("fn f() {{ {} }}", expand(&body))).build().unwrap().warnings;
        assert!(
            matches!(&*warnings, [only] if only.contains("cannot be followed")),
            "{body}: {warnings:?}"
        );
    }
}

#[test]
fn looking_at_a_local_does_not_lose_it() {
    let bodies = [
        "let q = Entry::query().IF_A.BY_DATE; tracing::debug!(?q, \"{:?}\", q); assert!(x, \"{:?}\", q); q.fetch(db)",
        "let by = Entry::DATE; log(by.name()); Entry::query().IF_A.order(by.desc()).fetch(db)",
        "let text = \"SELECT * FROM Post WHERE a = 1 ORDER BY when DESC\"; log(text.len()); Gql::parse(text)?.rows().fetch(db)",
        "let mut q = None; q = Some(Entry::query().IF_A); if q.is_some() { q.unwrap().BY_DATE.fetch(db); }",
    ];
    for body in bodies {
        assert_body_needs(body, &["a, when desc"]);
    }
}

#[test]
fn optional_filters_are_followed() {
    let list = "fn list(only: Option<Filter<Entry>>) {
        let mut q = Entry::query(); if let Some(only) = only { q = q.filter(only) } q.BY_DATE.fetch(db) }";
    let calls = [
        "list(None); list(Some(Entry::A.eq(1)))",
        "list(x.then(|| Entry::A.eq(1)))",
        "list(x.then_some(Entry::A.eq(1)))",
        "for f in [x.map(|x| Entry::A.eq(x)), None].into_iter().flatten() { list(Some(f)) }",
        "let mut any = None; for x in all { let f = Entry::A.eq(x); any = Some(match any { Some(any) => any.or(f), None => f }) } list(any)",
        "let mut all = None; for x in xs { let f = Entry::A.eq(x); all = Some(match all { Some(all) => all.and(f), None => f }) } list(all)",
        "list(None.or(Some(Entry::A.eq(1))))",
    ];
    for call in calls {
        assert_needs(&expand(&format!("{list} fn f() {{ {call} }}")), &["a, when desc"]);
    }
}

#[test]
fn kinstores_own_names_may_be_changed() {
    let sources = [
        "use kinstore::Gql as Text; fn f() { Text::parse(\"SELECT * FROM Post WHERE a = 1 ORDER BY b\").context(\"no\")?.rows().fetch(db) }",
        "mod m { pub type D = kinstore::Dynamic; } use m::*; fn f() { D::query(\"Post\").filter(D::property(\"a\").eq(1)).order(m::D::property(\"b\").asc()).fetch(db) }",
        "use kinstore::Model as Stored; #[derive(Stored)] struct Post { a: i64, b: i64 } fn f() { Post::query().filter(Post::A.eq(1)).order(Post::B.asc()).fetch(db) }",
    ];
    for source in sources {
        assert_needs(source, &["a, b"]);
    }
}

#[test]
fn a_constructor_that_is_passed_on_is_reported() {
    for function in ["Entry::query", "Dynamic::query", "Gql::parse"] {
        let warnings =
            Package::new(&format!("fn f() {{ keep({function}) }}")).build().unwrap().warnings;
        assert!(
            matches!(&*warnings, [only] if only.contains("cannot be followed")),
            "{function}: {warnings:?}"
        );
    }
}

#[test]
fn names_in_text_are_checked_against_the_model() {
    let gql = |rest: &str| format!("fn f() {{ Gql::parse(\"SELECT {rest}\")?.rows().fetch(db) }}");
    let dynamic = r#"fn f() { Dynamic::query("Post").ancestor(&k).order(Dynamic::property("wen").asc()).fetch(db) }"#;
    let cases = [
        (gql("* FROM Post WHERE wen = 1 ORDER BY a"), "did you mean `when`"),
        (gql("a, wen FROM Post"), "did you mean `when`"),
        (gql("* FROM Post WHERE text = 'a'"), "`indexed = false`"),
        (dynamic.to_owned(), "did you mean `when`"),
    ];
    for (source, problem) in cases {
        let package = Package::new(&source);
        let error = package.build().unwrap_err();
        assert!(error.starts_with("src/main.rs:1: ") && error.contains(problem), "{error}");
        assert_eq!(package.index_file(), None);
    }
    assert_needs(&gql("* FROM Post WHERE removed = 1"), &[]);
    let newer = "#[derive(Model)] struct Post { a: i64, added: i64 }";
    assert_needs(&(gql("* FROM Post ORDER BY a, added") + newer), &["a, added"]);
}

#[test]
fn filtering_needs_an_index_for_all_but_the_filters() {
    let cases: [(&str, &[&str]); 5] = [
        (
            "Entry::query().IF_A.filter(Entry::B.gt(1)).BY_DATE.allow_filtering().fetch(&db)",
            &["a, when desc"],
        ),
        ("Entry::query().allow_filtering().filter(Entry::TEXT.eq(t)).BY_DATE.fetch(&db)", &[]),
        ("Entry::query().IF_A.BY_DATE.retain(|entry| entry.b > 1).fetch(&db)", &["a, when desc"]),
        (
            "Entry::query().ancestor(&k).filter(Entry::B.gt(1)).filter(Entry::A.gt(1)).allow_filtering().count(&db)",
            &["ancestor, a"],
        ),
        (
            r#"Gql::parse("SELECT * FROM Post WHERE a = 1 AND text = 'x' ORDER BY b ALLOW FILTERING")?.rows().fetch(&db)"#,
            &["a, b"],
        ),
    ];
    for (body, expected) in cases {
        assert_body_needs(body, expected);
    }
}

#[test]
fn a_filter_that_no_index_serves_fails_the_build_and_names_the_way_out() {
    for filter in ["Entry::TEXT.eq(t)", "Entry::A.gt(1)"] {
        let source =
            format!("async fn main() {{ Entry::query().filter({filter}).BY_DATE.fetch(&db) }}");
        let error = Package::new(&expand(&source)).build().unwrap_err();
        assert!(error.contains("src/main.rs:1") && error.contains("`allow_filtering`"), "{error}");
    }
}
