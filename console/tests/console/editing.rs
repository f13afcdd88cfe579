use kinstore::{Dynamic, Result, json};

use crate::Site;

fn note(text: &str) -> Dynamic {
    Dynamic::new().set_unindexed("text", text).set("large", i64::MAX).clone()
}

#[tokio::test]
async fn an_edit_or_a_delete_needs_write_access_and_the_current_version() -> Result<()> {
    let (site, key) = (Site::new(true).await, Dynamic::key("A", 1));
    let stale = site.db.put(&key, note("first")).await?.version().to_string();
    let current = site.db.put(&key, note("second")).await?;
    let (text, version) = (key.to_string(), current.version().to_string());
    let edited = serde_json::to_string(&json::entity(key.as_any(), &note("typed\r\n"))).unwrap();
    let form = |version, json| [("key", &*text), ("version", version), ("json", json)];

    let reader = Site::of(site.db.clone(), false);
    reader.get("/edit", &[("key", &text)]).await.has(403, &["write access"]);
    for page in ["/edit", "/delete"] {
        reader.post(page, &form(&version, &edited)).await.has(403, &["write access"]);
        site.post(page, &form(&stale, &edited)).await.has(409, &["has been written since"]);
    }
    site.post("/edit", &form(&stale, &edited)).await.has(409, &["typed"]);
    site.post("/edit", &form(&version, "{\n  typo")).await.has(400, &["line 2", "typo"]);
    let moved = edited.replace("\"1\"", "\"2\"");
    site.post("/edit", &form(&version, &moved)).await.has(400, &["key cannot be changed"]);
    assert_eq!(site.db.get(&key).await?, Some(current));

    site.post("/edit", &form(&version, &edited)).await.has(303, &[]);
    let saved = site.db.get(&key).await?.unwrap();
    assert_eq!(*saved, note("typed\r\n"));
    let version = saved.version().to_string();
    for _ in 0..2 {
        site.post("/delete", &form(&version, "")).await.has(303, &[]);
    }
    assert_eq!(site.db.get(&key).await?, None);
    Ok(())
}

#[tokio::test]
async fn an_editors_address_never_draws_another_version() -> Result<()> {
    let site = Site::new(true).await;
    let key = Dynamic::key("A", 1);
    let key_text = key.to_string();
    let opened = site.db.put(&key, note("first")).await?.version().to_string();

    let redirect = site.get("/edit", &[("key", &key_text)]).await;
    let location = format!("/_kinstore/edit?key={key_text}&version={opened}");
    assert_eq!(redirect.has(303, &[]).headers["location"], location);
    let address = [("key", key_text.as_str()), ("version", opened.as_str())];
    let field = format!(r#"name="version" value="{opened}""#);
    site.get("/edit", &address).await.has(200, &[&field, "first"]);

    let later = site.db.put(&key, note("second")).await?.version().to_string();
    let outdated = site.get("/edit", &address).await;
    outdated.has(200, &[&field, "nothing here can be saved"]);
    assert!(!outdated.body.contains(&later) && !outdated.body.contains("second"));

    site.db.delete(&key).await?;
    site.get("/edit", &address).await.has(200, &[&field, "nothing here can be saved"]);
    site.get("/edit", &[("key", &key_text)]).await.has(404, &["no such entity"]);
    Ok(())
}

#[tokio::test]
async fn a_console_that_only_reads_builds_no_index() -> Result<()> {
    let options = kinstore::Options::new().development(true);
    let db = options.open("memory:", kinstore::Manifest::from_yaml("")).await?;
    db.put(&Dynamic::key("Note", 1), note("a")).await?;
    let before = db.indexes().await?;

    let site = Site::of(db, false);
    let gql = "SELECT * FROM Note WHERE stars = 1 ORDER BY text";
    site.get("/query", &[("gql", gql)]).await.has(200, &["kind: Note"]);
    assert_eq!(site.db.indexes().await?, before);
    Ok(())
}

#[tokio::test]
async fn a_repeated_save_succeeds_and_a_conflict_can_be_settled() -> Result<()> {
    let site = Site::new(true).await;
    let key = Dynamic::key("A", 1);
    let key_text = key.to_string();
    let opened = site.db.put(&key, note("first")).await?.version().to_string();
    let mine = serde_json::to_string(&json::entity(key.as_any(), &note("mine"))).unwrap();
    let form = [("key", &*key_text), ("version", &opened), ("json", &mine)];
    for _ in 0..2 {
        site.post("/edit", &form).await.has(303, &[]);
    }

    let theirs = site.db.put(&key, note("theirs")).await?.version().to_string();
    site.post("/edit", &form)
        .await
        .has(409, &["mine", "theirs", &format!(r#"name="over" value="{theirs}""#)]);
    let latest = site.db.put(&key, note("latest")).await?.version().to_string();
    site.post("/edit", &[&form[..], &[("over", &theirs)]].concat())
        .await
        .has(409, &["mine", "latest"]);
    site.post("/edit", &[&form[..], &[("over", &latest)]].concat()).await.has(303, &[]);
    assert_eq!(*site.db.get(&key).await?.unwrap(), note("mine"));

    site.db.clone().close().await?;
    site.post("/edit", &form).await.has(500, &["Not saved", "mine"]);
    Ok(())
}

#[tokio::test]
async fn every_index_that_a_statement_lacks_is_shown_and_can_be_built() -> Result<()> {
    let options = kinstore::Options::new().development(false);
    let db = options.open("memory:", kinstore::Manifest::from_yaml("")).await?;
    db.put(&Dynamic::key("A", 1), Dynamic::new().set("a", 1).set("b", 1).set("c", 1).clone())
        .await?;
    let statement = [("gql", "SELECT * FROM A WHERE a = 1 OR b = 1 ORDER BY c")];

    let reader = Site::of(db.clone(), false);
    let page = reader.get("/query", &statement).await.body;
    let yaml = page.split_once("<pre>").unwrap().1.split_once("</pre>").unwrap().0;
    assert_eq!(kinstore::manifest::IndexFile::parse(yaml)?.indexes().len(), 2);
    assert!(!page.contains("Build them"));
    reader.post("/query/build", &statement).await.has(403, &["write access"]);

    let site = Site::of(db, true);
    site.get("/query", &statement).await.has(200, &["Build them"]);
    site.post("/query/build", &statement).await.has(303, &[]);
    site.get("/query", &statement).await.has(200, &["A 1"]);
    let count = [("gql", "SELECT COUNT(*) FROM A WHERE a = 1 AND c > 0")];
    site.get("/query", &count).await.has(200, &["Results"]);
    Ok(())
}
