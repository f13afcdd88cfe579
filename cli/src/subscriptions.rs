//! `subscriptions`.

use std::pin::pin;

use clap::{Args, Subcommand};
use futures_util::future::{Either, select};
use futures_util::stream::{BoxStream, FuturesUnordered, StreamExt};
use futures_util::{FutureExt, TryStreamExt};
use kinstore::{Datastore, Delivery, Dynamic, Gql, IndexState, SetAside, Subscription, json};
use serde_json::json;

use crate::consent::Consent;
use crate::failure::{Failure, Result};
use crate::output::{Output, say};
use crate::store::Store;
use crate::table::Table;

/// How many acknowledgements `follow` has under way at once.
const MOST_UNFINISHED: usize = 256;

#[derive(Subcommand)]
pub(crate) enum Subscriptions {
    /// List the subscriptions, each with its backlog and the time of its oldest change
    List,
    /// Take a subscription's changes, as any consumer does, and write them as JSON lines until
    /// Ctrl-C
    Follow {
        #[command(flatten)]
        named: Named,
        /// Add the subscription if the store lacks it; it records changes until it is dropped
        #[arg(long)]
        create: bool,
        /// Stop after this many changes
        #[arg(long)]
        limit: Option<u64>,
        #[command(flatten)]
        consent: Consent,
    },
    /// List the changes that have had all their attempts
    SetAside(Named),
    /// Have changes that were set aside delivered again
    Retry {
        #[command(flatten)]
        named: Named,
        /// Only the changes of these entities
        keys: Vec<String>,
    },
    /// Delete changes that were set aside, so that their entities' later ones are delivered
    Discard {
        #[command(flatten)]
        named: Named,
        /// Only the changes of these entities
        keys: Vec<String>,
        #[command(flatten)]
        consent: Consent,
    },
    /// Drop a subscription, with its backlog
    Drop {
        #[command(flatten)]
        named: Named,
        #[command(flatten)]
        consent: Consent,
    },
}

#[derive(Args)]
pub(crate) struct Named {
    kind: String,
    /// The subscription's name
    name: String,
}

pub(crate) async fn run(command: Subscriptions, store: &Store, output: &mut Output) -> Result<()> {
    let db = store.open().await?;
    match command {
        Subscriptions::List => list(&db, output).await,
        Subscriptions::Follow { named, create, limit, consent } => {
            let Named { kind, name } = &named;
            if !create {
                // This fails if there is no such subscription.
                db.set_aside(kind, name).try_next().await?;
                consent.ask(format_args!("The other consumers of {name:?} will not get the changes that this writes. Go on?"))?;
            }
            let subscription = db.subscribe_dynamic(kind, name).await?;
            let outcome = follow(subscription, limit.unwrap_or(u64::MAX), output).await;
            db.close().await?;
            outcome
        }
        Subscriptions::SetAside(named) => list_set_aside(&db, &named, output).await,
        Subscriptions::Retry { named, keys } => {
            let count = for_each(chosen(&db, &named, &keys)?, SetAside::retry).await?;
            say(format_args!("changes retried: {count}"));
            Ok(())
        }
        Subscriptions::Discard { named, keys, consent } => {
            let changes = chosen(&db, &named, &keys)?;
            consent.ask("No consumer will ever get these changes. Discard them?")?;
            let count = for_each(changes, SetAside::discard).await?;
            say(format_args!("changes discarded: {count}"));
            Ok(())
        }
        Subscriptions::Drop { named: Named { kind, name }, consent } => {
            consent.ask(format_args!(
                "Drop the subscription {name:?} to {kind:?}, with its backlog, for good?"
            ))?;
            Ok(db.unsubscribe(&kind, &name).await?)
        }
    }
}

async fn list(db: &Datastore, output: &mut Output) -> Result<()> {
    let mut table = Table::new(output);
    for status in db.subscriptions().await? {
        let state = match status.state {
            IndexState::Ready => "ready",
            IndexState::Dropping => "dropping",
            _ => "starting",
        };
        table.row(&status, || {
            [
                ("kind", status.kind.clone()),
                ("subscription", status.name.clone()),
                ("state", state.to_owned()),
                ("backlog", status.backlog.to_string()),
                ("set aside", status.set_aside.to_string()),
                ("oldest", status.oldest.map_or_else(String::new, |time| format!("{time:.0}"))),
            ]
        })?;
    }
    table.finish()
}

/// A change is acknowledged only once its line has been written.
async fn follow(
    mut subscription: Subscription<Dynamic>,
    limit: u64,
    output: &mut Output,
) -> Result<()> {
    let mut interrupted = pin!(tokio::signal::ctrl_c());
    let mut acknowledgements = FuturesUnordered::new();
    for _ in 0..limit {
        let change = match select(pin!(subscription.next()), &mut interrupted).await {
            Either::Left((change, _)) => change?,
            Either::Right(_) => break,
        };
        write_line(&change, output)?;
        acknowledgements.push(tokio::spawn(change.ack()));
        while let Some(outcome) = next_finished(&mut acknowledgements).await {
            outcome.map_err(Failure::failed)??;
        }
    }
    while let Some(outcome) = acknowledgements.next().await {
        outcome.map_err(Failure::failed)??;
    }
    Ok(())
}

/// The output of a future that has finished. It waits for one only if too many are running.
async fn next_finished<F: Future>(running: &mut FuturesUnordered<F>) -> Option<F::Output> {
    if running.len() < MOST_UNFINISHED {
        running.next().now_or_never()?
    } else {
        running.next().await
    }
}

fn write_line(change: &Delivery<Dynamic>, output: &mut Output) -> Result<()> {
    let key = change.key().as_any();
    let entity = |properties| json::entity(key, properties);
    output.json(&json!({
        "id": change.id(),
        "time": change.time(),
        "attempts": change.attempts(),
        "before": change.before().map(entity),
        "after": change.after().map(entity),
    }))?;
    output.flush()
}

async fn list_set_aside(db: &Datastore, named: &Named, output: &mut Output) -> Result<()> {
    let mut changes = chosen(db, named, &[])?;
    let mut table = Table::new(output);
    while let Some(change) = changes.try_next().await? {
        table.row(&change, || {
            [
                ("key", format!("{:?}", change.key)),
                ("made", format!("{:.0}", change.time)),
                ("attempts", change.attempts.to_string()),
                ("waiting", change.waiting.to_string()),
                ("reason", change.reason.clone()),
            ]
        })?;
    }
    table.finish()
}

type Changes = BoxStream<'static, kinstore::Result<SetAside>>;

/// The set-aside changes of the entities with these keys, or of every entity if there are no keys.
fn chosen(db: &Datastore, named: &Named, keys: &[String]) -> Result<Changes> {
    let keys = keys.iter().map(|key| Gql::key(key, "")).collect::<kinstore::Result<Vec<_>>>()?;
    let is_chosen =
        move |change: &SetAside| std::future::ready(keys.is_empty() || keys.contains(&change.key));
    Ok(db.set_aside(&named.kind, &named.name).try_filter(is_chosen).boxed())
}

async fn for_each(
    mut changes: Changes,
    action: impl AsyncFn(&SetAside) -> kinstore::Result<()>,
) -> Result<u64> {
    let mut count = 0;
    while let Some(change) = changes.try_next().await? {
        action(&change).await?;
        count += 1;
    }
    Ok(count)
}
