//! The `kinstore` command. Data goes to standard output, and messages to standard error.

mod arguments;
mod consent;
mod failure;
mod import;
mod indexes;
mod input;
mod output;
mod progress;
mod query;
mod table;
mod tables;
mod verify;

use std::process::ExitCode;

use clap::Parser;
use kinstore::{Datastore, Manifest, Options};

use crate::arguments::{Arguments, Command, Store};
use crate::failure::{Failure, Result};
use crate::output::Output;

fn main() -> ExitCode {
    let Arguments { command, store, format } = Arguments::parse();
    let mut output = Output::new(format);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let outcome = runtime
        .map_err(Failure::from)
        .and_then(|it| it.block_on(run(command, &store, &mut output)));
    outcome.and(output.finish()).map_or_else(Failure::report, |()| ExitCode::SUCCESS)
}

async fn run(command: Command, store: &Store, output: &mut Output) -> Result<()> {
    match command {
        Command::Import { file } => import::import(store, &file).await,
        Command::Export => query::export(&store.open().await?, output).await,
        Command::Query { gql } => query::query(store, &gql, output).await,
        Command::Explain { gql } => query::explain(store, &gql, output).await,
        Command::Indexes(command) => indexes::run(command, store, output).await,
        Command::RemoveProperty { kind, property, consent } => {
            let db = store.open().await?;
            consent.ask(format_args!("Remove {property:?} from every {kind:?}, for good?"))?;
            Ok(db.remove_property(&kind, &property).await?)
        }
        Command::Verify { repair } => verify::verify(&store.open().await?, repair, output).await,
        Command::Vacuum => {
            let removed = store.open().await?.vacuum().await?;
            output.result(&serde_json::json!({ "removed": removed }), || {
                format!("rows removed: {removed}")
            })
        }
        Command::Tables(command) => tables::run(command, output).await,
    }
}

impl Store {
    async fn open(&self) -> Result<Datastore> {
        self.open_with(Options::new().create(false)).await
    }

    async fn open_or_create(&self) -> Result<Datastore> {
        self.open_with(Options::new().azure_shards(self.shards)).await
    }

    async fn open_with(&self, options: Options) -> Result<Datastore> {
        let url = self
            .url
            .as_ref()
            .ok_or_else(|| Failure::usage("name a store with --store or KINSTORE_URL"))?;
        // A query must never build an index on a store that the command line is only looking at.
        let db =
            progress::watch(options.development(false)).open(url, Manifest::of_store()).await?;
        Ok(self.namespace.as_ref().map_or(Ok(db.clone()), |namespace| db.namespace(namespace))?)
    }
}
