//! Times kinstore. With no command it prints Markdown tables of kinstore beside its peers.

mod articles;
mod build_index;
mod data;
mod greetings;
mod items;
mod memory;
mod options;
mod queue;
mod reactions;
mod references;
mod report;
mod side;
mod sides;
mod work;

use std::path::{Path, PathBuf};

use clap::{Parser, Subcommand};

use crate::data::Data;
use crate::options::{Options, Table};
use crate::side::{RUNTIME, Result};

#[derive(Parser)]
#[command(args_conflicts_with_subcommands = true)]
struct Arguments {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    options: Options,
}

#[derive(Subcommand)]
enum Command {
    /// Build an index beside writers, killed half-way
    BuildIndex {
        #[arg(default_value_t = 1_000_000)]
        entities: i64,
    },
    /// Report peak memory under every kind of work
    Memory {
        #[arg(default_value_t = 1_000_000)]
        entities: i64,
    },
    #[command(hide = true)]
    Builder { entities: i64, path: PathBuf },
}

fn main() -> Result<()> {
    let Arguments { command, options } = Arguments::parse();
    let _runtime = RUNTIME.enter();
    // Beside the build, since a system's temporary folder may be in memory and never sync.
    let folder = || tempfile::tempdir_in(std::env::current_exe()?.with_file_name(""));
    match command {
        None => compare(&options, folder()?.path()),
        Some(Command::BuildIndex { entities }) => {
            RUNTIME.block_on(build_index::measure(Data { entities }, folder()?.path()))
        }
        Some(Command::Memory { entities }) => memory::measure(Data { entities }, folder()?.path()),
        Some(Command::Builder { entities, path }) => {
            RUNTIME.block_on(build_index::builder(Data { entities }, &path))
        }
    }
}

fn compare(options: &Options, folder: &Path) -> Result<()> {
    for &table in &options.tables {
        for &size in options.sizes(table) {
            match table {
                Table::Items => items::compare(options, size, folder)?,
                Table::Articles => articles::compare(options, size, folder)?,
                Table::References => references::compare(options, size, folder)?,
                Table::Reactions => reactions::compare(options, size, folder)?,
                Table::Queue => queue::compare(options, size, folder)?,
                Table::Greetings => greetings::compare(options, size, folder)?,
            }
        }
    }
    Ok(())
}
