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
use axum::response::{Html, IntoResponse, Redirect, Response};
use kinstore::{AnyKey, Dynamic, Entity, Error, ErrorKind, Key, Version, json};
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
}

impl App {
    async fn editor(&self, change: &Change, notice: Notice) -> Result<Html<String>, Problem> {
        let Change { key, .. } = change;
        let (kind, namespace, title) =
            (key.kind(), key.namespace(), Cell::key(key, key.path().count() - 1).text);
        let place = Place { title: &title, namespace: &namespace, kind: &kind, ..Place::default() };
        self.render(place, View { change, title: &title, notice }).await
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
        let change = Change { key, version, json: String::new() };
        return Ok(app.editor(&change, Notice::Outdated).await?.into_response());
    };
    let json = serde_json::to_string_pretty(&json::entity(&key, &entity));
    let json = json.map_err(|error| Problem::of(StatusCode::INTERNAL_SERVER_ERROR, &error))?;
    let change = Change { key, version, json };
    Ok(app.editor(&change, Notice::None).await?.into_response())
}

/// A refused edit comes back as it was typed.
pub(super) async fn save(
    State(app): State<App>,
    Form(change): Form<Change>,
) -> Result<Response, Problem> {
    app.check_writable()?;
    let update = async {
        let (key, properties) = json::from_str(&change.json)?;
        if key != change.key {
            return Err(Error::new(ErrorKind::Invalid, "an entity's key cannot be changed"));
        }
        app.db.update(Entity::new(key.into(), change.version, properties)).await
    };
    match update.await.map_err(Problem::from) {
        Ok(_) => Ok(Redirect::to(&link::entity(&change.key)).into_response()),
        Err(Problem { status, message }) => {
            Ok((status, app.editor(&change, Notice::NotSaved(message)).await?).into_response())
        }
    }
}

pub(super) async fn delete(
    State(app): State<App>,
    Form(Change { key, version, .. }): Form<Change>,
) -> Result<Redirect, Problem> {
    app.check_writable()?;
    app.db.delete((&Key::<Dynamic>::from(key.clone()), version)).await?;
    Ok(Redirect::to(&link::kind(&key.namespace(), &key.kind())))
}
