//! URLs, schemas, rights, and closing.

use futures_util::TryStreamExt;
use futures_util::future::try_join_all;
use kinstore::ErrorKind::{Closed, Incompatible, Invalid, NotFound, Unavailable};
use kinstore::Options;
use kinstore::postgres::tokio_postgres::Config;
use kinstore_postgres_testkit::{PASSWORD, Proxy, USER, url};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use crate::*;

fn tables_in(schema: &str) -> String {
    let sql = format!(
        "SELECT tablename FROM pg_tables WHERE schemaname = $name${schema}$name$ ORDER BY 1"
    );
    server().sql(&sql).unwrap()
}

#[tokio::test]
async fn the_schema_is_the_urls_or_the_options_or_kinstore() {
    let bare = url(server().port());
    kinstore::open(&bare, manifest()).await.unwrap();
    let options = Options::new().postgres_schema("from_options");
    options.clone().open(format!("{bare}?schema=from_url"), manifest()).await.unwrap();
    assert_eq!(tables_in("from_options"), "");
    options.open(&bare, manifest()).await.unwrap();
    for schema in ["kinstore", "from_url", "from_options"] {
        assert_eq!(tables_in(schema), "kinstore\nreceipts");
    }
}

#[tokio::test]
async fn a_schemas_name_stays_text() {
    let bare = url(server().port());
    for name in ["Mixed Case", "a\"; DROP SCHEMA public; --", "it's $$ \\ $1, é"] {
        let encoded = utf8_percent_encode(name, NON_ALPHANUMERIC);
        let db = kinstore::open(format!("{bare}?schema={encoded}"), manifest()).await.unwrap();
        db.put(&note_key(1), note(1)).await.unwrap();
        db.vacuum().await.unwrap();
        assert_clean(&db).await;
        assert_eq!(tables_in(name), "kinstore\nreceipts");
    }
    for name in ["", &"a".repeat(64), "pg_temp", "$user", "a%0Ab"] {
        assert_fails(
            kinstore::open(format!("{bare}?schema={name}"), manifest()).await,
            Invalid,
            "schema",
        );
    }
}

#[tokio::test]
async fn a_schema_that_holds_something_else_is_refused_and_left_alone() {
    for contents in [
        "CREATE TABLE orders (id int)",
        "CREATE TABLE kinstore (id int)",
        "CREATE TABLE kinstore (stamp bigint, key bytea, entity bytea)",
        "CREATE TYPE mood AS ENUM ('glad')",
        "CREATE FUNCTION one() RETURNS int LANGUAGE sql AS 'SELECT 1'",
    ] {
        let site = Site::new();
        site.sql(&format!("CREATE SCHEMA {}; {contents}", site.schema));
        let before = tables_in(&site.schema);
        assert_fails(kinstore::open(site.url(), manifest()).await, Incompatible, "something other");
        assert_eq!(tables_in(&site.schema), before);
    }
}

#[tokio::test]
async fn a_later_layout_is_refused() {
    let site = Site::new();
    site.open().await;
    site.sql("UPDATE kinstore SET entity = 'kinstore layout 2' WHERE entity = 'kinstore layout 1'");
    assert_fails(kinstore::open(site.url(), manifest()).await, Incompatible, "upgrade kinstore");
}

#[tokio::test]
async fn a_renamed_schema_is_refused_with_the_statement_that_mends_it() {
    let old = Site::new();
    let new = Site::new();
    old.open().await;
    server().sql(&format!("ALTER SCHEMA {} RENAME TO {}", old.schema, new.schema)).unwrap();
    let message = kinstore::open(new.url(), manifest()).await.unwrap_err().to_string();
    server().sql(message.split('`').nth(3).unwrap()).unwrap();
    new.open().await.put(&note_key(1), note(1)).await.unwrap();
}

#[tokio::test]
async fn nothing_is_created_unless_that_is_allowed() {
    let site = Site::new();
    assert_fails(
        Options::new().create(false).open(site.url(), manifest()).await,
        NotFound,
        "no store",
    );
    assert_eq!(site.sql("SELECT current_schema IS NULL"), "t");
}

