//! The commands and their options.

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, ValueEnum};

use crate::consent::Consent;

const AFTER_HELP: &str = "\
Examples:
  kinstore --store redb:app.redb import entities.jsonl
  kinstore --store redb:app.redb indexes apply index.yaml
  kinstore --store redb:app.redb query \"SELECT * FROM Greeting ORDER BY date DESC LIMIT 5\"

Exit status: 0 done, 1 failed, 2 bad usage or input, 3 an index is missing.";

/// Looks into kinstore stores and Azure tables
#[derive(Parser)]
#[command(name = "kinstore", version, after_help = AFTER_HELP)]
pub(crate) struct Arguments {
    #[command(subcommand)]
    pub(crate) command: Command,
    #[command(flatten)]
    pub(crate) store: Store,
    /// How results are written
    #[arg(long, global = true, value_enum, default_value_t)]
    pub(crate) format: Format,
}

#[derive(Args)]
pub(crate) struct Store {
    /// The store: redb:FILE, rocksdb:DIR or azure:TABLE
    #[arg(
        long = "store",
        global = true,
        env = "KINSTORE_URL",
        hide_env_values = true,
        value_name = "URL"
    )]
    pub(crate) url: Option<String>,
    /// For an Azure store that this creates: over how many partitions to spread each kind's indexes
    #[arg(long, global = true, default_value_t = 1, hide_short_help = true)]
    pub(crate) shards: u8,
    /// Keep to one namespace
    #[arg(long, global = true)]
    pub(crate) namespace: Option<String>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, ValueEnum)]
pub(crate) enum Format {
    /// For people
    #[default]
    Text,
    /// JSON lines, with entities as Cloud Datastore writes them
    Json,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Put the entities of a file of JSON lines, creating the store if need be
    Import {
        /// The file, or - for standard input
        file: PathBuf,
    },
    /// Write every entity as JSON lines
    Export,
    /// Run a GQL statement
    Query {
        /// The statement, or - for standard input
        gql: String,
    },
    /// Show the indexes and ranges that a GQL statement reads
    Explain {
        /// The statement, or - for standard input
        gql: String,
    },
    /// Work with a store's indexes and with index.yaml files
    #[command(subcommand)]
    Indexes(Indexes),
    /// Remove a property from every entity of a kind, with its indexes
    RemoveProperty {
        kind: String,
        /// Its stored name, with dots for a nested one
        property: String,
        #[command(flatten)]
        consent: Consent,
    },
    /// Check that entities and index entries agree
    Verify {
        /// Build the faulty indexes again, and mend the records of unique values
        #[arg(long)]
        repair: bool,
    },
    /// Remove the stray rows and old tombstones of an Azure store
    Vacuum,
    /// Work with plain Azure tables, in the account of AZURE_STORAGE_CONNECTION_STRING
    #[command(subcommand)]
    Tables(Tables),
}

#[derive(Subcommand)]
pub(crate) enum Indexes {
    /// List the store's indexes, with their states and the progress of builds
    Status,
    /// Show what `apply` would build and `prune` would drop
    Plan {
        /// The index.yaml, or - for standard input
        file: PathBuf,
    },
    /// Drop the indexes that a file does not list
    Prune {
        /// The index.yaml
        file: PathBuf,
        #[command(flatten)]
        consent: Consent,
    },
    /// Add a file's indexes to the store, creating it if need be, and wait until they are ready
    Apply {
        /// The index.yaml, or - for standard input
        file: PathBuf,
    },
    /// Say whether a file's indexes serve a statement, and print those that it lacks
    Check {
        /// The index.yaml
        #[arg(long, value_name = "FILE")]
        manifest: PathBuf,
        /// The statement, or - for standard input
        gql: String,
    },
    /// List a file's indexes
    Show {
        /// The index.yaml, or - for standard input
        file: PathBuf,
    },
}

#[derive(Subcommand)]
pub(crate) enum Tables {
    /// List the tables
    List,
    /// Create a table
    Create { table: String },
    /// Delete a table and all of its rows
    Delete {
        table: String,
        #[command(flatten)]
        consent: Consent,
    },
    /// Write a table's rows
    Query {
        table: String,
        /// Only the rows that pass this, such as "PartitionKey eq 'eu'"
        #[arg(long, value_name = "ODATA")]
        filter: Option<String>,
        /// Only these columns
        #[arg(long, value_delimiter = ',', value_name = "COLUMNS")]
        select: Vec<String>,
        /// At most this many rows
        #[arg(long)]
        limit: Option<usize>,
    },
}
