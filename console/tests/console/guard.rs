use std::net::SocketAddr;

use axum::extract::ConnectInfo;
use axum::http::request::Builder;

use crate::Site;

const PAGES: [(&str, &str); 8] = [
    ("GET", ""),
    ("GET", "/style.css"),
    ("GET", "/entity"),
    ("GET", "/edit"),
    ("GET", "/query"),
    ("GET", "/indexes"),
    ("POST", "/edit"),
    ("POST", "/delete"),
];

fn with(mut request: Builder, name: &'static str, value: Option<&str>) -> Builder {
    let headers = request.headers_mut().unwrap();
    headers.remove(name);
    headers.extend(
        value.map(|value| (axum::http::HeaderName::from_static(name), value.parse().unwrap())),
    );
    request
}

#[tokio::test]
async fn every_page_refuses_a_request_that_fails_any_one_check() {
    let site = Site::new(true).await;
    let wrong_port = format!("kinstore-8081={}", site.token);
    let headers = [
        ("cookie", None),
        ("cookie", Some("kinstore-8080=")),
        ("cookie", Some("kinstore-8080=00000000000000000000000000000000")),
        ("cookie", Some(&wrong_port)),
        ("host", None),
        ("host", Some("example.test:8080")),
        ("host", Some("127.0.0.1.example.test:8080")),
        ("origin", Some("http://example.test")),
        ("origin", Some("http://127.0.0.1:9090")),
        ("origin", Some("null")),
        ("sec-fetch-site", Some("same-site")),
        ("x-forwarded-for", Some("192.0.2.1")),
    ];
    for (method, page) in PAGES {
        let request = || site.request(method, &format!("/_kinstore{page}"));
        assert_ne!(site.send(request(), String::new()).await.status, 403);
        let remote = request().extension(ConnectInfo(SocketAddr::from(([192, 0, 2, 1], 50_000))));
        let mut unknown = request();
        unknown.extensions_mut().unwrap().clear();
        let spoilt = headers.iter().map(|(name, value)| with(request(), name, *value));
        let sourceless = (method == "POST").then(|| with(request(), "origin", None));
        for request in spoilt.chain([remote, unknown]).chain(sourceless) {
            let shown = format!("{request:?}");
            assert_eq!(site.send(request, String::new()).await.status, 403, "{shown}");
        }
    }
}

#[tokio::test]
async fn a_foreign_host_is_refused_even_as_its_own_origin() {
    let site = Site::new(false).await;
    for (host, status) in [("example.test:8080", 403), ("LocalHost:8080", 200), ("[::1]:8080", 200)]
    {
        let request =
            with(with(site.request("GET", "/_kinstore"), "origin", None), "host", Some(host));
        assert_eq!(site.send(request, String::new()).await.status, status, "{host}");
    }
}

#[tokio::test]
async fn the_token_is_traded_for_a_cookie_and_leaves_the_address() {
    let site = Site::new(false).await;
    assert_ne!(site.token, Site::new(false).await.token);
    let open = |token: &str| {
        with(site.request("GET", &format!("/_kinstore?token={token}")), "cookie", None)
    };
    assert_eq!(site.send(open("guess"), String::new()).await.status, 403);
    let reply = site.send(open(&site.token), String::new()).await;
    let cookie =
        format!("kinstore-8080={}; Path=/_kinstore; HttpOnly; SameSite=Strict", site.token);
    assert_eq!((reply.status, &reply.headers["set-cookie"]), (303, &cookie.parse().unwrap()));
    assert_eq!(reply.headers["location"], "/_kinstore");
    let page = site.get("", &[]).await;
    assert!(
        page.headers["content-security-policy"].to_str().unwrap().starts_with("default-src 'none'")
    );
    assert!(!page.body.contains(&site.token));
}
