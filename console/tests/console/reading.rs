use kinstore::{AnyKey, Dynamic, Manifest, Options, Result, Value};

use crate::Site;

#[tokio::test]
async fn a_kind_is_paged_to_its_end_and_back() -> Result<()> {
    let site = Site::new(false).await;
    site.get("", &[]).await.has(200, &["No entities"]);
    let numbered =
        |id| (Dynamic::key("A", id).in_namespace("n"), Dynamic::new().set("number", id).clone());
    site.db.put_many((1..=120).map(numbered)).await?;
    let sorted = "/_kinstore?namespace=n&kind=A&sort=number&descending=true";
    for start in
        ["/_kinstore", sorted, "/_kinstore/query?namespace=n&gql=SELECT+*+FROM+A+ORDER+BY+number"]
    {
        let mut uri = start.to_owned();
        let mut pages = Vec::new();
        for step in ["next", "next", "prev", "prev", "first"] {
            let page = site.send(site.request("GET", &uri), String::new()).await.body;
            let link = page.split_once(&format!("rel=\"{step}\" href=\""));
            assert_eq!(link.is_none(), step == "first");
            uri = link.map_or(uri, |(_, it)| it.split_once('"').unwrap().0.replace("&#38;", "&"));
            pages.push(page);
        }
        let rows =
            Vec::from_iter(pages.iter().map(|page| page.matches("class=\"integer\"").count()));
        assert_eq!(rows, [50, 50, 20, 50, 50]);
        assert!(pages[3] == pages[1] && pages[4] == pages[0] && !pages[2].contains("rel=\"next"));
    }
    Ok(())
}

#[tokio::test]
async fn an_entity_links_to_its_ancestors_descendants_and_keys() -> Result<()> {
    let (site, root, other) =
        (Site::new(false).await, AnyKey::new("Root", 1), AnyKey::new("Other", "o"));
    let (key, child) = (root.child("A", 2), root.child("A", 2).child("B", 3));
    let nested = Dynamic::new().set("to", other.clone()).clone();
    let entity = Dynamic::new().set_unindexed("links", Value::List(vec![nested.into()])).clone();
    site.db
        .put_many([(key.clone().into(), entity), (child.clone().into(), Dynamic::new())])
        .await?;
    let page = site.get("/entity", &[("key", &key.to_string())]).await;
    page.has(200, &["links[0].to", "unindexed", "B 3"]);
    for linked in [&root, &child, &other] {
        page.has(200, &[&format!("/_kinstore/entity?key={linked}\"")]);
    }
    assert!(!page.body.contains("Edit"));
    site.get("/entity", &[("key", &root.to_string())])
        .await
        .has(200, &["No entity is stored", "A 2 › B 3"]);
    site.get("/entity", &[("key", "!")]).await.has(400, &["not a key"]);
    Ok(())
}

#[tokio::test]
async fn a_statement_shows_its_plan_its_error_or_its_missing_index() -> Result<()> {
    let site = Site::new(false).await;
    site.db
        .put_many((1..=600).map(|id| (Dynamic::key("A", id), Dynamic::new().set("a", id).clone())))
        .await?;
    for (gql, words) in [
        ("SELECT * FROM A WHERE a = 7", &["IndexScan A(a)", "A 7"][..]),
        ("SELECT COUNT(*) AS total FROM A", &["total", ">600<"]),
        ("SELECT __key__ FROM A LIMIT 550", &["A 500", "the first 500"]),
        ("SELECT * FROM A ORDER BY a, b", &["- kind: A\n  properties:\n  - name: a\n  - name: b"]),
        ("SELECT * FORM A", &["line 1, column 10"]),
    ] {
        site.get("/query", &[("gql", gql)]).await.has(200, words);
    }
    Ok(())
}

#[tokio::test]
async fn an_unfinished_index_shows_its_progress() -> Result<()> {
    let stopping =
        Options::new().on_progress(|it| assert_eq!(it.done, 0, "the build is cut short here"));
    let site = Site::of(stopping.open("memory:", Manifest::of_store()).await?, false);
    site.db
        .put_many(
            (1..=1_500).map(|id| (Dynamic::key("A", id), Dynamic::new().set("a", id).clone())),
        )
        .await?;
    let (db, file) = (site.db.clone(), "indexes: [{kind: A, properties: [{name: a}, {name: b}]}]");
    let indexes = kinstore::manifest::IndexFile::parse(file)?.indexes();
    assert!(tokio::spawn(async move { db.add_indexes(&indexes).await }).await.is_err());
    site.get("/indexes", &[])
        .await
        .has(200, &["A(a, b)", "building", "1000 of 1500", "refresh", "built-in"]);
    Ok(())
}

