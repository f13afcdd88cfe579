//! The real backend on a simulated service. One seed drives the order, delay and loss of every
//! request, and every crash, so a seed that fails does so again.
//!
//! `KINSTORE_SEEDS=1000..2000` chooses the seeds; the default is the first few hundred.

mod articles;
mod cleanup;
mod costs;
mod deploys;
mod documents;
mod history;
mod jobs;
mod orders;
mod outages;
mod process;
mod requests;
mod service;
mod sign_ups;
mod transactions;

use std::ops::Range;

use self::service::World;
use crate::rules::{REMOVED, Rule};

/// What was wrong with a run, if anything.
type Verdict = Result<(), String>;

fn seeds() -> Range<u64> {
    seeds_or(0..500)
}

fn seeds_or(default: Range<u64>) -> Range<u64> {
    let Ok(seeds) = std::env::var("KINSTORE_SEEDS") else { return default };
    let (start, end) = seeds.split_once("..").expect("a range such as 7..8");
    start.parse().unwrap()..end.parse().unwrap()
}

fn simulate(seed: u64, scenario: impl AsyncFnOnce(World) -> Verdict) -> (Verdict, World) {
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    let world = World::new(seed);
    let verdict = runtime.unwrap().block_on(scenario(world.clone()));
    (verdict, world)
}

/// Simulates a scenario that must succeed.
fn run(seed: u64, scenario: impl AsyncFnOnce(World) -> kinstore::Result<()>) {
    let scenario = async |world| scenario(world).await.map_err(|error| format!("{error:?}"));
    assert_eq!(simulate(seed, scenario).0, Ok(()), "seed {seed}");
}

#[test]
fn no_write_is_lost_and_no_query_is_wrong() {
    let mut resumed_vacuums = 0;
    for seed in seeds() {
        let (verdict, world) = simulate(seed, documents::scenario);
        assert_eq!(verdict, Ok(()), "seed {seed}");
        resumed_vacuums += world.lock().resumed_vacuums;
    }
    assert!(resumed_vacuums >= seeds().count() / 50, "only {resumed_vacuums} vacuums were resumed");
}

#[test]
fn transactions_are_serializable() {
    let mut races_to_resolve = 0;
    for seed in seeds() {
        let (verdict, world) = simulate(seed, transactions::scenario);
        assert_eq!(verdict, Ok(()), "seed {seed}");
        races_to_resolve += world.lock().races_to_resolve;
    }
    assert!(
        races_to_resolve >= seeds().count() / 10,
        "two processes seldom resolved one commit at once"
    );
}

#[test]
fn random_deploys_lose_nothing_and_leave_every_opener_whole() {
    for seed in seeds_or(0..250) {
        assert_eq!(simulate(seed, deploys::scenario).0, Ok(()), "seed {seed}");
    }
}

#[test]
fn racing_sign_ups_give_each_name_one_owner() {
    for seed in seeds_or(0..150) {
        assert_eq!(simulate(seed, sign_ups::scenario).0, Ok(()), "seed {seed}");
    }
}

#[test]
fn totals_and_searches_stay_exact_through_their_deploy() {
    for seed in seeds_or(0..200) {
        assert_eq!(simulate(seed, articles::scenario).0, Ok(()), "seed {seed}");
    }
}

#[test]
fn a_reference_and_a_migration_hold_through_their_deploy() {
    for seed in seeds_or(0..200) {
        assert_eq!(simulate(seed, orders::scenario).0, Ok(()), "seed {seed}");
    }
}

#[test]
fn no_change_is_missed_or_overtaken_and_no_watch_rests_on_an_old_state() {
    for seed in seeds_or(0..200) {
        assert_eq!(simulate(seed, jobs::scenario).0, Ok(()), "seed {seed}");
    }
}

#[test]
fn a_worker_ends_when_its_consumers_have_gone() {
    assert_eq!(simulate(0, jobs::passing_consumers).0, Ok(()));
}

#[test]
fn a_seed_replays() {
    let trace = |seed| simulate(seed, documents::scenario).1.lock().trace.clone();
    assert!((0..10).all(|seed| trace(seed) == trace(seed)) && trace(0) != trace(1));
    // These processes clean up in the background.
    let trace = |seed| simulate(seed, deploys::scenario).1.lock().trace.clone();
    assert!((0..10).all(|seed| trace(seed) == trace(seed)));
}

#[test]
fn removing_any_rule_is_caught() {
    use Rule::*;
    for rule in [
        WriteAhead,
        Stamps,
        Tombstones,
        SequenceFirst,
        Fence,
        Generation,
        RewriteAbsent,
        WriteIds,
        CheckRows,
        Validate,
        ValidateRows,
        ValidateRanges,
        Pointers,
        Lease,
        MissingRows,
        StraysByEtag,
    ] {
        REMOVED.set(Some(rule));
        let fault = |seed| match rule {
            Validate | ValidateRows | ValidateRanges => {
                simulate(seed, transactions::scenario).0.err()
            }
            MissingRows => simulate(seed, deploys::delete_after_a_prune).0.err(),
            StraysByEtag => simulate(seed, outages::overlapping_vacuums).0.err(),
            _ => simulate(seed, documents::scenario).0.err(),
        };
        let caught = (0..3_000).find_map(|seed| Some((seed, fault(seed)?)));
        let Some(caught) = caught else { panic!("nothing failed without {rule:?}") };
        println!("{rule:?}: {caught:?}");
    }
}
