//! kinstore beside its peers on one server. The sides take turns, so that they share any noise.

use std::time::Duration;

use kinstore_postgres_testkit::Server;

use crate::data::{Result, create_table};
use crate::kin::Kinstore;
use crate::raw::Raw;
use crate::with_diesel::Diesel;
use crate::with_sea::Sea;
use crate::work::{BATCH, LOADED, Side, TASKS, Work, median};

const ROUNDS: usize = 10;
const TURN: Duration = Duration::from_millis(300);

pub async fn run(server: &Server, url: &str) -> Result<()> {
    for schema in ["raw", "diesel", "sea"] {
        server.sql(&create_table(schema))?;
    }
    let store = Kinstore::connect(url).await?;
    let mut kinstore = Side::new(1, TASKS, async || Ok(store.clone())).await?;
    let mut raw = Side::new(1, TASKS, async || Raw::connect(url).await).await?;
    let mut diesel = Side::new(1, TASKS, async || Diesel::connect(url).await).await?;
    let mut sea = Side::new(1, TASKS, async || Sea::connect(url).await).await?;
    macro_rules! on_each_side {
        ($($call:tt)*) => {
            [kinstore.$($call)*.await?, raw.$($call)*.await?, diesel.$($call)*.await?, sea.$($call)*.await?]
        };
    }

    println!(
        "| A second | kinstore | tokio-postgres | diesel-async | SeaORM | kinstore / fastest |"
    );
    println!("|---|---:|---:|---:|---:|---:|");
    let mut rounds = Vec::new();
    for _ in 0..ROUNDS {
        rounds.push(on_each_side!(load(LOADED as usize / BATCH / ROUNDS)));
    }
    report("Bulk load", &rounds);
    on_each_side!(check());
    server.sql_as_superuser("VACUUM ANALYZE")?;
    server.sql_as_superuser("CHECKPOINT")?;
    let our_size = megabytes(server, "kinstore.kinstore")?;
    let their_size = megabytes(server, "raw.greetings")?;

    for (name, work, tasks) in [
        ("Get", Work::Get, 1),
        ("Latest ten", Work::LatestTen, 1),
        ("Gets, 32 tasks", Work::Get, TASKS),
        ("Latest ten, 32 tasks", Work::LatestTen, TASKS),
        ("Insert", Work::Insert, 1),
        ("Inserts, 32 tasks", Work::Insert, TASKS),
    ] {
        // The first round warms up.
        on_each_side!(time(work, tasks, TURN));
        rounds.clear();
        for _ in 0..ROUNDS {
            rounds.push(on_each_side!(time(work, tasks, TURN)));
        }
        report(name, &rounds);
    }
    println!(
        "\n{LOADED} greetings take {our_size:.0} MB, and {their_size:.0} MB in the ordinary table."
    );
    Ok(())
}

fn report(name: &str, rounds: &[[f64; 4]]) {
    let [ours, raw, diesel, sea] =
        [0, 1, 2, 3].map(|side| median(rounds.iter().map(|round| round[side]).collect()));
    let ratio = ours / raw.max(diesel).max(sea);
    println!("| {name} | {ours:.0} | {raw:.0} | {diesel:.0} | {sea:.0} | {ratio:.2} |");
}

/// The size of a table with its indexes.
pub fn megabytes(server: &Server, table: &str) -> Result<f64> {
    let bytes: f64 = server.sql(&format!("SELECT pg_total_relation_size('{table}')"))?.parse()?;
    Ok(bytes / 1e6)
}
