//! Users, their carts, and turning a cart into an order.

use std::time::Duration;

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use kinstore::prelude::*;

use crate::models::{Cart, Line, Order, User};
use crate::problem::{Problem, Result, found};

const CART_LIFE: Duration = Duration::from_secs(60 * 60);

pub(crate) async fn sign_up(
    State(db): State<Datastore>,
    Json(user): Json<User>,
) -> Result<(StatusCode, Json<Entity<User>>)> {
    Ok((StatusCode::CREATED, Json(db.insert(user).await?)))
}

/// The user's key, and their cart's.
async fn keys(db: &Datastore, name: &str) -> Result<(Key<User>, Key<Cart>)> {
    let user = found("user", User::get_by_login(db, name.to_lowercase()).await?)?;
    Ok((user.key().clone(), user.key().child("cart")))
}

pub(crate) async fn show_cart(
    State(db): State<Datastore>,
    Path(name): Path<String>,
) -> Result<Json<Entity<Cart>>> {
    let (_, cart) = keys(&db, &name).await?;
    Ok(Json(found("cart", db.get(&cart).await?)?))
}

pub(crate) async fn fill_cart(
    State(db): State<Datastore>,
    Path(name): Path<String>,
    Json(lines): Json<Vec<Line>>,
) -> Result<Json<Entity<Cart>>> {
    let (_, cart) = keys(&db, &name).await?;
    Ok(Json(db.put(&cart, Cart { lines, until: db.now() + CART_LIFE }).await?))
}

/// Takes the stock, places the order and empties the cart, or does none of that.
pub(crate) async fn check_out(
    State(db): State<Datastore>,
    Path(name): Path<String>,
) -> Result<Json<Entity<Order>>> {
    let (user, cart) = keys(&db, &name).await?;
    let order = db.transaction(async |tx| {
        let (lines, mut total) = (found("cart", tx.get(&cart).await?)?.into_inner().lines, 0);
        for line in &lines {
            let mut product = found("product", tx.get(&line.product).await?)?;
            let Some(left) = product.stock.checked_sub(line.quantity.into()) else {
                return Err(Problem(
                    StatusCode::CONFLICT,
                    format!("there is too little of {}", product.name),
                ));
            };
            product.stock = left;
            total += u64::from(product.price) * u64::from(line.quantity);
            tx.update(product).await?;
        }
        tx.delete(&cart).await?;
        Ok(tx.insert_under(&user, Order { lines, total, placed: Timestamp::default() }).await?)
    });
    order.await.map(Json)
}
