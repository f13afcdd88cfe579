//! Which parts of the comparison to run.

use std::path::PathBuf;

use clap::{Args, ValueEnum};

/// kinstore's default, and so every side's.
pub const CACHE_BYTES: usize = 256 << 20;

#[derive(Args)]
pub struct Options {
    /// Use fewer entities, so as to end within five minutes
    #[arg(long)]
    pub quick: bool,
    /// Only these tables
    #[arg(
        long,
        value_delimiter = ',',
        default_value = "items,queue,greetings,articles,references,reactions"
    )]
    pub tables: Vec<Table>,
    /// How many entities to store; each number gives a table
    #[arg(long, value_delimiter = ',', value_parser = clap::value_parser!(i64).range(10_000..))]
    entities: Vec<i64>,
    /// How many times each side does each piece of work
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u64).range(1..=20))]
    pub rounds: u64,
    /// Only these sides
    #[arg(long, value_delimiter = ',')]
    sides: Vec<String>,
    /// Only the rows whose names have one of these words
    #[arg(long, value_delimiter = ',')]
    rows: Vec<String>,
    /// Keep the stores of items or articles in this folder, and read those that it has already
    #[arg(long)]
    pub keep: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Table {
    /// Fresh and recurring reads, beside rusqlite and the raw engines
    Items,
    /// The head of a queue and of a top ten, under churn
    Queue,
    /// A guestbook's reads and writes, beside five peers
    Greetings,
    /// A blog's feeds, filters, totals and searches, beside rusqlite
    Articles,
    /// Writes with and without a reference, and a cascade, beside rusqlite
    References,
    /// Watches and subscriptions
    Reactions,
}

impl Options {
    /// The numbers of entities to run a table with.
    pub fn sizes(&self, table: Table) -> &[i64] {
        match table {
            _ if !self.entities.is_empty() => &self.entities,
            Table::Items if self.quick => &[100_000],
            Table::Items => &[400_000],
            Table::Queue if self.quick => &[100_000],
            Table::Queue => &[1_000_000],
            Table::Greetings if self.quick => &[10_000],
            Table::Greetings => &[10_000, 500_000],
            Table::Articles if self.quick => &[10_000],
            Table::Articles => &[10_000, 1_000_000],
            Table::Reactions if self.quick => &[32_000],
            Table::Reactions => &[1_000_000],
            Table::References if self.quick => &[20_000],
            Table::References => &[100_000],
        }
    }

    /// Where `--keep` has the stores of a table. Other sizes and sides have folders of their own.
    pub fn kept_folder(&self, table: &str, size: i64) -> Option<PathBuf> {
        let sides = if self.sides.is_empty() { "all".to_owned() } else { self.sides.join("+") };
        Some(self.keep.as_ref()?.join(format!("{table}-{size}-{sides}")))
    }

    pub fn has_side(&self, name: &str) -> bool {
        self.sides.is_empty() || self.sides.iter().any(|side| side == name)
    }

    pub fn has_row(&self, name: &str) -> bool {
        self.rows.is_empty() || self.rows.iter().any(|word| name.contains(word))
    }
}
