//! An entity as it is stored.

use std::sync::Arc;

use super::error::{Error, Result};
use super::value::Value;
use super::version::Version;
use crate::values::{AnyKey, Record, RecordWriter, limits};

const VERSION_BYTES: usize = size_of::<u64>();

/// An entity's version, and then its properties. The bytes are shared, or else borrowed, so
/// cloning it is cheap.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Stored<B = Arc<[u8]>>(B);

impl<'a> Stored<&'a [u8]> {
    /// Takes back what [`as_bytes`](Self::as_bytes) gave.
    #[inline]
    pub fn from_bytes(bytes: &'a [u8]) -> Result<Self> {
        Self::nonempty(bytes).ok_or_else(|| Error::corrupt("the stored entity"))
    }

    /// `None` if the bytes are too few to hold a version, as when they are empty.
    #[inline]
    pub(crate) fn nonempty(bytes: &'a [u8]) -> Option<Self> {
        (bytes.len() >= VERSION_BYTES).then_some(Self(bytes))
    }

    /// A copy that borrows nothing.
    #[inline]
    pub fn to_shared(self) -> Stored {
        Stored(self.0.into())
    }

    #[inline]
    pub(crate) fn into_record(self) -> Record<'a> {
        Record(&self.0[VERSION_BYTES..])
    }
}

impl<B: AsRef<[u8]>> Stored<B> {
    /// The bytes to store.
    #[inline]
    pub fn as_bytes(&self) -> &[u8] {
        self.0.as_ref()
    }

    /// The same entity, borrowed.
    #[inline]
    pub fn borrowed(&self) -> Stored<&[u8]> {
        Stored(self.as_bytes())
    }

    #[inline]
    pub(crate) fn version(&self) -> Version {
        Version(self.as_bytes().first_chunk().copied().map_or(0, u64::from_le_bytes))
    }

    #[inline]
    pub(crate) fn record(&self) -> Record<'_> {
        self.borrowed().into_record()
    }
}

impl Stored {
    /// One of the store's own entities, with these properties, none of them indexed.
    pub(crate) fn internal(
        key: &AnyKey,
        version: Version,
        properties: &[(&str, Value)],
    ) -> Result<Self> {
        Self::encode(key, version, |out| {
            for (name, value) in properties {
                out.property(name.as_bytes(), false).copy(value.to_literal()?.get());
            }
            Ok(())
        })
    }

    /// Encodes an entity, and refuses one that is too large.
    pub(crate) fn encode(
        key: &AnyKey,
        version: Version,
        write: impl FnOnce(&mut RecordWriter<'_>) -> Result<()>,
    ) -> Result<Self> {
        let mut bytes = Vec::with_capacity(512);
        bytes.extend_from_slice(&version.0.to_le_bytes());
        write(&mut RecordWriter::new(&mut bytes))?;
        let size = bytes.len() + key.as_bytes().len();
        let limit = limits::ENTITY_BYTES;
        if size <= limit {
            return Ok(Self(bytes.into()));
        }
        let largest =
            Stored(&*bytes).into_record().flatten().max_by_key(|field| field.value.payload().len());
        Err(Error::bad_input(format!(
            "an entity has at most {limit} bytes, not {size}; its largest property is `{}`: move \
             some of that into child entities or a file store",
            largest.map_or(Ok(""), |field| field.name())?
        )))
    }
}

/// Shows no property, so that it is safe to log.
impl<B: AsRef<[u8]>> std::fmt::Debug for Stored<B> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Stored({}, {} bytes)", self.version(), self.as_bytes().len())
    }
}
