use std::error::Error;
use std::os::unix::fs::MetadataExt;
use std::process::Command;

use fantoccini::{Client, ClientBuilder, Locator};
use hyper_util::client::legacy::connect::HttpConnector;

use crate::{Running, guestbook};

type Result<T = ()> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

const HOSTILE: &str = r#"<script>document.title="hacked"</script> & <b>"žluťoučký"</b>"#;

#[tokio::test]
async fn visitors_sign_and_page_through_greetings() -> Result {
    let (_server, address) = guestbook("memory:");
    let (_driver, port) =
        Running::start(Command::new("chromedriver").arg("--port=0"), "successfully on port ");
    let profile = tempfile::tempdir()?;
    let flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
                 --disable-component-update --disable-sync --window-size=900,1100";
    let mut flags: Vec<_> = flags.split_whitespace().map(str::to_owned).collect();
    flags.push(format!("--user-data-dir={}", profile.path().display()));
    // Chromium refuses to run as root with its sandbox.
    flags.extend((profile.path().metadata()?.uid() == 0).then(|| "--no-sandbox".to_owned()));
    let capabilities = [("goog:chromeOptions".to_owned(), serde_json::json!({ "args": flags }))];
    let mut builder = ClientBuilder::new(HttpConnector::new());
    let driver = format!("http://127.0.0.1:{}", port.trim_end_matches('.'));
    let browser = builder.capabilities(capabilities.into_iter().collect()).connect(&driver).await?;

    // In a task of its own, so that the browser is closed even if an assertion fails.
    let visited = tokio::spawn(visit(browser.clone(), address)).await;
    browser.close().await?;
    visited?
}

async fn visit(browser: Client, address: String) -> Result {
    browser.goto(&format!("http://{address}/")).await?;
    sign(&browser, HOSTILE, HOSTILE).await?;
    assert_eq!(texts(&browser, "article p, .author").await?, [HOSTILE, HOSTILE]);
    assert_eq!(browser.title().await?, "default · Guestbook");

    fill(&browser, "#switch input", "tea & <cake>").await?;
    follow(&browser, "#switch button").await?;
    assert_eq!(
        texts(&browser, "h1 bdi, .empty").await?,
        ["tea & <cake>", "Nobody has signed here yet."]
    );
    for number in 1..=12 {
        sign(&browser, "", &number.to_string()).await?;
    }
    let newest: Vec<_> = (3..=12).rev().map(|number| number.to_string()).collect();
    assert_eq!(texts(&browser, "article p").await?, newest);
    assert_eq!(
        texts(&browser, "article:first-of-type .author, nav a").await?,
        ["Anonymous", "Older →"]
    );

    follow(&browser, "a[rel=next]").await?;
    assert_eq!(texts(&browser, "article p, nav a").await?, ["2", "1", "← Newer"]);
    follow(&browser, "a[rel=prev]").await?;
    assert_eq!(texts(&browser, "article p").await?, newest);
    assert_eq!(texts(&browser, "nav a").await?, ["Older →"]);
    Ok(())
}

async fn sign(browser: &Client, author: &str, content: &str) -> Result {
    fill(browser, "[name=author]", author).await?;
    fill(browser, "[name=content]", content).await?;
    follow(browser, "#sign button").await
}

async fn fill(browser: &Client, selector: &str, text: &str) -> Result {
    Ok(browser.find(Locator::Css(selector)).await?.send_keys(text).await?)
}

/// Clicks, and waits for the next page.
async fn follow(browser: &Client, selector: &str) -> Result {
    browser.execute("document.body.id = 'old'", Vec::new()).await?;
    browser.find(Locator::Css(selector)).await?.click().await?;
    browser.wait().for_element(Locator::Css("body:not(#old) nav")).await?;
    Ok(())
}

async fn texts(browser: &Client, selector: &str) -> Result<Vec<String>> {
    let mut texts = Vec::new();
    for element in browser.find_all(Locator::Css(selector)).await? {
        texts.push(element.text().await?);
    }
    Ok(texts)
}
