//! Reads the entities out of JSON of any layout, one at a time.
//!
//! The input is any number of *documents*. A document is an entity, a result that holds one, a
//! reply to `runQuery` or `lookup`, or an array of documents. One visitor reads them all, by their
//! members.

use std::fmt;
use std::io::Read;
use std::ops::ControlFlow;

use serde::de::{self, DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::read::{KeyJson, NO_KEY, PropertiesJson, located};
use crate::values::{AnyKey, Dynamic, Error, Result};

/// How [`read_each`] ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Ending {
    /// It read all of the input.
    Complete,
    /// It read all of the input, whose last reply says that Datastore has more to give.
    MoreInDatastore,
    /// The caller stopped it.
    Stopped,
}

/// Hands `each` the entities of JSON lines, of an array, or of replies to `runQuery` or `lookup`,
/// pretty-printed or not. It holds one entity at a time. An error names the line and the column.
///
/// It reads a byte at a time, so give it a buffered reader.
pub fn read_each(
    input: impl Read,
    mut each: impl FnMut(AnyKey, Dynamic) -> ControlFlow<()>,
) -> Result<Ending> {
    let mut parser = serde_json::Deserializer::from_reader(input);
    let mut state = State { each: &mut each, ending: Ending::Complete };
    // `end` skips white space, and fails if anything else follows: here, the next document.
    while let Err(more) = parser.end() {
        let outcome =
            if more.is_io() { Err(more) } else { Document(&mut state).deserialize(&mut parser) };
        match outcome {
            Ok(()) => {}
            Err(_) if state.ending == Ending::Stopped => break,
            Err(error) if error.is_io() => return Err(Error::bad_input(error.to_string())),
            Err(error) if error.is_eof() => {
                return Err(located(&error, true).within("the JSON is cut short"));
            }
            Err(error) if error.to_string().starts_with("invalid unicode") => {
                return Err(located(&error, true).within("it is not UTF-8 text"));
            }
            Err(error) => return Err(located(&error, true)),
        }
    }
    Ok(state.ending)
}

struct State<'a> {
    each: &'a mut dyn FnMut(AnyKey, Dynamic) -> ControlFlow<()>,
    ending: Ending,
}

impl State<'_> {
    fn note_more(&mut self, has_more: bool) {
        self.ending = if has_more { Ending::MoreInDatastore } else { Ending::Complete };
    }
}

/// What a member of a document is for. Google's JSON allows each name in two spellings.
enum Member {
    Key,
    Properties,
    /// It holds a document.
    Inner,
    ResultType,
    MoreResults,
    Deferred,
    /// It holds no entity that exists.
    Other,
}

impl<'de> Deserialize<'de> for Member {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let name = String::deserialize(deserializer)?;
        Ok(match name.as_str() {
            "key" => Self::Key,
            "properties" => Self::Properties,
            "entity" | "batch" | "entityResults" | "entity_results" | "found" => Self::Inner,
            "entityResultType" | "entity_result_type" => Self::ResultType,
            "moreResults" | "more_results" => Self::MoreResults,
            "deferred" => Self::Deferred,
            "cursor" | "version" | "missing" | "query" | "transaction" | "createTime"
            | "create_time" | "updateTime" | "update_time" | "readTime" | "read_time"
            | "endCursor" | "end_cursor" | "skippedCursor" | "skipped_cursor"
            | "skippedResults" | "skipped_results" | "snapshotVersion" | "snapshot_version"
            | "explainMetrics" | "explain_metrics" => Self::Other,
            _ => {
                return Err(de::Error::custom(format_args!(
                    "{name:?} is no member of Cloud Datastore's JSON, in which an entity has `key` and \
                     `properties`, and a reply has `batch` or `found`"
                )));
            }
        })
    }
}

struct Document<'s, 'a>(&'s mut State<'a>);

impl<'de> DeserializeSeed<'de> for Document<'_, '_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Document<'_, '_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an entity, an array of entities, or a reply to `runQuery` or `lookup`")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut array: A) -> Result<(), A::Error> {
        while array.next_element_seed(Document(self.0))?.is_some() {}
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        let mut key: Option<KeyJson> = None;
        let mut properties: Option<PropertiesJson> = None;
        let mut is_wrapper = false;
        while let Some(member) = map.next_key()? {
            is_wrapper |= !matches!(member, Member::Key | Member::Properties);
            match member {
                Member::Key if key.is_some() => return Err(de::Error::duplicate_field("key")),
                Member::Key => key = Some(map.next_value()?),
                Member::Properties if properties.is_some() => {
                    return Err(de::Error::duplicate_field("properties"));
                }
                Member::Properties => properties = Some(map.next_value()?),
                Member::Inner => map.next_value_seed(Document(self.0))?,
                Member::ResultType => check_result_type(&map.next_value()?)?,
                Member::MoreResults => {
                    let more: serde_json::Value = map.next_value()?;
                    // An enum comes as its name or as its number.
                    self.0.note_more(more == "NOT_FINISHED" || more == 1);
                }
                Member::Deferred => {
                    let deferred: Vec<IgnoredAny> = map.next_value()?;
                    self.0.note_more(!deferred.is_empty());
                }
                Member::Other => {
                    map.next_value::<IgnoredAny>()?;
                }
            }
        }
        if is_wrapper && key.is_none() && properties.is_none() {
            return Ok(());
        }
        if is_wrapper {
            return Err(de::Error::custom("an entity has no members but `key` and `properties`"));
        }
        let KeyJson(key) = key.ok_or_else(|| de::Error::custom(NO_KEY))?;
        let PropertiesJson(properties) = properties.unwrap_or_default();
        if (self.0.each)(key, properties).is_break() {
            // Only an error stops the parser. `read_each` drops this one.
            self.0.ending = Ending::Stopped;
            return Err(de::Error::custom("stopped"));
        }
        Ok(())
    }
}

/// Refuses a reply of projections or keys: importing those would overwrite whole entities.
fn check_result_type<E: de::Error>(result_type: &serde_json::Value) -> Result<(), E> {
    if result_type == "FULL" || result_type == 1 {
        return Ok(());
    }
    Err(E::custom(format_args!(
        "the reply's `entityResultType` is {result_type}, so it has only parts of entities; query for whole ones"
    )))
}
