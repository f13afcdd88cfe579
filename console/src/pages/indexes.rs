//! The store's indexes, with their states.

use askama::Template;
use axum::extract::{Query, State};
use axum::response::Html;
use kinstore::{IndexState, IndexStatus};

use super::{App, InNamespace, Place, Problem};

#[derive(Template)]
#[template(path = "indexes.html")]
struct View {
    indexes: Vec<IndexStatus>,
}

pub(super) async fn show(
    State(app): State<App>,
    Query(InNamespace { namespace }): Query<InNamespace>,
) -> Result<Html<String>, Problem> {
    let mut indexes = app.db.indexes().await?;
    indexes.sort_by_key(|index| (index.state == IndexState::Ready, index.built_in));
    let is_live = indexes.iter().any(|index| index.state != IndexState::Ready);
    let place = Place {
        title: "Indexes",
        namespace: &namespace,
        path: "/indexes",
        is_live,
        ..Place::default()
    };
    app.render(place, View { indexes }).await
}
