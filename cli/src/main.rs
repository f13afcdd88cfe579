//! The `kinstore` command. Data goes to standard output, and messages to standard error.

#![deny(clippy::print_stderr, clippy::print_stdout, reason = "those panic on a closed pipe")]

mod account;
mod arguments;
mod consent;
mod console;
mod entities;
mod explain;
mod failure;
mod import;
mod indexes;
mod input;
mod listener;
mod migrations;
mod output;
mod progress;
mod query;
mod serve;
mod spreadsheet;
mod stats;
mod store;
mod subscriptions;
mod table;
mod tables;
mod verify;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use tokio::runtime::{Builder, Runtime};

use crate::arguments::{Arguments, Command};
use crate::failure::{Failure, Result, report_usage};
use crate::output::{Output, say};
use crate::store::Store;

fn main() -> ExitCode {
    let Arguments { command, store, format } = match Arguments::try_parse() {
        Ok(arguments) => arguments,
        Err(error) => return report_usage(&error),
    };
    let mut output = Output::new(format);
    let outcome = runtime_for(&command)
        .and_then(|runtime| runtime.block_on(run(command, &store, &mut output)));
    // What a command wrote before it failed is flushed too.
    let flushed = output.flush();
    match outcome.and(flushed) {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => failure.report(),
    }
}

fn runtime_for(command: &Command) -> Result<Runtime> {
    let mut builder = match command {
        Command::Serve(_) => Builder::new_multi_thread(),
        _ => Builder::new_current_thread(),
    };
    Ok(builder.enable_all().build()?)
}

async fn run(command: Command, store: &Store, output: &mut Output) -> Result<()> {
    if store.namespace.is_some() && command.is_for_whole_store() {
        return Err(Failure::usage(
            "this command cannot keep to one namespace; leave out --namespace",
        ));
    }
    if output.is_csv() && !matches!(command, Command::Query { .. } | Command::Export) {
        return Err(Failure::usage("only `query` and `export` write CSV"));
    }
    match command {
        Command::Kinds => entities::kinds(&store.open_database().await?, output).await,
        Command::Get { keys } => entities::get(store, &keys, output).await,
        Command::Delete { keys } => entities::delete(store, &keys).await,
        Command::Query { gql } => query::query(store, &gql, output).await,
        Command::Explain { gql, analyze } => explain::run(store, &gql, analyze, output).await,
        Command::Stats => stats::run(&store.open().await?, output).await,
        Command::Console { port, write } => console::serve(store, port, write, output).await,
        Command::Serve(serve) => serve::run(serve, store, output).await,
        Command::Import(import) => import::run(import, store).await,
        Command::Export => entities::export(&store.open().await?, output).await,
        Command::Copy { target } => {
            let options = store.options(&target)?;
            let db = store.open().await?;
            let copied = options.copy(&db, target).await?;
            say(format_args!("entities copied: {copied}"));
            Ok(())
        }
        Command::Backup { path } => {
            let db = store.open().await?;
            let _spinner = progress::spinner("Backing up");
            Ok(db.backup(path).await?)
        }
        Command::Indexes(command) => indexes::run(command, store, output).await,
        Command::Subscriptions(command) => subscriptions::run(command, store, output).await,
        Command::Migrations => migrations::list(&store.open().await?, output).await,
        Command::RecordMigrations { kind, names } => {
            let names: Vec<_> = names.iter().map(String::as_str).collect();
            Ok(store.open().await?.record_migrations(&kind, &names).await?)
        }
        Command::RemoveProperty { kind, property, consent } => {
            let db = store.open().await?;
            consent.ask(format_args!("Remove {property:?} from every {kind:?}, for good?"))?;
            Ok(db.remove_property(&kind, &property).await?)
        }
        Command::PruneKinds { retired } => {
            let retired: Vec<_> = retired.iter().map(String::as_str).collect();
            let removed = store.open().await?.prune_kinds(&retired).await?;
            output.result(&serde_json::json!({ "removed": removed }), || {
                format!("kinds and indexes removed: {removed}")
            })
        }
        Command::AllowRollback => Ok(store.open().await?.allow_rollback().await?),
        Command::Verify { repair } => verify::verify(&store.open().await?, repair, output).await,
        Command::Vacuum => {
            let db = store.open().await?;
            let spinner = progress::spinner("Vacuuming");
            let removed = db.vacuum().await?;
            drop(spinner);
            output.result(&serde_json::json!({ "removed": removed }), || {
                format!("rows removed: {removed}")
            })
        }
        Command::Tables(command) => tables::run(command, &store.account.client()?, output).await,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "kinstore", &mut script);
            output.verbatim(&script)
        }
    }
}
