use serde_json::{Value, json};

use crate::server::{PASSWORD, Server, Visitor};

pub(crate) async fn an_account_is_made_and_changed(server: &Server) {
    let ann = server.register("ann").await;
    let user = |name: &str, bio: Value| json!({ "user": { "username": name, "email": "ann@example.com", "bio": bio, "image": null, "token": ann.token } });
    assert_eq!(ann.ask("GET /user").await, user("ann", Value::Null));
    let change = async |fields: Value| ann.send("PUT /user", json!({ "user": fields })).await;
    assert_eq!(change(json!({ "bio": "Bakes" })).await, user("ann", "Bakes".into()));
    assert_eq!(change(json!({ "username": "anne" })).await, user("anne", "Bakes".into()));
    assert_eq!(change(json!({ "bio": "" })).await, user("anne", Value::Null));
    for fields in [json!({ "email": null }), json!({})] {
        assert_eq!(ann.attempt("PUT /user", json!({ "user": fields })).await.0, 422);
    }
    assert_eq!(server.log_in("ANN").await.ask("GET /user").await["user"]["username"], "anne");
    ann.assert_refused("GET /profiles/ann", Value::Null, 404, ["profile", "not found"]).await;

    change(json!({ "password": "battery staple" })).await;
    for (password, status) in [(PASSWORD, 401), ("battery staple", 200)] {
        let body = json!({ "user": { "email": "ann@example.com", "password": password } });
        assert_eq!(server.guest().attempt("POST /users/login", body).await.0, status);
    }
}

pub(crate) async fn bad_credentials_are_refused(server: &Server) {
    let ann = server.register("ann").await;
    let guest = server.guest();
    let cases = [
        ("username", "ann", 409, "has already been taken"),
        ("email", "Ann@Example.com", 409, "has already been taken"),
        ("username", " ", 422, "can't be blank"),
        ("username", "a/b", 422, "is invalid"),
        ("email", "bo@", 422, "is invalid"),
        ("email", &"b".repeat(2_000), 422, "is too long (maximum is 254 characters)"),
        ("password", "short", 422, "is too short (minimum is 8 characters)"),
    ];
    for (field, value, status, message) in cases {
        let mut user = json!({ "username": "bo", "email": "bo@example.com", "password": PASSWORD });
        user[field] = value.into();
        guest
            .assert_refused("POST /users", json!({ "user": user }), status, [field, message])
            .await;
    }
    let stranger = json!({ "user": { "email": "bo@example.com", "password": PASSWORD } });
    guest.assert_refused("POST /users/login", stranger, 401, ["credentials", "invalid"]).await;
    guest.assert_refused("GET /user", Value::Null, 401, ["token", "is missing"]).await;
    guest.assert_refused("GET /nowhere", Value::Null, 404, ["request", "Not Found"]).await;

    let (unsigned, _) = ann.token.as_ref().unwrap().rsplit_once('.').unwrap();
    let forger = Visitor { server, token: Some(format!("{unsigned}.")) };
    forger.assert_refused("GET /user", Value::Null, 401, ["token", "is invalid"]).await;
}