#[tokio::test]
async fn no_data_becomes_markup() -> Result<()> {
    let (site, hostile) = (Site::new(true).await, "</textarea>\"'><x-tag>");
    let key = AnyKey::new(hostile, hostile).child(hostile, hostile);
    let entity = Dynamic::new()
        .set(hostile, hostile)
        .set("list", vec![Value::from(hostile), key.clone().into()])
        .clone();
    let version = site.db.put(&key.clone().into(), entity).await?.version().to_string();
    let (text, parent) = (key.to_string(), key.root().to_string());
    let pages = [
        site.get("", &[]).await,
        site.get("", &[("kind", &hostile.repeat(2))]).await,
        site.get("/entity", &[("key", &text)]).await,
        site.get("/entity", &[("key", &parent)]).await,
        site.get("/edit", &[("key", &text), ("version", &version)]).await,
        site.get("/edit", &[("key", &text), ("version", "0000000000000000")]).await,
        site.get("/query", &[("gql", hostile)]).await,
        site.get(
            "/query",
            &[("gql", &format!("SELECT * FROM `{hostile}` ORDER BY `{hostile}`, list"))],
        )
        .await,
        site.get("/indexes", &[]).await,
        site.post("/edit", &[("key", &text), ("version", "0000000000000000"), ("json", hostile)])
            .await,
        site.post("/delete", &[("key", &text), ("version", "0000000000000000")]).await,
    ];
    for page in pages {
        assert!(
            page.body.contains("x-tag")
                && !page.body.contains("<x-tag")
                && !page.body.contains("\"'"),
            "{}",
            page.body
        );
    }
    Ok(())
}

#[tokio::test]
async fn only_headings_that_can_sort_are_links() -> Result<()> {
    let (site, mut entity) = (Site::new(false).await, Dynamic::new());
    let nested = Value::from(Dynamic::new().set("x", 1).clone());
    entity.set("empty", Value::List(Vec::new())).set("nested", Value::List(vec![nested]));
    entity.set("numbers", Value::List(vec![1.into()])).set_unindexed("text", "a");
    site.db.put(&Dynamic::key("A", 1), entity).await?;
    let page = site.get("", &[]).await.body;
    let sorts = Vec::from_iter(page.split("sort=").skip(1).map(|it| it.split('"').next()));
    assert_eq!(sorts, [Some("numbers")]);
    Ok(())
}

#[tokio::test]
async fn a_statement_is_analyzed_and_its_index_is_then_shown_as_used() -> kinstore::Result<()> {
    let site = Site::new(false).await;
    let numbered = |id| (Dynamic::key("A", id), Dynamic::new().set("n", id).clone());
    site.db.put_many((1..=9).map(numbered)).await?;
    site.get("/stats", &[]).await.has(200, &["A(n)", "<td>9</td>", ">not used<"]);
    let analysis = [("gql", "SELECT * FROM A WHERE n > 2 LIMIT 1 OFFSET 3"), ("analyze", "true")];
    site.get("/query", &analysis).await.has(200, &["Skip 3", "results: 1, entries read: 5"]);
    site.get("/stats", &[]).await.has(200, &[">used<"]);
    Ok(())
}

#[tokio::test]
async fn a_page_says_what_it_leaves_out() -> Result<()> {
    let site = Site::new(false).await;
    let mut wide = Dynamic::new();
    for number in 0..32 {
        wide.set(format!("p{number:02}"), number);
    }
    site.db.put(&Dynamic::key("A", 1), wide).await?;
    site.db.put(&Dynamic::key("B", 1), Dynamic::new().set_unindexed("text", "a").clone()).await?;
    site.get("", &[]).await.has(200, &["no room for: 3."]);
    site.get("", &[("kind", "A"), ("sort", "p01")])
        .await
        .has(200, &["leaves out", "p01 ↑", "sort=p01&#38;descending=true"]);

    let gql = "SELECT * FROM B WHERE text = 'a'";
    site.get("/query", &[("gql", gql)]).await.has(200, &["has an indexed <b><bdi>text"]);
    let page = site.get("/query", &[("gql", &format!("{gql} ALLOW FILTERING"))]).await;
    assert!(!page.has(200, &["B 1"]).body.contains("has an indexed"));

    site.db.put(&Dynamic::key("C", 1), Dynamic::new().set("text", "a").clone()).await?;
    site.db.put(&Dynamic::key("C", 1), Dynamic::new().set_unindexed("text", "a").clone()).await?;
    for (rest, analyze) in [("", "false"), ("", "true"), ("ORDER BY other", "false")] {
        let gql = format!("SELECT * FROM C WHERE text = 'a' {rest}");
        let page = site.get("/query", &[("gql", &gql), ("analyze", analyze)]).await;
        page.has(200, &["has an indexed <b><bdi>text"]);
    }
    let page = site.get("/query", &[("gql", "SELECT * FROM Absent WHERE text = 'a'")]).await;
    assert!(!page.body.contains("has an indexed"));
    Ok(())
}

#[tokio::test]
async fn keys_that_differ_look_different() -> Result<()> {
    let site = Site::new(false).await;
    let keys = [AnyKey::new("B", 7), AnyKey::new("B", "7"), AnyKey::new("B", 7).in_namespace("n")];
    let entity = Dynamic::new().set("keys", Value::List(keys.map(Value::from).into())).clone();
    site.db.put(&Dynamic::key("A", 1), entity).await?;
    site.get("", &[]).await.has(200, &["B 7, B “7”, B 7 (in n)"]);
    Ok(())
}

#[tokio::test]
async fn values_that_differ_look_different() -> Result<()> {
    let site = Site::new(false).await;
    let mut entity = Dynamic::new();
    entity.set("list", Value::List(vec![7.into(), "7".into()])).set("outside", AnyKey::new("A", 7));
    site.db.put(&Dynamic::key("A", 7).in_namespace("other"), entity).await?;
    let page = site.get("", &[("namespace", "other")]).await;
    page.has(200, &[">A 7 (in other)<", ">A 7<", ">7, &#39;7&#39;<"]);
    Ok(())
}
