//! Writes the bytes of managed exports for the tests, with none of the reader's code.

const BLOCK_BYTES: usize = 32 << 10;

/// The records as a LevelDB log.
pub(crate) fn log(records: &[Vec<u8>]) -> Vec<u8> {
    let mut log = Vec::new();
    for record in records {
        let mut rest = &record[..];
        let mut is_first = true;
        while is_first || !rest.is_empty() {
            if BLOCK_BYTES - log.len() % BLOCK_BYTES < 7 {
                log.resize(log.len().next_multiple_of(BLOCK_BYTES), 0);
            }
            let room = BLOCK_BYTES - log.len() % BLOCK_BYTES - 7;
            let data = rest.split_off(..room.min(rest.len())).unwrap();
            let fragment_type = match (is_first, rest.is_empty()) {
                (true, true) => 1,
                (true, false) => 2,
                (false, false) => 3,
                (false, true) => 4,
            };
            let crc = crc32c::crc32c(&[&[fragment_type], data].concat());
            log.extend(crc.rotate_left(17).wrapping_add(0xa282_ead8).to_le_bytes());
            log.extend((data.len() as u16).to_le_bytes());
            log.push(fragment_type);
            log.extend(data);
            is_first = false;
        }
    }
    log
}

fn varint(mut number: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    while number >= 0x80 {
        bytes.push(number as u8 | 0x80);
        number >>= 7;
    }
    bytes.push(number as u8);
    bytes
}

pub(crate) fn number(tag: u64, number: i64) -> Vec<u8> {
    [varint(tag << 3), varint(number.cast_unsigned())].concat()
}

pub(crate) fn bytes(tag: u64, bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let bytes = bytes.as_ref();
    [&varint(tag << 3 | 2), &varint(bytes.len() as u64), bytes].concat()
}

fn double(tag: u64, number: f64) -> Vec<u8> {
    [&varint(tag << 3 | 1)[..], &number.to_le_bytes()].concat()
}

fn group(tag: u64, fields: &[Vec<u8>]) -> Vec<u8> {
    [varint(tag << 3 | 3), fields.concat(), varint(tag << 3 | 4)].concat()
}

pub(crate) fn key(kind: &str, id: i64) -> Vec<u8> {
    let path = group(1, &[bytes(2, kind), number(3, id)]);
    bytes(13, [bytes(13, "s~app"), bytes(14, path)].concat())
}

/// An indexed property for the tag 14, and an unindexed one for 15.
pub(crate) fn property(
    tag: u64,
    name: &str,
    meaning: i64,
    multiple: bool,
    value: Vec<u8>,
) -> Vec<u8> {
    bytes(
        tag,
        [number(1, meaning), bytes(3, name), number(4, multiple.into()), bytes(5, value)].concat(),
    )
}

/// An entity with a value of every type.
pub(crate) fn everything(id: i64) -> Vec<u8> {
    let nested = [key("Inner", 0), property(14, "n", 0, false, number(1, 1))].concat();
    let other = group(
        12,
        &[bytes(13, "s~app"), group(14, &[bytes(15, "B"), bytes(17, "b")]), bytes(20, "n")],
    );
    let compressed =
        [number(1, 14), bytes(2, "ZLIB"), bytes(3, "zip"), bytes(5, bytes(3, b"x\x9c"))];
    [
        key("A", id),
        property(14, "at", 9, false, group(5, &[double(6, 1.5), double(7, -2.0)])),
        property(14, "empty", 24, false, Vec::new()),
        property(14, "far", 7, false, number(1, i64::MAX)),
        property(14, "list", 0, true, number(2, 1)),
        property(14, "list", 0, true, double(4, 0.5)),
        property(14, "nested", 19, false, bytes(3, nested)),
        property(14, "null", 0, false, Vec::new()),
        property(14, "one", 0, true, number(1, -7)),
        property(14, "other", 0, false, other),
        property(14, "time", 7, false, number(1, 1_000_001)),
        property(
            14,
            "user",
            0,
            false,
            group(8, &[bytes(9, "a@example.com"), bytes(10, "example.com")]),
        ),
        property(15, "blob", 14, false, bytes(3, "a")),
        property(15, "list", 15, true, bytes(3, "text")),
        bytes(15, compressed.concat()),
    ]
    .concat()
}
