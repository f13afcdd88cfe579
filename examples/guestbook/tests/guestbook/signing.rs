use fantoccini::Client;

use crate::browser::{HOSTILE, Result, browse, fill, follow, texts};
use crate::guestbook;

#[tokio::test]
async fn visitors_sign_and_page_through_greetings() -> Result {
    let (_server, address) = guestbook("memory:");
    browse(|browser| visit(browser, address)).await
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

pub(crate) async fn sign(browser: &Client, author: &str, content: &str) -> Result {
    fill(browser, "[name=author]", author).await?;
    fill(browser, "[name=content]", content).await?;
    follow(browser, "#sign button").await
}
