//! Loads `kinstore serve` and Google's emulator, one after the other, from one gRPC client.

mod client;
mod process;
mod workloads;

use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::Parser;
use futures_util::future::try_join_all;

use crate::client::Client;
use crate::process::Process;
use crate::workloads::Workload;

const EMULATOR_CLASS: &str = "com.google.cloud.datastore.emulator.firestore.CloudFirestore";

#[derive(Parser)]
struct Arguments {
    /// The kinstore command, built for release with RocksDB
    kinstore: PathBuf,
    /// The emulator's jar
    #[arg(long)]
    emulator: Option<PathBuf>,
    /// The backends to serve
    #[arg(long, value_delimiter = ',', default_value = "memory,rocksdb")]
    backends: Vec<String>,
    #[arg(long, default_value_t = 100_000)]
    entities: i64,
    /// How many calls are in flight
    #[arg(long, default_value_t = 32)]
    calls: u64,
    /// How long each workload is warmed up, and then how long it is timed
    #[arg(long, default_value_t = 5)]
    seconds: u64,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let folder = tempfile::tempdir()?;
    println!(
        "| Server | Start, ms | Idle, MB | Peak, MB | Lookups/s | Commits/s | Sorted queries/s |"
    );
    println!("|---|---:|---:|---:|---:|---:|---:|");
    for backend in &arguments.backends {
        let path = if backend == "memory" { PathBuf::new() } else { folder.path().join(backend) };
        let mut command = Command::new(&arguments.kinstore);
        command.args(["serve", "--store", &format!("{backend}:{}", path.display())]);
        measure(&format!("kinstore on `{backend}:`"), command, &arguments).await?;
    }
    if let Some(jar) = &arguments.emulator {
        let mut command = Command::new("java");
        command.arg("-cp").arg(jar).args([
            EMULATOR_CLASS,
            "start",
            "--database-mode=datastore-mode",
        ]);
        measure("Google's emulator", command, &arguments).await?;
    }
    Ok(())
}

async fn measure(name: &str, command: Command, arguments: &Arguments) -> Result<()> {
    let start = Instant::now();
    let process = Process::start(command)?;
    let client = Client::connect(process.address).await?;
    workloads::look_up(&client, 1).await?;
    let start_time = start.elapsed();
    tokio::time::sleep(Duration::from_secs(1)).await;
    let idle = process.megabytes("VmRSS")?;

    workloads::load(&client, arguments.entities).await?;
    let mut rates = String::new();
    for workload in [Workload::Lookup, Workload::Commit, Workload::SortedQuery] {
        // The first run warms the server up.
        call_for_a_while(&client, workload, arguments).await?;
        let start = Instant::now();
        let cpu_before = process.cpu_time()?;
        let calls = call_for_a_while(&client, workload, arguments).await?;
        let rate = f64::from(calls) / start.elapsed().as_secs_f64();
        let cpu_for_each = (process.cpu_time()? - cpu_before) / calls;
        rates += &format!(" {rate:.0} ({} µs) |", cpu_for_each.as_micros());
    }
    let peak = process.megabytes("VmHWM")?;
    println!("| {name} | {} | {idle} | {peak} |{rates}", start_time.as_millis());
    Ok(())
}

/// Returns how many calls were answered.
async fn call_for_a_while(
    client: &Client,
    workload: Workload,
    arguments: &Arguments,
) -> Result<u32> {
    let start = Instant::now();
    let caller = async |_| {
        let mut calls = 0;
        while start.elapsed().as_secs() < arguments.seconds {
            workload.call(client, arguments.entities).await?;
            calls += 1;
        }
        anyhow::Ok(calls)
    };
    Ok(try_join_all((0..arguments.calls).map(caller)).await?.iter().sum())
}
