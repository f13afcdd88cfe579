//! Entities as Cloud Datastore v1 JSON, the form of Google's REST API.
//!
//! ```json
//! {"key":{"path":[{"kind":"Greeting","id":"7"}]},"properties":{"author":{"stringValue":"ann"}}}
//! ```

mod read;
mod stream;
mod write;

pub use self::read::{from_str, value_from_str};
pub use self::stream::{Ending, read_each};
pub use self::write::{Json, entity, properties, value};