#[tokio::test(flavor = "multi_thread")]
async fn processes_that_race_to_create_a_store_share_one() {
    let site = Site::new();
    let open = |_| kinstore::open(site.url(), manifest());
    let handles = try_join_all((0..6).map(open)).await.unwrap();
    for db in &handles {
        db.insert_under(&Book::key(1), note(1)).await.unwrap();
    }
    assert_eq!(highest().count(&handles[0]).await.unwrap(), 6);
}

#[tokio::test]
async fn a_user_needs_only_a_schema_of_its_own() {
    let setup = "CREATE USER lodger PASSWORD 'key'; CREATE SCHEMA lodging AUTHORIZATION lodger";
    server().sql_as_superuser(setup).unwrap();
    let bare = format!("postgres://lodger:key@127.0.0.1:{}/{USER}", server().port());
    let db = kinstore::open(format!("{bare}?schema=lodging"), manifest()).await.unwrap();
    db.put(&note_key(1), note(1)).await.unwrap();
    db.vacuum().await.unwrap();
    assert_fails(
        kinstore::open(format!("{bare}?schema=other"), manifest()).await,
        Invalid,
        "permission denied",
    );
}

#[tokio::test]
async fn a_failure_to_connect_names_its_cause_and_no_password() {
    for site in [Site::new(), Site::behind_pgbouncer()] {
        let wrong = site.url().replace(PASSWORD, &format!("{PASSWORD}x"));
        assert_fails(kinstore::open(wrong, manifest()).await, Invalid, "authentication failed");
    }
    let site = Site::new();
    let absent = site.url().replace("/app?", "/absent?");
    assert_fails(kinstore::open(absent, manifest()).await, Invalid, "does not exist");

    let proxy = Proxy::start(site.port).unwrap();
    proxy.script(|_| kinstore_postgres_testkit::Fault::CutRequest);
    assert_fails(
        kinstore::open(site.url_through(proxy.port()), manifest()).await,
        Unavailable,
        "connection",
    );
}

#[tokio::test]
async fn a_caller_may_bring_a_configuration() {
    let site = Site::new();
    let mut config = Config::new();
    config.host_path(server().socket_folder()).port(site.port).user(USER).password(PASSWORD);
    let options = Options::new().postgres_config(config).postgres_schema(&site.schema);
    let db = options.clone().open("postgres://", manifest()).await.unwrap();
    db.put(&note_key(1), note(7)).await.unwrap();
    let by_url = site.open().await;
    assert_eq!(ranks(&highest().fetch(&by_url).await.unwrap()), [7]);
    assert!(!format!("{options:?} {db:?}").contains(PASSWORD));
    assert_fails(options.open(site.url(), manifest()).await, Invalid, "configuration of your own");
}

#[tokio::test]
async fn the_servers_default_isolation_does_not_matter() {
    let url =
        format!("{}&options=-c%20default_transaction_isolation%3Dserializable", Site::new().url());
    let db = kinstore::open(url, manifest()).await.unwrap();
    db.put(&note_key(1), note(1)).await.unwrap();
    assert_clean(&db).await;
}

#[tokio::test]
async fn a_closed_store_refuses_every_call_and_leaves_no_receipt() {
    let site = Site::new();
    let db = site.open().await;
    db.put_many((1..=1_500).map(|id| (note_key(id), note(id)))).await.unwrap();
    let mut stream = highest().stream(&db);
    stream.try_next().await.unwrap();
    db.clone().close().await.unwrap();

    assert_fails(db.get(&note_key(1)).await, Closed, "closed");
    assert_fails(db.put(&note_key(1), note(1)).await, Closed, "closed");
    assert_fails(highest().limit(1).fetch(&db).await, Closed, "closed");
    assert_fails(db.modify(&note_key(1), |_| {}).await, Closed, "closed");
    assert_fails(stream.try_collect::<Vec<_>>().await, Closed, "closed");
    assert_eq!(site.sql("SELECT count(*) FROM receipts"), "0");
}
