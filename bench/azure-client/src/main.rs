//! Client CPU of kinstore-azure-tables beside azure_data_tables 0.21.
//!
//! Both clients run on this thread, against canned replies from another, so the thread's CPU time
//! is the client's alone: signing, HTTP, system calls and JSON.

mod ours;
mod peer;
mod server;

use anyhow::{Result, ensure};
use cpu_time::ThreadTime;

const ACCOUNT: &str = "bench";
const KEY: &str = "YmVuY2g=";
const TABLE: &str = "Customers";
const ROUNDS: usize = 15;

/// The work that both clients do. Reads return the sum of `Points`, which shows that they agree.
trait Contender {
    async fn get(&self) -> Result<i64>;
    async fn insert(&self) -> Result<i64>;
    async fn page(&self) -> Result<i64>;
}

#[derive(Clone, Copy, Debug)]
enum Work {
    Get,
    Insert,
    Page,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let endpoint = server::start()?;
    let ours = ours::connect(&endpoint)?;
    let peer = peer::connect(&endpoint);
    let pooled = peer::connect_pooled(&endpoint);

    println!("| CPU in µs | This client | Peer | Ratio | Peer, pooled | Ratio |");
    println!("|---|---|---|---|---|---|");
    for (work, repeats) in [(Work::Get, 500), (Work::Insert, 500), (Work::Page, 30)] {
        let answers = [run(&ours, work).await?, run(&peer, work).await?, run(&pooled, work).await?];
        ensure!(answers == [answers[0]; 3], "the clients disagree on {work:?}");

        // The clients take turns, so that a busy machine weighs on all alike.
        let mut times = [const { Vec::new() }; 3];
        for _ in 0..ROUNDS {
            times[0].push(microseconds(&ours, work, repeats).await?);
            times[1].push(microseconds(&peer, work, repeats).await?);
            times[2].push(microseconds(&pooled, work, repeats).await?);
        }
        let [ours, peer, pooled] = times.map(median);
        let beside = |other: f64| format!("{other:.1} | {:.2}", ours / other);
        println!("| {work:?} | {ours:.1} | {} | {} |", beside(peer), beside(pooled));
    }
    Ok(())
}

async fn run(client: &impl Contender, work: Work) -> Result<i64> {
    match work {
        Work::Get => client.get().await,
        Work::Insert => client.insert().await,
        Work::Page => client.page().await,
    }
}

/// The mean CPU time of one call.
async fn microseconds(client: &impl Contender, work: Work, repeats: u32) -> Result<f64> {
    let start = ThreadTime::try_now()?;
    for _ in 0..repeats {
        std::hint::black_box(run(client, work).await?);
    }
    Ok(start.try_elapsed()?.as_secs_f64() * 1e6 / f64::from(repeats))
}

fn median(mut times: Vec<f64>) -> f64 {
    times.sort_by(f64::total_cmp);
    times[times.len() / 2]
}
