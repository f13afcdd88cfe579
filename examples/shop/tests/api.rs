//! The API, on a store in memory with a clock that the tests set.

#![allow(clippy::unwrap_used, reason = "helpers of tests")]

use axum::body::{Body, to_bytes};
use axum::http::Request;
use kinstore::{Clock, Options, Timestamp};
use serde_json::{Value, json};
use tower::ServiceExt;

struct Shop {
    router: axum::Router,
    clock: Clock,
}

impl Shop {
    async fn open() -> Self {
        let clock = Clock::stopped_at(Timestamp::from_second(1).unwrap());
        let db = Options::new()
            .clock(clock.clone())
            .open("memory:", kinstore::manifest!())
            .await
            .unwrap();
        Self { router: shop::router(db), clock }
    }

    /// The status, the ETag and the JSON of the reply to `"METHOD /path [If-Match]"`.
    async fn ask(&self, line: &str, body: Value) -> (u16, String, Value) {
        let words: Vec<_> = line.split(' ').collect();
        let request = Request::builder()
            .method(words[0])
            .uri(words[1])
            .header("content-type", "application/json");
        let request =
            words[2..].iter().fold(request, |request, etag| request.header("if-match", *etag));
        let reply = self
            .router
            .clone()
            .oneshot(request.body(Body::from(body.to_string())).unwrap())
            .await
            .unwrap();
        let (head, body) = reply.into_parts();
        let etag = head.headers.get("etag").map_or("", |etag| etag.to_str().unwrap()).to_owned();
        (
            head.status.as_u16(),
            etag,
            serde_json::from_slice(&to_bytes(body, 1 << 20).await.unwrap()).unwrap_or_default(),
        )
    }

    async fn get(&self, path: &str) -> Value {
        self.ask(&format!("GET {path}"), Value::Null).await.2
    }

    async fn status(&self, line: &str, body: Value) -> u16 {
        self.ask(line, body).await.0
    }

    /// Returns the product's key.
    async fn stock(&self, price: u32, tags: &[&str]) -> String {
        let product = json!({ "name": "Tea", "price": price, "stock": 3, "tags": tags });
        self.ask("POST /products", product).await.2["key"].as_str().unwrap().to_owned()
    }
}

fn prices(page: &Value) -> Vec<u64> {
    page["items"]
        .as_array()
        .unwrap()
        .iter()
        .map(|item| item["model"]["price"].as_u64().unwrap())
        .collect()
}

#[tokio::test]
async fn the_catalogue_is_filtered_and_paged() {
    let shop = Shop::open().await;
    for (price, tags) in [(30, &["hot"][..]), (10, &["hot", "green"]), (20, &[]), (40, &["hot"])] {
        shop.stock(price, tags).await;
    }
    assert_eq!(prices(&shop.get("/products").await), [10, 20, 30, 40]);
    assert_eq!(prices(&shop.get("/products?tag=hot&max_price=30").await), [10, 30]);
    let next = shop.get("/products?tag=hot&size=2").await["next"].as_str().unwrap().to_owned();
    let last = shop.get(&format!("/products?tag=hot&after={next}")).await;
    assert_eq!((prices(&last), &last["next"]), (vec![40], &Value::Null));
    assert_eq!(shop.status(&format!("GET /products?after={next}"), Value::Null).await, 400);
}

#[tokio::test]
async fn an_edit_needs_the_current_etag() {
    let shop = Shop::open().await;
    let (path, edited) = (
        format!("/products/{}", shop.stock(1, &[]).await),
        json!({ "name": "Tea", "price": 2, "stock": 0 }),
    );
    let etag = shop.ask(&format!("GET {path}"), Value::Null).await.1;
    for (condition, status) in
        [(String::new(), 428), (format!(" {etag}"), 200), (format!(" {etag}"), 412)]
    {
        assert_eq!(shop.status(&format!("PUT {path}{condition}"), edited.clone()).await, status);
    }
    assert_eq!(shop.get(&path).await["model"]["price"], 2);
}

#[tokio::test]
async fn user_names_are_unique_and_a_users_key_is_no_products() {
    let shop = Shop::open().await;
    let (status, _, user) = shop.ask("POST /users", json!({ "name": "Ann" })).await;
    assert_eq!(status, 201);
    assert_eq!(shop.status("POST /users", json!({ "name": "ANN" })).await, 409);
    assert_eq!(shop.status("POST /users", json!({ "name": "" })).await, 400);
    assert_eq!(
        shop.status(&format!("GET /products/{}", user["key"].as_str().unwrap()), Value::Null).await,
        400
    );
}

#[tokio::test]
async fn a_checkout_is_all_or_nothing_and_a_cart_expires() {
    let shop = Shop::open().await;
    let (tea, cake) = (shop.stock(10, &[]).await, shop.stock(25, &[]).await);
    shop.ask("POST /users", json!({ "name": "Ann" })).await;
    let cart = |cakes: u8| json!([{ "product": tea, "quantity": 2 }, { "product": cake, "quantity": cakes }]);
    let check_out = async || shop.ask("POST /users/ann/checkout", Value::Null).await;

    shop.ask("PUT /users/ann/cart", cart(4)).await;
    assert_eq!(check_out().await.0, 409);
    shop.ask("PUT /users/ann/cart", cart(3)).await;
    assert_eq!(check_out().await.2["model"]["total"], 95);
    assert_eq!(check_out().await.0, 404);
    assert_eq!(shop.get(&format!("/products/{tea}")).await["model"]["stock"], 1);

    shop.ask("PUT /users/ann/cart", cart(0)).await;
    assert_eq!(shop.status("GET /users/ann/cart", Value::Null).await, 200);
    shop.clock.set(Timestamp::from_second(3_601).unwrap());
    assert_eq!(shop.status("GET /users/ann/cart", Value::Null).await, 404);
}
