//! Errors in the service's form.

use bytes::Bytes;
use hyper::{
    StatusCode,
    header::{CONTENT_TYPE, HeaderValue},
};

pub(crate) type Response = hyper::Response<Bytes>;

/// The service's reason for not carrying out a request.
#[derive(Debug)]
pub(crate) struct Refusal {
    pub(crate) status: u16,
    pub(crate) code: &'static str,
    pub(crate) message: String,
    /// The operation at fault, in a batch.
    pub(crate) index: Option<usize>,
}

impl Refusal {
    pub(crate) fn new(status: u16, code: &'static str, message: impl Into<String>) -> Self {
        Self { status, code, message: message.into(), index: None }
    }

    pub(crate) fn response(&self) -> Response {
        if self.index.is_some() {
            return self.inside_batch();
        }
        response(self.status, "application/json;odata=minimalmetadata", self.json())
    }

    pub(crate) fn inside_batch(&self) -> Response {
        let body = format!(
            "--batchresponse_0\r\n\
             Content-Type: multipart/mixed; boundary=changesetresponse_0\r\n\r\n\
             --changesetresponse_0\r\n\
             Content-Type: application/http\r\nContent-Transfer-Encoding: binary\r\n\r\n\
             HTTP/1.1 {} {}\r\nContent-Type: application/json;odata=minimalmetadata\r\n\r\n{}\r\n\
             --changesetresponse_0--\r\n--batchresponse_0--\r\n",
            self.status,
            self.code,
            self.json(),
        );
        response(202, "multipart/mixed; boundary=batchresponse_0", body)
    }

    fn json(&self) -> String {
        let index = self.index.map(|index| format!("{index}:")).unwrap_or_default();
        let message = serde_json::json!({ "lang": "en-US", "value": index + &self.message });
        serde_json::json!({ "odata.error": { "code": self.code, "message": message } }).to_string()
    }
}

pub(crate) fn response(status: u16, content_type: &'static str, body: String) -> Response {
    let mut response = Response::new(body.into());
    *response.status_mut() = StatusCode::from_u16(status).unwrap_or(StatusCode::BAD_GATEWAY);
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

/// Sets a header, or removes it for `None` and for text that no header can hold.
pub(crate) fn set_header(response: &mut Response, name: &'static str, value: Option<String>) {
    match value.and_then(|value| HeaderValue::try_from(value).ok()) {
        Some(value) => response.headers_mut().insert(name, value),
        None => response.headers_mut().remove(name),
    };
}
