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
//! | key | `70`, the [key's bytes](crate::key), `00` |
//!
//! Datastore sorts timestamps among integers and bytes among strings. The last byte tells each
//! pair apart, so that a projection gives back the type that was stored. Escaping turns `00` into
//! `01 01` and `01` into `01 02`, which leaves `00` free to end the text. `-0.0` is written as
//! `0.0`, since the two are equal.

use super::Buffer;
use super::record::{Encoded, Encoder, Type};
use crate::error::{Error, Result};
use crate::key::AnyKey;
use crate::manifest::Direction;
use crate::value::GeoPoint;

const NULL: u8 = 0x10;
const NUMBER: u8 = 0x20;
const BOOL: u8 = 0x30;
const TEXT: u8 = 0x40;
const FLOAT: u8 = 0x50;
const POINT: u8 = 0x60;
const KEY: u8 = 0x70;
const SIGN: u64 = 1 << 63;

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

/// What the encodings of all texts that start with `text` start with.
pub(crate) fn encode_prefix(text: &[u8], direction: Direction) -> Buffer {
    let mut out = Buffer::from_slice(&[TEXT]);
    push_text(text, &mut out);
    out.pop();
    orient(&mut out, direction);
    out
}

/// Turns ascending bytes into `direction`, or bytes in `direction` back into ascending ones.
pub(crate) fn orient(bytes: &mut [u8], direction: Direction) {
    if direction == Direction::Descending {
        bytes.iter_mut().for_each(|byte| *byte = !*byte);
    }
}

/// Splits the first value off `bytes`.
pub(crate) fn split(bytes: &[u8], direction: Direction) -> Result<(&[u8], &[u8])> {
    let mask = if direction == Direction::Descending { 0xff } else { 0 };
    let length = bytes.split_first().and_then(|(tag, rest)| match tag ^ mask {
        NULL => Some(1),
        BOOL => Some(2),
        FLOAT => Some(9),
        NUMBER => Some(10),
        POINT => Some(17),
        TEXT => memchr::memchr(mask, rest).map(|end| end + 3),
        KEY => crate::key::terminated_length(rest, mask).map(|length| length + 1),
        _ => None,
    });
    length.and_then(|length| bytes.split_at_checked(length)).ok_or_else(damaged)
}

/// Decodes one whole ascending value.
pub(crate) fn decode(bytes: &[u8], out: Encoder<'_>) -> Result<()> {
    match bytes {
        [NULL] => out.null(),
        [BOOL, flag] => out.bool(*flag != 0),
        [NUMBER, number @ .., flag] => {
            let ty = if *flag == 0 { Type::Integer } else { Type::Timestamp };
            out.number(ty, (word(number)? ^ SIGN).cast_signed());
        }
        [TEXT, text @ .., 0, flag] => {
            out.raw(if *flag == 0 { Type::String } else { Type::Bytes }, &unescape(text));
        }
        [FLOAT, bits @ ..] => out.float(read_float(bits)?),
        [POINT, bits @ ..] => {
            let (latitude, longitude) = bits.split_at_checked(8).ok_or_else(damaged)?;
            let (latitude, longitude) = (read_float(latitude)?, read_float(longitude)?);
            out.geo_point(GeoPoint { latitude, longitude })?;
        }
        [KEY, key @ .., 0] => out.key(&AnyKey::from_bytes(key)?)?,
        _ => return Err(damaged()),
    }
    Ok(())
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

/// Undoes the escaping of text that has lost its terminator.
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
    let bits = match value {
        _ if value.is_nan() => 0,
        _ if value < 0.0 => !value.to_bits(),
        _ => value.to_bits() | SIGN,
    };
    out.extend_from_slice(&bits.to_be_bytes());
}

fn read_float(bytes: &[u8]) -> Result<f64> {
    Ok(match word(bytes)? {
        0 => f64::NAN,
        bits if bits & SIGN == 0 => f64::from_bits(!bits),
        bits => f64::from_bits(bits ^ SIGN),
    })
}

fn word(bytes: &[u8]) -> Result<u64> {
    bytes.try_into().map(u64::from_be_bytes).map_err(|_| damaged())
}

fn damaged() -> Error {
    Error::corrupt("an index entry")
}
