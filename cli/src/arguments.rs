//! The commands and their options.

use std::path::PathBuf;

use clap::{Parser, Subcommand};

use crate::consent::Consent;
use crate::import::Import;
use crate::output::Format;
use crate::serve::Serve;
use crate::store::Store;
use crate::subscriptions::Subscriptions;

const AFTER_HELP: &str = "\
Examples:
  kinstore --store redb:app.redb import entities.jsonl
  kinstore --store redb:app.redb indexes apply index.yaml
  kinstore --store redb:app.redb query \"SELECT * FROM Greeting ORDER BY date DESC LIMIT 5\"
  kinstore --store redb:app.redb console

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

#[derive(Subcommand)]
pub(crate) enum Command {
    /// List the namespaces and their kinds, with how many entities each has
    Kinds,
    /// Show entities by key
    #[command(
        after_help = "Example:\n  kinstore get \"KEY('Guestbook', 'default', 'Greeting', 7)\""
    )]
    Get {
        /// Each as in GQL, or as its URL-safe text
        #[arg(required = true)]
        keys: Vec<String>,
    },
    /// Delete entities by key, with what cascades from them
    #[command(
        after_help = "Example:\n  kinstore delete \"KEY('Guestbook', 'default', 'Greeting', 7)\""
    )]
    Delete {
        /// Each as in GQL, or as its URL-safe text
        #[arg(required = true)]
        keys: Vec<String>,
    },
    /// Run a GQL statement
    #[command(after_help = "Examples:
  kinstore query \"SELECT * FROM Greeting ORDER BY date DESC LIMIT 5\"
  kinstore query \"SELECT COUNT(*) FROM Greeting WHERE author = 'ann'\" --format json")]
    Query {
        /// The statement, or - for standard input
        gql: String,
    },
    /// Show the indexes and ranges that a GQL statement reads
    Explain {
        /// The statement, or - for standard input
        gql: String,
        /// Run it too, and show what it really read
        #[arg(long)]
        analyze: bool,
    },
    /// Show how many entities and bytes each kind and each index has; it reads every entity
    Stats,
    /// Serve a data console to this machine's browser
    #[command(after_help = "Example:\n  kinstore --store redb:app.redb console --write")]
    Console {
        /// The port to listen on; by default a free one
        #[arg(long, default_value_t = 0, hide_default_value = true)]
        port: u16,
        /// Let it edit and delete entities, build indexes, and retry or drop subscriptions
        #[arg(long)]
        write: bool,
    },
    Serve(Serve),
    Import(Import),
    /// Write every entity as JSON lines, or as CSV
    #[command(after_help = "Example:\n  kinstore export > entities.jsonl")]
    Export,
    /// Copy the store, with its indexes, to a new one on any backend; run it again to resume
    #[command(after_help = "Example:\n  kinstore --store rocksdb:data copy azure:guestbook")]
    Copy {
        /// The new store
        #[arg(value_name = "URL")]
        target: String,
    },
    /// Copy a local store's files to a path that does not exist yet
    #[command(after_help = "Example:\n  kinstore --store redb:app.redb backup monday.redb")]
    Backup {
        path: PathBuf,
    },
    /// Work with a store's indexes and with index.yaml files
    #[command(
        subcommand,
        after_help = "Examples:\n  kinstore indexes plan index.yaml\n  kinstore indexes apply index.yaml"
    )]
    Indexes(Indexes),
    /// Look at, follow or drop the store's subscriptions
    #[command(
        subcommand,
        after_help = "Examples:\n  kinstore subscriptions list\n  kinstore subscriptions follow --create Article audit"
    )]
    Subscriptions(Subscriptions),
    /// List the named migrations that the store has had
    Migrations,
    /// Record the migrations that a kind's imported entities have had, so that none runs again
    RecordMigrations {
        kind: String,
        /// In the order in which they ran
        #[arg(required = true)]
        names: Vec<String>,
    },
    /// Remove a property from every entity of a kind, with its indexes
    RemoveProperty {
        kind: String,
        /// Its stored name, with dots for a nested one
        property: String,
        #[command(flatten)]
        consent: Consent,
    },
    /// Free the catalogue of the kinds that have no entities
    PruneKinds {
        /// Kinds to remove although a model or an index.yaml declares them
        #[arg(value_name = "KIND")]
        retired: Vec<String>,
    },
    /// Let an earlier version of the program declare its models, once the later one has stopped
    AllowRollback,
    /// Check entities against their declarations, indexes, unique values, references and totals
    Verify {
        /// Build the faulty indexes and aggregates again, and mend the records of unique values
        #[arg(long)]
        repair: bool,
    },
    /// Give back unused space; on Azure, remove stray rows and old tombstones
    Vacuum,
    /// Work with plain Azure tables, in the account of AZURE_STORAGE_CONNECTION_STRING or
    /// --azure-account
    #[command(
        subcommand,
        after_help = "Example:\n  kinstore tables query Customers --filter \"PartitionKey eq 'eu'\""
    )]
    Tables(Tables),
    /// Write a script that completes these commands in a shell
    #[command(after_help = "Example:\n  source <(kinstore completions bash)")]
    Completions {
        shell: clap_complete::Shell,
    },
}

impl Command {
    pub(crate) fn is_for_whole_store(&self) -> bool {
        use Command::*;
        matches!(
            self,
            Copy { .. }
                | Backup { .. }
                | Indexes(_)
                | Serve(_)
                | Stats
                | Subscriptions(_)
                | Migrations
                | RecordMigrations { .. }
                | RemoveProperty { .. }
                | PruneKinds { .. }
                | AllowRollback
                | Verify { .. }
                | Vacuum
                | Tables(_)
        )
    }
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
