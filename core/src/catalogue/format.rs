//! The catalogue as bytes, and how releases of kinstore that share a store keep out of each other's
//! way.
//!
//! A release may add two sorts of thing to the catalogue:
//!
//! - A *member* that an older release need not understand. The older release keeps it as
//!   [`Unknown`].
//! - A rule that every writer must obey. The catalogue then *requires* a [`Feature`], and a release
//!   that does not know the feature refuses the catalogue whenever it reads it.
//!
//! Release 0.1 knows nothing of features. So a catalogue that requires any is wrapped in a form
//! that 0.1 cannot parse, which is format 2. One that requires none stays in format 1.
//!
//! A running process reads the catalogue again when it meets a later generation of a kind. So a new
//! rule advances each kind that it concerns, and is relied on only after a pass over those kinds.

use std::collections::BTreeSet;

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use super::contents::Catalogue;
use super::kind::Kind;
use crate::values::{Error, ErrorKind, Result};

/// The members of a JSON object that this release does not know. They are written back as they
/// were.
pub(crate) type Unknown = serde_json::Map<String, serde_json::Value>;

/// A rule that release 0.1 would not obey. A catalogue lists these in `requires`, unlike a
/// [`UsedFeature`], which follows from its kinds.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Feature {
    /// A property has been narrowed to fewer of its type's values.
    Domains,
    /// Some models may no longer write their kind, since a rewrite has replaced them.
    ReplacedModels,
    /// A kind has stopped expiring, so nothing may sweep it by an earlier model.
    EndedExpiry,
    /// Kinds, and the indexes of dynamic properties, can leave the catalogue.
    Pruning,
}

impl Feature {
    const ALL: [Self; 4] = [Self::Domains, Self::ReplacedModels, Self::EndedExpiry, Self::Pruning];

    fn name(self) -> &'static str {
        match self {
            Self::Domains => "domains",
            Self::ReplacedModels => "replaced-models",
            Self::EndedExpiry => "ended-expiry",
            Self::Pruning => "pruning",
        }
    }
}

/// A feature that a catalogue requires for just as long as some kind uses it.
struct UsedFeature {
    name: &'static str,
    is_used_by: fn(&Kind) -> bool,
}

const USED_FEATURES: [UsedFeature; 6] = [
    UsedFeature { name: "datastore-forms", is_used_by: |kind| kind.has_datastore_forms },
    UsedFeature { name: "subscriptions", is_used_by: |kind| !kind.subscriptions.is_empty() },
    UsedFeature { name: "migrations", is_used_by: |kind| !kind.migrations.is_empty() },
    UsedFeature { name: "references", is_used_by: |kind| !kind.references.is_empty() },
    UsedFeature { name: "aggregates", is_used_by: |kind| !kind.aggregates.is_empty() },
    UsedFeature {
        name: "search",
        is_used_by: |kind| kind.indexes.iter().any(|index| index.searched_property().is_some()),
    },
];

/// What is read first, since the rest may make no sense without the features.
#[derive(Deserialize)]
struct Header {
    #[serde(default)]
    requires: BTreeSet<String>,
}

#[derive(Serialize, Deserialize)]
struct Format2<R, C> {
    requires: R,
    catalogue: C,
}

impl Catalogue {
    /// The latest format that this release reads.
    pub const LATEST_FORMAT: u32 = 2;

    /// The error for a store whose format is later than [`LATEST_FORMAT`](Self::LATEST_FORMAT).
    pub fn later_format(format: u32) -> Error {
        let latest = Self::LATEST_FORMAT;
        let message = format!(
            "it has format {format}, and this kinstore reads only up to format {latest}; upgrade kinstore"
        );
        Error::new(ErrorKind::Incompatible, message)
    }

    /// The format of a store that has this catalogue.
    pub fn format(&self) -> u32 {
        if self.features().is_empty() { 1 } else { 2 }
    }

    /// The names of all the features that the catalogue requires.
    fn features(&self) -> BTreeSet<&str> {
        let used =
            USED_FEATURES.iter().filter(|feature| self.kinds.values().any(feature.is_used_by));
        let listed = self.requires.iter().map(String::as_str);
        listed.chain(used.map(|feature| feature.name)).collect()
    }

