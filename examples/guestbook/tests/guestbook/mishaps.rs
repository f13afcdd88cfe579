//! What a visitor sees when something goes wrong.

use fantoccini::{Client, Locator};

use crate::browser::{HOSTILE, Result, browse, double_click, fill, follow, texts};
use crate::guestbook;
use crate::signing::sign;

/// Puts text in the form at once, as pasting does, and signs.
async fn paste_and_sign(browser: &Client, text: &str) -> Result {
    let script = "document.querySelector('textarea').select(); document.execCommand('insertText', false, arguments[0])";
    browser.execute(script, vec![text.into()]).await?;
    follow(browser, "#sign button").await
}

async fn typed(browser: &Client) -> Result<String> {
    Ok(browser.find(Locator::Css("textarea")).await?.prop("value").await?.unwrap())
}

#[tokio::test]
async fn a_long_greeting_is_kept_and_a_tall_one_scrolls() -> Result {
    let (_server, address) = guestbook("memory:");
    browse(async move |browser| {
        browser.goto(&format!("http://{address}/")).await?;
        let long = format!("\n</textarea>{HOSTILE}{}", "a".repeat(2_400));
        paste_and_sign(&browser, &long).await?;
        assert!(texts(&browser, ".problem").await?[0].contains("at most 2000 characters"));
        assert_eq!(typed(&browser).await?, long);
        assert_eq!(texts(&browser, ".empty").await?.len(), 1);

        paste_and_sign(&browser, &format!("a{}z", "\n".repeat(200))).await?;
        let (.., height) = browser.find(Locator::Css("article")).await?.rectangle().await?;
        assert!(height < 600.0, "{height}");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_blank_greeting_is_refused_and_a_double_click_signs_once() -> Result {
    let (_server, address) = guestbook("memory:");
    browse(async move |browser| {
        browser.goto(&format!("http://{address}/")).await?;
        assert_eq!(texts(&browser, "#limit").await?, ["Up to 2000 characters"]);
        sign(&browser, "ann", "  ").await?;
        assert_eq!(texts(&browser, ".problem").await?, ["Not saved: write a greeting first."]);

        fill(&browser, "textarea", "Hello").await?;
        double_click(&browser, "#sign button").await?;
        assert_eq!(texts(&browser, ".problem, article p").await?, ["Hello"]);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_damaged_link_shows_the_latest_greetings() -> Result {
    let (_server, address) = guestbook("memory:");
    browse(async move |browser| {
        browser.goto(&format!("http://{address}/")).await?;
        for number in 1..=11 {
            paste_and_sign(&browser, &number.to_string()).await?;
        }
        let older = browser.find(Locator::Css("a[rel=next]")).await?.prop("href").await?.unwrap();
        for link in [older[..older.len() - 3].to_owned(), format!("http://{address}/nowhere")] {
            browser.goto(&link).await?;
            assert_eq!(texts(&browser, ".problem").await?.len(), 1);
            assert_eq!(texts(&browser, "article p").await?[0], "11");
        }
        sign(&browser, "", "12").await?;
        assert_eq!(texts(&browser, ".problem, article:first-of-type p").await?, ["12"]);
        Ok(())
    })
    .await
}

#[cfg(feature = "postgres-server")]
#[tokio::test]
async fn after_a_lost_reply_signing_again_gives_one_greeting() -> Result {
    use kinstore_postgres_testkit::{Fault, Proxy, Server, url};

    let postgres = Server::start(&["fsync=off"])?;
    let proxy = Proxy::start(postgres.port())?;
    let (_server, address) = guestbook(&format!("{}?sslmode=disable", url(proxy.port())));
    browse(async move |browser| {
        browser.goto(&format!("http://{address}/")).await?;
        // The greeting is stored, and from then on the store is silent.
        let mut is_down = false;
        proxy.script(move |request| {
            is_down |= request.windows(5).any(|bytes| bytes == b"Hello");
            if is_down { Fault::Silence } else { Fault::None }
        });
        sign(&browser, "", "Hello").await?;
        assert!(texts(&browser, ".problem").await?[0].contains("may not have been saved"));
        assert_eq!(typed(&browser).await?, "Hello");
        proxy.script(|_| Fault::Silence);
        follow(&browser, "#sign button").await?;
        assert!(texts(&browser, ".problem").await?[0].contains("may not have been saved"));
        let page = crate::http::request(&address, "/", None);
        assert!(page.contains("cannot be read just now") && !page.contains("Nobody"), "{page}");

        proxy.script(|_| Fault::None);
        follow(&browser, "#sign button").await?;
        assert_eq!(texts(&browser, ".problem, article p").await?, ["Hello"]);
        Ok(())
    })
    .await
}
