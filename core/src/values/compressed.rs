//! Reading the values that NDB has compressed with zlib.

use std::io::Read;

use flate2::bufread::ZlibDecoder;

use super::error::{Error, Result};
use crate::values::{
    Annotation, Dynamic, Encoded, Encoder, Literal, Record, RecordWriter, Type, Value, limits,
};

/// Decompresses the values of one entity. Together they may grow to the size of an entity, so a few
/// stored bytes cannot fill the memory.
pub(crate) struct Decompressor {
    bytes_left: usize,
}

impl Decompressor {
    pub(crate) fn new() -> Self {
        Self { bytes_left: limits::ENTITY_BYTES }
    }

    pub(crate) fn decompress(&mut self, compressed: &[u8]) -> Result<Vec<u8>> {
        let mut contents = Vec::new();
        // NDB leaves empty bytes as they are.
        if compressed.is_empty() {
            return Ok(contents);
        }
        let mut decoder = ZlibDecoder::new(compressed).take(self.bytes_left as u64 + 1);
        decoder.read_to_end(&mut contents).map_err(|cause| {
            Error::invalid("it is marked as compressed, but is not zlib data").with_source(cause)
        })?;
        self.bytes_left = self.bytes_left.checked_sub(contents.len()).ok_or_else(|| {
            Error::invalid(format!(
                "it decompresses to more than the {} bytes that an entity may have; read it as `Dynamic`",
                limits::ENTITY_BYTES
            ))
        })?;
        Ok(contents)
    }

    /// The elements of these values as one list, with each compressed one decompressed.
    pub(crate) fn elements_of(values: &[Encoded<'_>]) -> Result<Literal> {
        let mut decompressor = Self::new();
        let elements = values
            .iter()
            .flat_map(|value| value.elements().map(|element| (element, value.is_compressed())));
        Literal::new(|out| {
            out.list(elements, |(element, is_in_compressed_list), out| {
                decompressor.write(element?, is_in_compressed_list, out)
            })
        })
    }

    /// Copies a value, decompressing whatever is compressed. The contents are written as text if
    /// they are UTF-8, and otherwise as bytes.
    fn write(
        &mut self,
        value: Encoded<'_>,
        is_in_compressed_list: bool,
        out: Encoder<'_>,
    ) -> Result<()> {
        let is_compressed = value.is_compressed() || is_in_compressed_list;
        let without_meaning = Annotation { meaning: 0, ..value.annotation() };
        match value.ty() {
            Type::Bytes if is_compressed => {
                let contents = self.decompress(value.payload())?;
                let ty = if str::from_utf8(&contents).is_ok() { Type::String } else { Type::Bytes };
                out.annotated(without_meaning).raw(ty, &contents);
            }
            Type::List => {
                let annotation = if is_compressed { without_meaning } else { value.annotation() };
                out.annotated(annotation).list(value.elements(), |element, out| {
                    self.write(element?, is_compressed, out)
                })?;
            }
            Type::Entity => {
                out.annotated(value.annotation()).entity(|out| self.write_fields(value, out))?;
            }
            _ => out.copy(value),
        }
        Ok(())
    }

    fn write_fields(&mut self, entity: Encoded<'_>, out: &mut RecordWriter<'_>) -> Result<()> {
        for field in entity.entity()? {
            let field = field?;
            let name = field.name()?;
            let out = out.property(field.name, field.indexed);
            self.write(field.value, false, out).map_err(|error| error.in_property(name))?;
        }
        Ok(())
    }
}

impl Encoded<'_> {
    /// Whether it is compressed, or is a list with a compressed element.
    #[inline]
    pub(crate) fn holds_compressed(self) -> bool {
        self.is_compressed()
            || (self.ty() == Type::List && self.elements().flatten().any(Encoded::is_compressed))
    }
}

impl Dynamic {
    /// The same properties, with each value that NDB has compressed replaced by its contents: text
    /// if they are UTF-8, and otherwise bytes. It fails if they are larger than an entity may be.
    pub fn decompressed(self) -> Result<Self> {
        if !self.has_meanings() {
            return Ok(self);
        }
        let mut stored = Vec::new();
        self.encode(&mut RecordWriter::new(&mut stored))?;
        let mut contents = Vec::new();
        let entity = Encoded::new(Type::Entity, &stored);
        Decompressor::new().write_fields(entity, &mut RecordWriter::new(&mut contents))?;
        let mut decompressed = Self::decode(Record(&contents))?;
        decompressed.set_nested_key(self.nested_key().cloned());
        Ok(decompressed)
    }

    /// Whether any value at any depth has a meaning.
    fn has_meanings(&self) -> bool {
        let nests_meanings =
            |value: &Value| matches!(value, Value::Entity(inner) if inner.has_meanings());
        self.properties().any(|(_, property)| {
            let items = if let Value::List(items) = &property.value { &items[..] } else { &[] };
            property.annotation().meaning != 0
                || nests_meanings(&property.value)
                || items.iter().any(nests_meanings)
                || (0..items.len()).any(|at| property.element_annotation(at).meaning != 0)
        })
    }
}
