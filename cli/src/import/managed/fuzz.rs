//! Seeded damage to logs and to entities.

#[path = "../../../tests/cli/export_writer.rs"]
mod writer;

use fastrand::Rng;

use super::entity;
use super::log::LogReader;

/// The records that can be read, and whether the log ended without a failure.
fn read(log: &[u8]) -> (Vec<Vec<u8>>, bool) {
    let mut reader = LogReader::new(log);
    let mut records = Vec::new();
    loop {
        match reader.next_record() {
            Ok(Some(record)) => records.push(record.to_vec()),
            ending => return (records, ending.is_ok()),
        }
    }
}

/// Records whose ends fall near the ends of blocks, and some that span several.
fn random_records(random: &mut Rng) -> Vec<Vec<u8>> {
    let mut records = Vec::new();
    for _ in 0..random.usize(1..6) {
        let lengths = [0..50, 32_740..32_770, 60_000..100_000];
        let lengths = random.choice(lengths).unwrap();
        records.push(vec![random.u8(1..); random.usize(lengths)]);
    }
    records
}

#[test]
fn a_log_reads_back_and_no_damage_gives_a_wrong_record() {
    let mut random = Rng::with_seed(1);
    for _ in 0..500 {
        let records = random_records(&mut random);
        let log = writer::log(&records);
        assert!(read(&log) == (records.clone(), true));

        // Half of the damage is to the header that starts a block.
        let mut at = random.usize(..log.len());
        if random.bool() {
            at = (at / 32_768 * 32_768 + random.usize(..7)).min(log.len() - 1);
        }
        let mut flipped = log.clone();
        flipped[at] ^= random.u8(1..);
        let (found, is_whole) = read(&flipped);
        assert!(!is_whole && records.starts_with(&found), "byte {at}");

        let (found, is_whole) = read(&log[..at]);
        assert!(found.len() < records.len() && records.starts_with(&found), "cut at {at}");
        let last_end = writer::log(&found).len();
        assert!(!is_whole || log[last_end..at].iter().all(|byte| *byte == 0), "cut at {at}");
    }
}

#[test]
fn a_damaged_entity_is_read_or_refused_without_a_panic() {
    let mut random = Rng::with_seed(2);
    let whole = writer::everything(1);
    let mut refusals = 0;
    for _ in 0..20_000 {
        let mut record = whole.clone();
        for _ in 0..random.usize(1..4) {
            let at = random.usize(..record.len());
            match random.u8(..4) {
                0 => record.insert(at, random.u8(..)),
                1 => record.truncate(at + 1),
                _ => record[at] = random.u8(..),
            }
        }
        match entity::decode(&record) {
            Ok((key, properties)) => {
                serde_json::to_string(&kinstore::json::entity(&key, &properties)).unwrap();
            }
            Err(_) => refusals += 1,
        }
    }
    assert!((1_000..19_000).contains(&refusals), "{refusals}");
}

#[test]
fn entities_that_nest_without_end_are_refused() {
    let mut record = Vec::new();
    for _ in 0..2_000 {
        record = writer::property(14, "inner", 19, false, writer::bytes(3, record));
    }
    assert!(entity::decode(&[writer::key("A", 1), record].concat()).is_err());
}
