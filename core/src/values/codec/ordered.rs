//! Values as bytes that sort the way Datastore sorts the values.
//!
//! An index entry is several values end to end, so no encoding may be a prefix of another: then
//! entries compare column by column, and inverting a column's bits reverses its order.
//!
//! | Value | Bytes |
//! |---|---|
//! | null | `10` |
//! | integer, timestamp | `20`, 8 bytes big-endian with the sign flipped, then `00` or `01` |
//! | false, true | `30 00`, `30 01` |
//! | string, bytes | `40`, the escaped bytes, `00`, then `00` or `01` |
//! | float | `50`, 8 bytes: all flipped if negative, else the sign alone; NaN is all zero |
//! | geo point | `60`, latitude and longitude as floats |
//! | key | `70`, the [key's bytes](crate::values::key), `00` |
//!
//! Datastore sorts timestamps among integers and bytes among strings. The last byte tells each
//! pair apart, so that a projection gives back the type that was stored. Escaping turns `00` into
//! `01 01` and `01` into `01 02`, which leaves `00` free to end the text. `-0.0` is written as
//! `0.0`, since the two are equal.

use super::Buffer;
use super::record::{Encoded, Type, zigzag};
use crate::values::AnyKey;
use crate::values::error::{Error, Result};
use crate::values::index_definition::Direction;

const NULL: u8 = 0x10;
const NUMBER: u8 = 0x20;
const BOOL: u8 = 0x30;
const TEXT: u8 = 0x40;
const FLOAT: u8 = 0x50;
const POINT: u8 = 0x60;
const KEY: u8 = 0x70;
const SIGN: u64 = 1 << 63;

/// Datastore's name for the representation of a value, given its first byte in an ascending column.
#[cfg(feature = "store")]
pub(crate) fn representation(first_byte: u8) -> Option<&'static str> {
    match first_byte {
        NULL => Some("NULL"),
        NUMBER => Some("INT64"),
        BOOL => Some("BOOLEAN"),
        TEXT => Some("STRING"),
        FLOAT => Some("DOUBLE"),
        POINT => Some("POINT"),
        KEY => Some("REFERENCE"),
        _ => None,
    }
}

/// Whether an ascending value is null.
pub(crate) fn is_null(bytes: &[u8]) -> bool {
    bytes == [NULL]
}

/// Encodes a single value. Lists and nested entities have no order.
pub(crate) fn encode(value: Encoded<'_>, direction: Direction) -> Result<Buffer> {
    let mut out = Buffer::new();
    match value.ty() {
        Type::Null => out.push(NULL),
        Type::Bool => out.extend_from_slice(&[BOOL, value.bool()?.into()]),
        ty @ (Type::Integer | Type::Timestamp) => {
            out.push(NUMBER);
            out.extend_from_slice(&(value.number(ty)?.cast_unsigned() ^ SIGN).to_be_bytes());
            out.push((ty == Type::Timestamp).into());
        }
        ty @ (Type::String | Type::Bytes) => {
            out.push(TEXT);
            push_text(value.payload(), &mut out);
            out.push((ty == Type::Bytes).into());
        }
        Type::Float => {
            out.push(FLOAT);
            push_float(value.float()?, &mut out);
        }
        Type::GeoPoint => {
            let point = value.geo_point()?;
            out.push(POINT);
            push_float(point.latitude, &mut out);
            push_float(point.longitude, &mut out);
        }
        Type::Key => return Ok(encode_key(value.payload(), direction)),
        ty @ (Type::List | Type::Entity) => {
            return Err(Error::invalid(format!("{ty} cannot be compared or sorted")));
        }
    }
    orient(&mut out, direction);
    Ok(out)
}

/// Encodes a key's bytes as a column.
pub(crate) fn encode_key(key: &[u8], direction: Direction) -> Buffer {
    let mut out = Buffer::with_capacity(key.len() + 2);
    out.push(KEY);
    out.extend_from_slice(key);
    out.push(0);
    orient(&mut out, direction);
    out
}

/// The prefix shared by the encodings of all strings that start with `text`.
pub(crate) fn encode_prefix(text: &[u8], direction: Direction) -> Buffer {
    let mut out = Buffer::from_slice(&[TEXT]);
    push_text(text, &mut out);
    // Without the terminator, longer strings match too.
    out.pop();
    orient(&mut out, direction);
    out
}

/// Turns ascending bytes into `direction`, or bytes in `direction` back into ascending ones.
pub(crate) fn orient(bytes: &mut [u8], direction: Direction) {
    if direction == Direction::Descending {
        for byte in bytes {
            *byte = !*byte;
        }
    }
}

