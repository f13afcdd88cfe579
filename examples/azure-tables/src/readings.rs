//! A time series. Each device is a partition and each time a row key, so a period is one range.

use std::{fmt, str::FromStr};

use jiff::{Timestamp, ToSpan};
use kinstore_azure_tables::{Client, Operation, TableRow};

#[derive(TableRow)]
struct Reading {
    #[row(partition_key)]
    device: String,
    #[row(row_key)]
    time: TimeKey,
    celsius: f64,
}

/// A time that prints at a fixed width, so that its text sorts as it does.
struct TimeKey(Timestamp);

impl fmt::Display for TimeKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.3}", self.0)
    }
}

impl FromStr for TimeKey {
    type Err = jiff::Error;

    fn from_str(text: &str) -> Result<Self, jiff::Error> {
        text.parse().map(Self)
    }
}

pub(crate) async fn run(client: &Client) -> anyhow::Result<()> {
    let table = client.create_table_if_missing("Readings").await?;
    let midnight: Timestamp = "2026-03-01T00:00:00Z".parse()?;
    let at = |hour: i32| TimeKey(midnight + hour.hours());

    for (device, coldest) in [("cellar", 8.0), ("roof", -2.0)] {
        let upsert = |hour| {
            let celsius = coldest + f64::from(hour) / 2.0;
            Operation::Upsert(Reading { device: device.into(), time: at(hour), celsius }.to_row())
        };
        table.batch(&Vec::from_iter((0..24).map(upsert))).await?;
    }

    let morning = at(6).to_string()..at(9).to_string();
    for reading in table.typed::<Reading>().range("roof", morning).all().await? {
        println!("{} at {}: {} °C", reading.device, reading.time.0, reading.celsius);
    }
    Ok(())
}
