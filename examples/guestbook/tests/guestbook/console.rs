use std::process::Command;

use fantoccini::{Client, Locator};

use crate::Running;
use crate::browser::{HOSTILE, Result, browse, fill, follow, texts};
use crate::signing::sign;

#[tokio::test]
async fn the_console_finds_edits_and_deletes_a_greeting() -> Result {
    let mut command = Command::new(env!("CARGO_BIN_EXE_guestbook"));
    command.args(["--store", "memory:", "--port", "0", "--console", "--write"]);
    let (_server, url) = Running::start(&mut command, "console is at ");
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
    fill(&browser, "textarea", &json.replace("first", "edited")).await?;
    follow(&browser, ".primary").await?;
    assert_eq!(texts(&browser, "td .string").await?, [HOSTILE, "edited"]);

    browser.find(Locator::Css("#delete")).await?.click().await?;
    follow(&browser, ".danger").await?;
    assert_eq!(texts(&browser, ".empty").await?, ["Nothing here."]);
    Ok(())
}