/// Splits the first value off `bytes`.
#[inline]
pub(crate) fn split(bytes: &[u8], direction: Direction) -> Result<(&[u8], &[u8])> {
    let mask = if direction == Direction::Descending { 0xff } else { 0 };
    // Each length counts the tag. That of text also counts the terminator and the last byte.
    let length = bytes.split_first().and_then(|(tag, rest)| match tag ^ mask {
        NULL => Some(1),
        BOOL => Some(2),
        FLOAT => Some(9),
        NUMBER => Some(10),
        POINT => Some(17),
        TEXT => memchr::memchr(mask, rest).map(|end| end + 3),
        KEY => crate::values::terminated_length(rest, mask).map(|length| length + 1),
        _ => None,
    });
    length.and_then(|length| bytes.split_at_checked(length)).ok_or_else(damaged)
}

/// A value that has been read back from an index. Most take no allocation.
pub struct Decoded {
    ty: Type,
    payload: Buffer,
}

impl Decoded {
    #[inline]
    pub(crate) fn get(&self) -> Encoded<'_> {
        Encoded::new(self.ty, &self.payload)
    }
}

/// Decodes one whole value.
#[inline]
pub(crate) fn decode(bytes: &[u8], direction: Direction) -> Result<Decoded> {
    let mask = if direction == Direction::Descending { u64::MAX } else { 0 };
    match bytes {
        [tag, number @ .., flag] if tag ^ mask as u8 == NUMBER => {
            let number = (read_u64(number)? ^ mask ^ SIGN).cast_signed();
            let (payload, length) = zigzag(number);
            let mut bytes = [0; 48];
            bytes[..8].copy_from_slice(&payload);
            let ty = if *flag == mask as u8 { Type::Integer } else { Type::Timestamp };
            Ok(Decoded { ty, payload: Buffer::from_buf_and_len(bytes, length) })
        }
        _ => {
            let mut ascending = Buffer::from_slice(bytes);
            orient(&mut ascending, direction);
            decode_other(&ascending)
        }
    }
}

/// Decodes an ascending value that is not an integer or a timestamp.
fn decode_other(bytes: &[u8]) -> Result<Decoded> {
    let decoded = |ty, payload: &[u8]| Ok(Decoded { ty, payload: Buffer::from_slice(payload) });
    match bytes {
        [NULL] => decoded(Type::Null, &[]),
        [BOOL, flag] => decoded(Type::Bool, &[(*flag != 0).into()]),
        [TEXT, text @ .., 0, flag] => {
            decoded(if *flag == 0 { Type::String } else { Type::Bytes }, &unescape(text))
        }
        [FLOAT, bits @ ..] => decoded(Type::Float, &read_float(bits)?.to_le_bytes()),
        [POINT, bits @ ..] => {
            let (latitude, longitude) = bits.split_at_checked(8).ok_or_else(damaged)?;
            let halves = [read_float(latitude)?, read_float(longitude)?].map(f64::to_le_bytes);
            decoded(Type::GeoPoint, halves.as_flattened())
        }
        [KEY, key @ .., 0] => decoded(Type::Key, AnyKey::from_bytes(key)?.as_bytes()),
        _ => Err(damaged()),
    }
}

/// The least bytes above everything that starts with `prefix`.
///
/// No key or value starts with `ff`, so that byte alone stands for the end of all of them.
pub(crate) fn after(prefix: &[u8]) -> Buffer {
    let Some(last) = prefix.iter().rposition(|byte| *byte != 0xff) else {
        return Buffer::from_slice(&[0xff]);
    };
    let mut out = Buffer::from_slice(&prefix[..=last]);
    out[last] += 1;
    out
}

/// Appends escaped text and its terminator.
pub(crate) fn push_text(mut text: &[u8], out: &mut Buffer) {
    while let Some(at) = memchr::memchr2(0, 1, text) {
        out.extend_from_slice(&text[..at]);
        out.extend_from_slice(&[1, text[at] + 1]);
        text = &text[at + 1..];
    }
    out.extend_from_slice(text);
    out.push(0);
}

/// Undoes the escaping of text, which is given without its terminator.
pub(crate) fn unescape(text: &[u8]) -> std::borrow::Cow<'_, [u8]> {
    if !text.contains(&1) {
        return text.into();
    }
    let mut bytes = text.iter().copied();
    std::iter::from_fn(|| match bytes.next()? {
        1 => bytes.next().map(|escaped| escaped.wrapping_sub(1)),
        plain => Some(plain),
    })
    .collect()
}

fn push_float(value: f64, out: &mut Buffer) {
    let bits = if value.is_nan() {
        0
    } else if value < 0.0 {
        !value.to_bits()
    } else {
        value.to_bits() | SIGN
    };
    out.extend_from_slice(&bits.to_be_bytes());
}

fn read_float(bytes: &[u8]) -> Result<f64> {
    Ok(match read_u64(bytes)? {
        0 => f64::NAN,
        bits if bits & SIGN == 0 => f64::from_bits(!bits),
        bits => f64::from_bits(bits ^ SIGN),
    })
}

#[inline]
fn read_u64(bytes: &[u8]) -> Result<u64> {
    bytes.try_into().map(u64::from_be_bytes).map_err(|_| damaged())
}

#[cold]
fn damaged() -> Error {
    Error::corrupt("an index entry")
}
