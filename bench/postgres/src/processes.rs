//! Throughput from four processes of eight tasks each.

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};
use std::time::Duration;

use kinstore_postgres_testkit::Server;

use crate::data::{Result, create_table};
use crate::kin::Kinstore;
use crate::raw::Raw;
use crate::work::{BATCH, LOADED, Side, TASKS, Work, median};

const PROCESSES: usize = 4;
const ROUNDS: usize = 5;
const TURN: Duration = Duration::from_secs(1);
const WORK: [(&str, Work); 3] =
    [("Gets", Work::Get), ("Latest ten", Work::LatestTen), ("Inserts", Work::Insert)];

pub async fn run(server: &Server, url: &str) -> Result<()> {
    server.sql(&create_table("raw"))?;
    let batches = LOADED as usize / BATCH;
    Side::new(1, 1, async || Kinstore::connect(url).await).await?.load(batches).await?;
    Side::new(1, 1, async || Raw::connect(url).await).await?.load(batches).await?;
    server.sql_as_superuser("VACUUM ANALYZE")?;
    server.sql_as_superuser("CHECKPOINT")?;

    let mut children = Vec::new();
    let mut pipes = Vec::new();
    for number in 1..=PROCESSES {
        let mut command = Command::new(std::env::current_exe()?);
        command.args(["worker", url, &number.to_string()]);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let input = child.stdin.take().ok_or("no input")?;
        let output = child.stdout.take().ok_or("no output")?;
        pipes.push((input, BufReader::new(output).lines()));
        children.push(child);
    }
    // Has every worker take one turn at once, and adds up their rates.
    let mut total_rate = |side: &str, work: &str| -> Result<f64> {
        for (input, _) in &mut pipes {
            writeln!(input, "{side} {work}")?;
        }
        let mut total = 0.0;
        for (_, output) in &mut pipes {
            let line = output.next().ok_or("a worker has ended")??;
            total += line.parse::<f64>()?;
        }
        Ok(total)
    };

    println!("| A second, from 4 processes | kinstore | tokio-postgres |\n|---|---:|---:|");
    for (name, _) in WORK {
        let mut ours = Vec::new();
        let mut theirs = Vec::new();
        for _ in 0..ROUNDS {
            ours.push(total_rate("kinstore", name)?);
            theirs.push(total_rate("raw", name)?);
        }
        println!("| {name} | {:.0} | {:.0} |", median(ours), median(theirs));
    }
    drop(pipes);
    for mut child in children {
        child.wait()?;
    }
    Ok(())
}

/// Does the work that each line of its input names, and prints the operations a second.
pub async fn worker(url: &str, number: i64) -> Result<()> {
    let tasks = TASKS / PROCESSES;
    let first_id = number * 100_000_000;
    let store = Kinstore::connect(url).await?;
    let mut kinstore = Side::new(first_id, tasks, async || Ok(store.clone())).await?;
    let mut raw = Side::new(first_id, tasks, async || Raw::connect(url).await).await?;
    for line in std::io::stdin().lines() {
        let line = line?;
        let (_, work) =
            WORK.into_iter().find(|(name, _)| line.ends_with(name)).ok_or("unknown work")?;
        let rate = if line.starts_with("kinstore") {
            kinstore.time(work, tasks, TURN).await?
        } else {
            raw.time(work, tasks, TURN).await?
        };
        println!("{rate}");
    }
    Ok(())
}