    /// The stored form, which is JSON.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let requires = self.features();
        let bytes = if requires.is_empty() {
            serde_json::to_vec(self)
        } else {
            serde_json::to_vec(&Format2 { requires, catalogue: self })
        };
        bytes.map_err(damaged)
    }

    /// Reads what [`to_bytes`](Self::to_bytes) gave. It fails with
    /// [`Incompatible`](ErrorKind::Incompatible) if the store has a rule that this release does not
    /// know.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let Header { mut requires } = serde_json::from_slice(bytes).map_err(damaged)?;
        if requires.is_empty() {
            return serde_json::from_slice(bytes).map_err(damaged);
        }
        // The used features are worked out from the kinds again whenever the catalogue is stored.
        requires.retain(|name| USED_FEATURES.iter().all(|feature| feature.name != name));
        let is_known = |name: &str| Feature::ALL.iter().any(|feature| feature.name() == name);
        if let Some(name) = requires.iter().find(|name| !is_known(name)) {
            let message = format!(
                "the store uses the feature {name:?}, which this kinstore lacks; upgrade kinstore"
            );
            return Err(Error::new(ErrorKind::Incompatible, message));
        }
        let wrapped: Format2<IgnoredAny, Self> = serde_json::from_slice(bytes).map_err(damaged)?;
        Ok(Self { requires, ..wrapped.catalogue })
    }

    pub(crate) fn require(&mut self, feature: Feature) {
        self.requires.insert(feature.name().to_owned());
        self.proposed_features.remove(feature.name());
    }

    /// Shuts release 0.1 out, for a kind with entities that it would misread.
    pub(crate) fn allow_datastore_forms(&mut self, kind: &str) {
        if !self.add_kind(kind).has_datastore_forms {
            self.advance(kind).has_datastore_forms = true;
        }
    }

    /// Requires a feature on behalf of a program that is opening the store. If the open fails,
    /// [`withdraw_features`](Self::withdraw_features) takes the requirement back.
    pub(crate) fn propose_feature(&mut self, feature: Feature) {
        if self.requires.insert(feature.name().to_owned()) {
            self.proposed_features.insert(feature.name().to_owned());
        }
    }

    /// Drops the proposed features, which lets earlier releases in again. It does nothing while an
    /// open that needs them may yet succeed.
    pub(crate) fn withdraw_features(&mut self) {
        if !self.kinds.values().any(Kind::may_need_proposed_features) {
            for name in std::mem::take(&mut self.proposed_features) {
                self.requires.remove(&name);
            }
        }
    }
}

fn damaged(cause: serde_json::Error) -> Error {
    Error::corrupt("the catalogue").with_source(cause)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn read(json: &Value) -> Result<Catalogue> {
        Catalogue::from_bytes(json.to_string().as_bytes())
    }

    fn written(catalogue: &Catalogue) -> Value {
        serde_json::from_slice(&catalogue.to_bytes().unwrap()).unwrap()
    }

    #[test]
    fn unknown_members_are_written_back() {
        let later = json!({
            "epoch": 3, "last_id": 3, "later": 1,
            "kinds": {"A": {
                "id": 1, "generation": 3, "narrowed": 0, "later": [2],
                "properties": {"a": {"type": "integer", "form": "required", "indexed": true, "later": 3}},
                "indexes": [{"id": 2, "class": "built_in", "columns": [], "state": "ready", "later": {"x": 4}}],
                "uniques": [{"id": 3, "within_parent": false, "properties": [], "state": "ready", "later": 5}],
            }},
        });
        assert_eq!(written(&read(&later).unwrap()), later);
    }

    #[test]
    fn an_unknown_feature_is_refused_by_name_before_the_rest_is_read() {
        let error = read(&json!({"requires": ["domains", "later"], "catalogue": 7})).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Incompatible);
        assert!(error.to_string().contains("\"later\""), "{error}");
    }

    #[test]
    fn a_catalogue_that_requires_a_feature_lacks_what_format_1_needs() {
        let mut catalogue = Catalogue::default();
        assert_eq!((catalogue.format(), written(&catalogue).get("epoch")), (1, Some(&json!(0))));
        for feature in Feature::ALL {
            catalogue.require(feature);
            assert_eq!((catalogue.format(), written(&catalogue).get("epoch")), (2, None));
            assert_eq!(read(&written(&catalogue)).unwrap(), catalogue);
        }
    }
}
