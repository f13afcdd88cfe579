//! Argon2id, off the threads that serve requests.

use argon2::Argon2;
use argon2::password_hash::phc::PasswordHash;
use argon2::password_hash::{PasswordHasher, PasswordVerifier};
use tokio::sync::Semaphore;

use crate::models;
use crate::problem::{Problem, Result};

const SHORTEST: usize = 8;
/// Each hash takes 19 MiB, so only a few run at once.
static TURNS: Semaphore = Semaphore::const_new(4);

/// Refuses what cannot be anyone's password.
pub(crate) fn check(password: &str) -> Result<()> {
    models::text::<1_000>(password).map_err(|message| Problem::invalid("password", message))
}

pub(crate) async fn hash(password: String) -> Result<String> {
    check(&password)?;
    if password.chars().count() < SHORTEST {
        let message = format!("is too short (minimum is {SHORTEST} characters)");
        return Err(Problem::invalid("password", message));
    }
    let hash = in_turn(move || Argon2::default().hash_password(password.as_bytes())).await?;
    Ok(hash.map_err(Problem::internal)?.to_string())
}

pub(crate) async fn matches(password: String, hash: &str) -> Result<bool> {
    let hash = PasswordHash::new(hash).map_err(Problem::internal)?;
    in_turn(move || Argon2::default().verify_password(password.as_bytes(), &hash).is_ok()).await
}

async fn in_turn<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    let turn = TURNS.acquire().await.map_err(Problem::internal)?;
    // The work goes on if its client hangs up, so the turn goes with it.
    let task = tokio::task::spawn_blocking(move || {
        let _turn = turn;
        work()
    });
    task.await.map_err(Problem::internal)
}
