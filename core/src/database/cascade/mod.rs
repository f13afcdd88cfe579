//! What a delete does to the entities that refer to its own.
//!
//! In a transaction, a delete becomes a [plan] of further deletes and changes, after which
//! nothing refers to what has gone. Outside one, a plan that is too large is carried out in
//! [steps].

mod plan;
mod referrers;
mod steps;
