//! Editing and deleting an entity, each only if it still has the version that was shown.
//!
//! An entity is edited as its JSON, which unlike a form's fields keeps every value exactly.
//!
//! On Back or a reload, a browser fetches a page again and may put the old page's text into it. So
//! an editor's address names the version that it edits, and that address never draws a form for
//! another version. Whatever text the browser puts back was typed against the form's version.

use askama::Template;
use axum::extract::{Form, Query, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Redirect, Response};
use kinstore::{AnyKey, Datastore, Dynamic, Entity, Error, ErrorKind, Key, Version, json};
use serde::Deserialize;

use super::{App, Place, Problem};
use crate::grid::Cell;
use crate::link;

#[derive(Deserialize)]
pub(super) struct Parameters {
    key: AnyKey,
    version: Option<Version>,
}

/// The entity as it was shown, and for an edit what it is to be.
#[derive(Deserialize)]
pub(super) struct Change {
    key: AnyKey,
    version: Version,
    #[serde(default)]
    json: String,
    /// A newer version that the user has seen, and chosen to replace. It is a button's value, which
    /// a browser never puts back.
    over: Option<Version>,
}

#[derive(Template)]
#[template(path = "edit.html")]
struct View<'a> {
    change: &'a Change,
    title: &'a str,
    notice: Notice,
}

/// What an editor says above its text.
enum Notice {
    None,
    /// The version being edited is no longer the stored one.
    Outdated,
    /// Saving failed, for this reason.
    NotSaved(String),
    /// Saving failed, because this is stored now.
    Newer {
        version: Version,
        json: String,
    },
    /// The store did not say whether it saved it.
    InDoubt,
}

impl App {
    async fn editor(
        &self,
        change: &Change,
        notice: Notice,
        status: StatusCode,
    ) -> Result<Response, Problem> {
        let kind = change.key.kind();
        let namespace = change.key.namespace();
        let title = Cell::key(&change.key, change.key.path().count() - 1).text;
        let place = Place { title: &title, namespace: &namespace, kind: &kind, ..Place::default() };
        let view = View { change, title: &title, notice };
        self.render_form(status, place, view).await
    }
}

/// An address without a version redirects to the editor of the current one.
pub(super) async fn show(
    State(app): State<App>,
    Query(Parameters { key, version }): Query<Parameters>,
) -> Result<Response, Problem> {
    app.check_writable()?;
    let stored = app.db.get(&Key::<Dynamic>::from(key.clone())).await?;
    let Some(version) = version else {
        let absent = || Error::new(ErrorKind::NotFound, "there is no such entity").with_key(&key);
        let current = stored.ok_or_else(absent)?.version();
        return Ok(Redirect::to(&link::edit_version(&key, current)).into_response());
    };
    let Some(entity) = stored.filter(|entity| entity.version() == version) else {
        // That version's text is gone. The empty editor lets the browser put back what was typed.
        let change = Change { key, version, json: String::new(), over: None };
        return app.editor(&change, Notice::Outdated, StatusCode::OK).await;
    };
    let change = Change { json: text_of(&entity)?, key, version, over: None };
    app.editor(&change, Notice::None, StatusCode::OK).await
}

fn text_of(entity: &Entity<Dynamic>) -> Result<String, Problem> {
    let json = serde_json::to_string_pretty(&json::entity(entity.key().as_any(), entity));
    json.map_err(|error| Problem::of(StatusCode::INTERNAL_SERVER_ERROR, &error))
}

/// A refused edit comes back as it was typed.
pub(super) async fn save(
    State(app): State<App>,
    Form(change): Form<Change>,
) -> Result<Response, Problem> {
    app.check_writable()?;
    let (status, notice) = match update(&app.db, &change).await {
        Ok(Outcome::Saved) => return Ok(Redirect::to(&link::entity(&change.key)).into_response()),
        Ok(Outcome::Conflict(newer)) => (
            StatusCode::CONFLICT,
            Notice::Newer { version: newer.version(), json: text_of(&newer)? },
        ),
        // Even if this attempt changed nothing, an earlier one with the same text may have.
        Err(error)
            if matches!(error.kind(), ErrorKind::OutcomeUnknown | ErrorKind::Unavailable) =>
        {
            (StatusCode::SERVICE_UNAVAILABLE, Notice::InDoubt)
        }
        Err(error) => {
            let Problem { status, message } = error.into();
            (status, Notice::NotSaved(message))
        }
    };
    app.editor(&change, notice, status).await
}

enum Outcome {
    Saved,
    /// This newer entity is in the way.
    Conflict(Entity<Dynamic>),
}

async fn update(db: &Datastore, change: &Change) -> kinstore::Result<Outcome> {
    let (key, properties) = json::from_str(&change.json)?;
    if key != change.key {
        return Err(Error::new(ErrorKind::Invalid, "an entity's key cannot be changed"));
    }
    let key = Key::<Dynamic>::from(key);
    let version = change.over.unwrap_or(change.version);
    let conflict = match db.update(Entity::new(key.clone(), version, properties.clone())).await {
        Err(error) if error.kind() == ErrorKind::Conflict => error,
        outcome => return outcome.map(|_| Outcome::Saved),
    };
    let newer = db.get(&key).await?.ok_or(conflict)?;
    // After a double click or a lost reply, the newer one is this very edit.
    let as_json = |properties| serde_json::to_value(json::entity(&change.key, properties)).ok();
    let is_same = as_json(&newer) == as_json(&properties);
    Ok(if is_same { Outcome::Saved } else { Outcome::Conflict(newer) })
}

pub(super) async fn delete(
    State(app): State<App>,
    Form(Change { key, version, .. }): Form<Change>,
) -> Result<Redirect, Problem> {
    app.check_writable()?;
    match app.db.delete((&Key::<Dynamic>::from(key.clone()), version)).await {
        // After a double click it is gone already.
        Err(error) if error.kind() == ErrorKind::NotFound => {}
        outcome => outcome?,
    }
    Ok(Redirect::to(&link::kind(&key.namespace(), &key.kind())))
}
