//! A shop's JSON API: a tagged catalogue, users, carts that expire, and a checkout.

mod catalogue;
mod checkout;
mod models;
mod problem;

use axum::Router;
use axum::routing::{get, post};
use kinstore::Datastore;

/// Every route.
pub fn router(db: Datastore) -> Router {
    Router::new()
        .route("/products", get(catalogue::list).post(catalogue::add))
        .route("/products/{key}", get(catalogue::show).put(catalogue::edit))
        .route("/users", post(checkout::sign_up))
        .route("/users/{name}/cart", get(checkout::show_cart).put(checkout::fill_cart))
        .route("/users/{name}/checkout", post(checkout::check_out))
        .with_state(db)
}
