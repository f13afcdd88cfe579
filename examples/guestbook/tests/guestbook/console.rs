use std::process::Command;

use fantoccini::{Client, Locator};

use crate::Running;
use crate::browser::{HOSTILE, Result, browse, fill, follow, texts};
use crate::http::request;
use crate::signing::sign;

/// A guestbook with a writable console, and the console's address.
fn console(store: &str) -> (Running, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_guestbook"));
    command.args(["--store", store, "--port", "0", "--console", "--write"]);
    Running::start(&mut command, "console is at ")
}

fn host_of(url: &str) -> &str {
    url.split('/').nth(2).unwrap()
}

#[tokio::test]
async fn a_kind_sorts_both_ways_and_pages_back() -> Result {
    let (_server, url) = console("memory:");
    for number in 10..70 {
        request(host_of(&url), "/sign", Some(&format!("author=a{number}&content=Hello")));
    }
    browse(async move |browser| {
        browser.goto(&url).await?;
        let heading = "th a[href*='sort=author']";
        for (link, author) in
            [(heading, "a10"), (heading, "a69"), ("[rel=next]", "a19"), ("[rel=prev]", "a69")]
        {
            follow(&browser, link).await?;
            assert_eq!(texts(&browser, "tr:first-child td .string").await?[0], author, "{link}");
        }
        Ok(())
    })
    .await
}

#[cfg(feature = "postgres-server")]
#[tokio::test]
async fn an_outage_loses_neither_an_edit_nor_a_statement() -> Result {
    use kinstore_postgres_testkit::{Fault, Proxy, Server};

    let postgres = Server::start(&["fsync=off"])?;
    let proxy = Proxy::start(postgres.port())?;
    let (_server, url) =
        console(&format!("{}?sslmode=disable", kinstore_postgres_testkit::url(proxy.port())));
    request(host_of(&url), "/sign", Some("content=first"));
    browse(async move |browser| {
        let press_while_down = async |typed: &str| {
            fill(&browser, "textarea", typed).await?;
            proxy.script(|_| Fault::Silence);
            follow(&browser, ".primary").await?;
            assert_eq!(texts(&browser, "textarea").await?, [typed]);
            assert_eq!(texts(&browser, ".problem").await?.len(), 1);
            proxy.script(|_| Fault::None);
            follow(&browser, ".primary").await
        };
        browser.goto(&url).await?;
        follow(&browser, "td .key").await?;
        follow(&browser, "#edit").await?;
        press_while_down(&texts(&browser, "textarea").await?[0].replace("first", "edited")).await?;
        follow(&browser, "#tools a").await?;
        press_while_down("SELECT * FROM Greeting").await?;
        assert_eq!(texts(&browser, ".problem, td .string").await?, ["edited"]);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn the_console_finds_edits_and_deletes_a_greeting() -> Result {
    let (_server, url) = console("memory:");
    browse(|browser| visit(browser, url)).await
}

async fn visit(browser: Client, url: String) -> Result {
    let (site, _) = url.split_once("/_kinstore").unwrap();
    browser.goto(site).await?;
    sign(&browser, HOSTILE, "first").await?;
    browser.goto(&format!("{site}/_kinstore")).await?;
    assert!(texts(&browser, "body").await?[0].contains("with its token"));

    browser.goto(&url).await?;
    assert_eq!(browser.current_url().await?.query(), None);
    assert_eq!(texts(&browser, "#kinds a, td .string").await?, ["Greeting", HOSTILE, "first"]);
    assert_eq!(browser.title().await?, "Greeting · kinstore");
    let layout = browser.find(Locator::Css("body")).await?.css_value("display").await?;
    assert_eq!(layout, "grid", "the stylesheet was not applied");

    follow(&browser, "#tools a").await?;
    fill(&browser, "textarea", "SELECT * FROM Greeting ORDER BY author, date").await?;
    follow(&browser, ".primary").await?;
    assert!(texts(&browser, ".missing pre").await?[0].starts_with("indexes:\n- kind: Greeting"));
    follow(&browser, "#build").await?;
    assert_eq!(texts(&browser, "td .string").await?, [HOSTILE, "first"]);
    fill(&browser, "textarea", "SELECT * FROM Greeting ORDER BY date DESC").await?;
    follow(&browser, ".primary").await?;
    assert!(texts(&browser, ".plan").await?[0].contains("IndexScan Greeting(date desc)"));

    follow(&browser, "td .key").await?;
    assert_eq!(texts(&browser, ".ancestors a").await?, ["Guestbook “default”"]);
    follow(&browser, "#edit").await?;
    let json = texts(&browser, "textarea").await?.remove(0);
    fill(&browser, "textarea", &json.replace("\"stringValue\": \"first\"", "\"integerValue\": 1"))
        .await?;
    follow(&browser, ".primary").await?;
    assert!(texts(&browser, ".problem").await?[0].contains("declared as a string"));
    assert!(texts(&browser, "textarea").await?[0].contains("integerValue"));
    fill(&browser, "textarea", &json.replace("first", "edited")).await?;
    follow(&browser, ".primary").await?;
    assert_eq!(texts(&browser, "td .string").await?, [HOSTILE, "edited"]);

    browser.find(Locator::Css("#delete")).await?.click().await?;
    follow(&browser, ".danger").await?;
    assert_eq!(texts(&browser, ".empty").await?, ["Nothing here."]);
    Ok(())
}
