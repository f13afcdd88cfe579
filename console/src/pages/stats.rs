//! The size of each kind and index, and which indexes this process has used.

use askama::Template;
use axum::extract::{Query, State};
use axum::response::Html;
use indicatif::DecimalBytes;
use kinstore::KindStats;

use super::{App, InNamespace, Place, Problem};

#[derive(Template)]
#[template(path = "stats.html")]
struct View {
    kinds: Vec<KindStats>,
}

fn size(bytes: &u64) -> DecimalBytes {
    DecimalBytes(*bytes)
}

pub(super) async fn show(
    State(app): State<App>,
    Query(InNamespace { namespace }): Query<InNamespace>,
) -> Result<Html<String>, Problem> {
    let place = Place { title: "Sizes", namespace: &namespace, path: "/stats", ..Place::default() };
    app.render(place, View { kinds: app.db.stats().await? }).await
}
