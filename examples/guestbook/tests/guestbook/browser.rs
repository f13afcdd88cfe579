//! Driving Chromium.

use std::error::Error;
use std::os::unix::fs::MetadataExt;
use std::process::Command;

use fantoccini::{Client, ClientBuilder, Locator};
use hyper_util::client::legacy::connect::HttpConnector;

use crate::Running;

pub(crate) type Result<T = ()> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

pub(crate) const HOSTILE: &str = r#"<script>document.title="hacked"</script> & <b>"žluťoučký"</b>"#;

pub(crate) async fn browse<F: Future<Output = Result> + Send + 'static>(
    visit: impl FnOnce(Client) -> F,
) -> Result {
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
    let visited = tokio::spawn(visit(browser.clone())).await;
    browser.close().await?;
    visited?
}

pub(crate) async fn fill(browser: &Client, selector: &str, text: &str) -> Result {
    let field = browser.find(Locator::Css(selector)).await?;
    field.clear().await?;
    Ok(field.send_keys(text).await?)
}

/// Clicks, and waits for the next page.
pub(crate) async fn follow(browser: &Client, selector: &str) -> Result {
    browser.execute("document.body.id = 'old'", Vec::new()).await?;
    browser.find(Locator::Css(selector)).await?.click().await?;
    browser.wait().for_element(Locator::Css("body:not(#old) :is(nav, pre, .problem)")).await?;
    Ok(())
}

/// Presses a button twice, such that the first request arrives and its reply is never shown.
pub(crate) async fn double_click(browser: &Client, selector: &str) -> Result {
    // The page's policy forbids `fetch`, so the first goes to a tab of its own.
    let own_tab = browser.window().await?;
    let set_target = "document.querySelector(arguments[0]).form.target = arguments[1]";
    browser.execute(set_target, vec![selector.into(), "_blank".into()]).await?;
    browser.find(Locator::Css(selector)).await?.click().await?;
    let other_tab = loop {
        if let Some(tab) = browser.windows().await?.into_iter().find(|tab| *tab != own_tab) {
            break tab;
        }
    };
    browser.switch_to_window(other_tab).await?;
    browser.wait().for_element(Locator::Css("nav")).await?;
    browser.close_window().await?;
    browser.switch_to_window(own_tab).await?;
    browser.execute(set_target, vec![selector.into(), "".into()]).await?;
    follow(browser, selector).await
}

pub(crate) async fn texts(browser: &Client, selector: &str) -> Result<Vec<String>> {
    let mut texts = Vec::new();
    for element in browser.find_all(Locator::Css(selector)).await? {
        texts.push(element.text().await?);
    }
    Ok(texts)
}
