//! Having one of a store's processes vacuum it, about once a day.
//!
//! An entity of the store's own says when the next vacuum is due. The process that is first to put
//! that time off has *claimed* the vacuum, and keeps putting it off while it works. If it dies, the
//! time comes and another goes on. Vacuums may overlap, so a wrong clock costs only requests.

use std::pin::pin;
use std::time::Duration;

use futures_util::future::{Either, select};
use tokio::time::sleep;
use tracing::{Instrument, debug_span};

use super::pass::{CHECKPOINTS, add_checkpoint_kind};
use crate::database::Store;
use crate::values::{AnyKey, Error, ErrorKind, Result, Stored, Type, Value};
use crate::write::{Action, Expect, Keep, Mutation};

/// The time from the end of one vacuum to the start of the next.
const PERIOD: Duration = Duration::from_secs(24 * 60 * 60);
/// How long a claim lasts unless it is renewed.
const CLAIM: Duration = Duration::from_secs(30 * 60);
const DUE: &str = "due";

/// The schedule as it was read.
struct Schedule {
    /// How long it is until the next vacuum.
    wait: Duration,
    /// What a write must find, for nobody to have changed the schedule since.
    unchanged: Expect,
}

/// Waits until a vacuum is due, and runs it unless another process is first.
pub(super) async fn vacuum_when_due(store: &Store) -> Result<()> {
    let schedule = Schedule::load(store).await?;
    sleep(schedule.wait).await;
    // The vacuum that is due now deals with the writes so far, whichever process runs it.
    store.cleanup.may_have_strays.lower();
    add_checkpoint_kind(store).await?;
    match put_off(store, CLAIM, schedule.unchanged).await {
        Err(error) if is_overtaken(&error) => return Ok(()),
        claimed => claimed?,
    }

    let vacuum = store.backend.vacuum().instrument(debug_span!("vacuum"));
    let removed = match select(vacuum, pin!(keep_claim(store))).await {
        Either::Left((removed, _)) => removed?,
        Either::Right((failure, _)) => return Err(failure),
    };
    tracing::debug!(removed, "vacuumed in the background");
    put_off(store, PERIOD, Expect::Anything).await
}

/// Returns only if the claim cannot be renewed.
async fn keep_claim(store: &Store) -> Error {
    loop {
        sleep(CLAIM / 3).await;
        if let Err(error) = put_off(store, CLAIM, Expect::Anything).await {
            return error;
        }
    }
}

impl Schedule {
    async fn load(store: &Store) -> Result<Self> {
        let Some(stored) = store.deadline().read(store.backend.get(&key())).await? else {
            return Ok(Self { wait: Duration::ZERO, unchanged: Expect::Absent });
        };
        let due = stored.record().find(DUE.as_bytes())?;
        let due =
            due.ok_or_else(|| Error::corrupt("the vacuum's schedule"))?.number(Type::Timestamp)?;
        let micros = due.saturating_sub(store.now()).try_into().unwrap_or(0);
        // A time that a wrong clock has set far ahead must not end all vacuums.
        let wait = Duration::from_micros(micros).min(PERIOD);
        Ok(Self { wait, unchanged: Expect::Version(stored.version()) })
    }
}

/// Makes the next vacuum due this long from now.
async fn put_off(store: &Store, wait: Duration, expect: Expect) -> Result<()> {
    let due = store.now().saturating_add(wait.as_micros().try_into().unwrap_or(i64::MAX));
    let stored = Stored::internal(&key(), store.new_version(), &[(DUE, Value::Timestamp(due))])?;
    let put = Mutation::new(key(), expect, Action::Put(stored, Keep::Nothing));
    for outcome in store.backend.write([put].into(), &store.deadline()).await {
        outcome?;
    }
    Ok(())
}

fn is_overtaken(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Conflict | ErrorKind::AlreadyExists | ErrorKind::NotFound)
}

fn key() -> AnyKey {
    AnyKey::new(CHECKPOINTS, "vacuum")
}
