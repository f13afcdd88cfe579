//! Writes the files of a managed export for `bench/import`: `write_export FOLDER ENTITIES`.

#![allow(clippy::unwrap_used, reason = "a helper of benchmarks")]

#[path = "../tests/cli/export_writer.rs"]
#[allow(dead_code, reason = "the tests use the rest")]
mod writer;

use self::writer::{bytes, key, log, number, property};

const ENTITIES_PER_FILE: usize = 250_000;

fn greeting(id: i64) -> Vec<u8> {
    let content = format!("Greeting number {id} has about this much to say");
    let fields = [
        key("Greeting", id),
        property(14, "author", 0, false, bytes(3, format!("user{}", id % 1_000))),
        property(14, "date", 7, false, number(1, 1_704_067_200_000_000)),
        property(14, "likes", 0, false, number(1, id % 100)),
        property(15, "content", 15, false, bytes(3, content)),
    ];
    fields.concat()
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [folder, count] = &arguments[..] else { return Err("give a folder and a number".into()) };
    let ids: Vec<i64> = (1..=count.parse()?).collect();
    std::fs::create_dir_all(folder)?;
    for (file, ids) in ids.chunks(ENTITIES_PER_FILE).enumerate() {
        let records: Vec<_> = ids.iter().copied().map(greeting).collect();
        std::fs::write(format!("{folder}/output-{file}"), log(&records))?;
    }
    Ok(())
}
