//! Products: optional filters, paging, and edits that are guarded by ETags.

use axum::Json;
use axum::extract::{self, Path, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::IntoResponse;
use kinstore::prelude::*;
use serde::Deserialize;

use crate::models::Product;
use crate::problem::{Problem, Result, found};

#[derive(Deserialize)]
pub(crate) struct Search {
    tag: Option<String>,
    max_price: Option<u32>,
    size: Option<usize>,
    after: Option<Cursor>,
}

pub(crate) async fn list(
    State(db): State<Datastore>,
    extract::Query(search): extract::Query<Search>,
) -> Result<Json<Page<Entity<Product>>>> {
    let mut query = Product::query().order(Product::PRICE.asc());
    if let Some(tag) = &search.tag {
        query = query.filter(Product::TAGS.contains(tag));
    }
    if let Some(price) = search.max_price {
        query = query.filter(Product::PRICE.le(price));
    }
    Ok(Json(query.page(&db, search.size.unwrap_or(20).min(100), search.after.as_ref()).await?))
}

pub(crate) async fn add(
    State(db): State<Datastore>,
    Json(product): Json<Product>,
) -> Result<impl IntoResponse> {
    Ok((StatusCode::CREATED, tagged(db.insert(product).await?)))
}

pub(crate) async fn show(
    State(db): State<Datastore>,
    Path(key): Path<Key<Product>>,
) -> Result<impl IntoResponse> {
    Ok(tagged(found("product", db.get(&key).await?)?))
}

pub(crate) async fn edit(
    State(db): State<Datastore>,
    Path(key): Path<Key<Product>>,
    headers: HeaderMap,
    Json(product): Json<Product>,
) -> Result<impl IntoResponse> {
    let etag = headers.get(header::IF_MATCH).and_then(|etag| etag.to_str().ok());
    let etag =
        etag.ok_or_else(|| Problem(StatusCode::PRECONDITION_REQUIRED, "send If-Match".to_owned()))?;
    Ok(tagged(db.update(Entity::new(key, etag.parse()?, product)).await?))
}

fn tagged(product: Entity<Product>) -> impl IntoResponse {
    ([(header::ETAG, product.version().etag())], Json(product))
}
