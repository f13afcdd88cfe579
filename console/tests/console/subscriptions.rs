use futures_util::TryStreamExt;
use kinstore::{Dynamic, Result};

use crate::Site;

#[tokio::test]
async fn a_subscription_is_shown_retried_and_dropped() -> Result<()> {
    let site = Site::new(true).await;
    let mut mailer = site.db.subscribe_dynamic("A", "<mailer>").await?.attempts(1);
    site.db.put(&Dynamic::key("A", 1), Dynamic::new()).await?;
    mailer.next().await?.fail("<b>bounced</b>");
    while site.db.set_aside("A", "<mailer>").try_next().await?.is_none() {
        tokio::task::yield_now().await;
    }
    let page = site.get("/subscriptions", &[]).await;
    page.has(200, &["&#60;mailer&#62;", "&#60;b&#62;bounced", "<td>1</td>", "Retry all"]);

    let form = [("kind", "A"), ("name", "<mailer>")];
    let reader = Site::of(site.db.clone(), false);
    assert!(
        !reader.get("/subscriptions", &[]).await.has(200, &["bounced"]).body.contains("<button")
    );
    for page in ["/subscriptions/retry", "/subscriptions/drop"] {
        reader.post(page, &form).await.has(403, &["write access"]);
    }
    site.post("/subscriptions/retry", &form).await.has(303, &[]);
    assert_eq!(mailer.next().await?.attempts(), 1);
    site.post("/subscriptions/drop", &form).await.has(303, &[]);
    site.get("/subscriptions", &[]).await.has(200, &["no subscriptions"]);
    Ok(())
}
