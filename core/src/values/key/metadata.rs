//! The reserved kinds that a query may name.

/// A kind whose entities describe the store, as in Datastore.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Metadata {
    Namespace,
    Kind,
    /// Its keys are under those of [`Self::Kind`].
    Property,
}

impl Metadata {
    pub(crate) fn of_kind(kind: &str) -> Option<Self> {
        [Self::Namespace, Self::Kind, Self::Property]
            .into_iter()
            .find(|metadata| metadata.kind() == kind)
    }

    pub(crate) fn kind(self) -> &'static str {
        match self {
            Self::Namespace => "__namespace__",
            Self::Kind => "__kind__",
            Self::Property => "__property__",
        }
    }
}
