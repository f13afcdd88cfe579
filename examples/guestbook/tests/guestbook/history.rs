//! The console under the browser's Back and reload, while someone else writes the same entity.
//!
//! The browser draws such a page again, and may then put back what was typed into the old one.

use std::process::Command;

use fantoccini::{Client, Locator};

use crate::Running;
use crate::browser::{Result, browse, double_click, fill, follow, texts};
use crate::signing::sign;

/// A browser at the page of a greeting that says "first".
struct Visit {
    browser: Client,
    entity_url: String,
}

/// Starts a guestbook with one greeting and a writable console, and runs `test` on it.
async fn with_a_greeting<F>(test: fn(Visit) -> F) -> Result
where
    F: Future<Output = Result> + Send + 'static,
{
    let mut command = Command::new(env!("CARGO_BIN_EXE_guestbook"));
    command.args(["--store", "memory:", "--port", "0", "--console", "--write"]);
    let (_server, console_url) = Running::start(&mut command, "console is at ");
    browse(|browser| async move {
        let (site, _) = console_url.split_once("/_kinstore").unwrap();
        browser.goto(site).await?;
        sign(&browser, "ann", "first").await?;
        browser.goto(&console_url).await?;
        follow(&browser, "td .key").await?;
        let entity_url = browser.current_url().await?.to_string();
        test(Visit { browser, entity_url }).await
    })
    .await
}

impl Visit {
    async fn editor_text(&self) -> Result<String> {
        let editor = self.browser.find(Locator::Css("textarea")).await?;
        Ok(editor.prop("value").await?.unwrap())
    }

    /// Replaces a word in the open editor.
    async fn retype(&self, old: &str, new: &str) -> Result {
        let text = self.editor_text().await?;
        assert!(text.contains(old), "{old:?} is not in: {text}");
        fill(&self.browser, "textarea", &text.replace(old, new)).await
    }

    /// Presses Save, and returns the reason if that was refused.
    async fn save(&self) -> Result<Option<String>> {
        follow(&self.browser, ".primary").await?;
        Ok(texts(&self.browser, ".problem").await?.pop())
    }

    /// Changes the greeting from "first" to "theirs", in another tab.
    async fn someone_else_saves(&self) -> Result {
        let own_tab = self.browser.window().await?;
        let other_tab = self.browser.new_window(true).await?.handle;
        self.browser.switch_to_window(other_tab).await?;
        self.browser.goto(&self.entity_url).await?;
        follow(&self.browser, "#edit").await?;
        self.retype("first", "theirs").await?;
        assert_eq!(self.save().await?, None);
        self.browser.close_window().await?;
        Ok(self.browser.switch_to_window(own_tab).await?)
    }

    /// Clicks away from the page, in such a way that Back has to fetch it again.
    async fn leave_by(&self, selector: &str) -> Result {
        // Chromium does not keep a page that has an `unload` listener.
        self.browser.execute("addEventListener('unload', () => {})", Vec::new()).await?;
        follow(&self.browser, selector).await
    }

    async fn stored_text(&self) -> Result<String> {
        self.browser.goto(&self.entity_url).await?;
        Ok(texts(&self.browser, "td .string").await?.pop().unwrap())
    }
}

#[tokio::test]
async fn an_edit_restored_by_back_does_not_overwrite_a_later_write() -> Result {
    with_a_greeting(|visit| async move {
        follow(&visit.browser, "#edit").await?;
        visit.retype("first", "mine").await?;
        visit.leave_by("#tools a").await?;
        visit.someone_else_saves().await?;
        visit.browser.back().await?;
        let warnings = texts(&visit.browser, ".problem").await?;

        let refusal = visit.save().await?.expect("the stale edit was saved");
        assert!(refusal.contains("has been written since"), "{refusal}");
        assert!(warnings[0].contains("nothing here can be saved"), "{warnings:?}");
        assert!(visit.editor_text().await?.contains("mine"));
        assert_eq!(visit.stored_text().await?, "theirs");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn an_edit_restored_by_back_is_saved_if_nobody_else_wrote() -> Result {
    with_a_greeting(|visit| async move {
        follow(&visit.browser, "#edit").await?;
        visit.retype("first", "mine").await?;
        visit.leave_by("#tools a").await?;
        visit.browser.back().await?;

        assert_eq!(visit.save().await?, None);
        assert_eq!(visit.stored_text().await?, "mine");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_reloaded_editor_does_not_overwrite_a_later_write() -> Result {
    with_a_greeting(|visit| async move {
        follow(&visit.browser, "#edit").await?;
        let typed = visit.editor_text().await?.replace("first", "mine");
        fill(&visit.browser, "textarea", &typed).await?;
        visit.someone_else_saves().await?;
        visit.browser.refresh().await?;
        // Chromium forgets the text on a reload. This stands in for a browser that puts it back.
        fill(&visit.browser, "textarea", &typed).await?;
        visit.save().await?.expect("the stale edit was saved");

        // Reloading the refusal sends the form again.
        visit.browser.refresh().await?;
        assert!(texts(&visit.browser, ".problem").await?[0].starts_with("Not saved"));
        assert!(visit.editor_text().await?.contains("mine"));
        assert_eq!(visit.stored_text().await?, "theirs");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_delete_is_for_the_version_that_its_page_shows() -> Result {
    with_a_greeting(|visit| async move {
        let browser = &visit.browser;
        browser.find(Locator::Css("#delete")).await?.click().await?;
        visit.someone_else_saves().await?;
        visit.leave_by(".danger").await?;
        assert!(texts(browser, ".problem").await?[0].contains("has been written since"));

        // Back shows the new text, and does not bring back the confirmation of the old one.
        browser.back().await?;
        assert_eq!(texts(browser, "td .string").await?, ["ann", "theirs"]);
        assert!(!browser.find(Locator::Css(".danger")).await?.is_displayed().await?);
        browser.find(Locator::Css("#delete")).await?.click().await?;
        follow(browser, ".danger").await?;
        assert_eq!(texts(browser, ".empty").await?, ["Nothing here."]);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_conflict_shows_both_versions_and_either_can_be_kept() -> Result {
    with_a_greeting(|visit| async move {
        follow(&visit.browser, "#edit").await?;
        visit.retype("first", "mine").await?;
        visit.someone_else_saves().await?;
        visit.save().await?.expect("the stale edit was saved");
        assert!(texts(&visit.browser, "#newer").await?[0].contains("theirs"));

        follow(&visit.browser, "[name=over]").await?;
        assert_eq!(visit.stored_text().await?, "mine");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_conflict_shows_both_versions_and_can_be_settled() -> Result {
    with_a_greeting(|visit| async move {
        follow(&visit.browser, "#edit").await?;
        visit.retype("first", "mine").await?;
        visit.someone_else_saves().await?;
        visit.save().await?.expect("the stale edit was saved");
        assert!(texts(&visit.browser, "#newer").await?[0].contains("theirs"));

        visit.retype("mine", "ours").await?;
        follow(&visit.browser, ".actions button").await?;
        assert_eq!(visit.stored_text().await?, "ours");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_double_click_on_save_is_no_conflict() -> Result {
    with_a_greeting(|visit| async move {
        follow(&visit.browser, "#edit").await?;
        visit.retype("first", "mine").await?;
        double_click(&visit.browser, ".primary").await?;
        assert_eq!(texts(&visit.browser, ".problem, td .string").await?, ["ann", "mine"]);
        Ok(())
    })
    .await
}
