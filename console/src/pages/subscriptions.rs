//! The store's subscriptions, with their backlogs and the changes that are set aside.

use askama::Template;
use axum::extract::{Form, Query, State};
use axum::response::{Html, Redirect};
use futures_util::{StreamExt, TryStreamExt};
use kinstore::{IndexState, SetAside, SubscriptionStatus};
use serde::Deserialize;

use super::{App, InNamespace, PAGE, Place, Problem};
use crate::grid::Cell;
use crate::link;

const PATH: &str = "/subscriptions";

#[derive(Deserialize)]
pub(super) struct Named {
    kind: String,
    name: String,
}

#[derive(Template)]
#[template(path = "subscriptions.html")]
struct View {
    /// Each with the first of its changes that are set aside.
    subscriptions: Vec<(SubscriptionStatus, Vec<SetAside>)>,
    is_writable: bool,
}

pub(super) async fn show(
    State(app): State<App>,
    Query(InNamespace { namespace }): Query<InNamespace>,
) -> Result<Html<String>, Problem> {
    let mut subscriptions = Vec::new();
    for status in app.db.subscriptions().await? {
        let mut set_aside = Vec::new();
        if status.set_aside > 0 && status.state != IndexState::Dropping {
            set_aside =
                app.db.set_aside(&status.kind, &status.name).take(PAGE).try_collect().await?;
        }
        subscriptions.push((status, set_aside));
    }
    let place =
        Place { title: "Subscriptions", namespace: &namespace, path: PATH, ..Place::default() };
    app.render(place, View { subscriptions, is_writable: app.is_writable }).await
}

pub(super) async fn retry(
    State(app): State<App>,
    Form(Named { kind, name }): Form<Named>,
) -> Result<Redirect, Problem> {
    app.check_writable()?;
    let mut changes = app.db.set_aside(&kind, &name);
    while let Some(change) = changes.try_next().await? {
        change.retry().await?;
    }
    Ok(Redirect::to(&link::to(PATH, &[])))
}

pub(super) async fn unsubscribe(
    State(app): State<App>,
    Form(Named { kind, name }): Form<Named>,
) -> Result<Redirect, Problem> {
    app.check_writable()?;
    app.db.unsubscribe(&kind, &name).await?;
    Ok(Redirect::to(&link::to(PATH, &[])))
}
