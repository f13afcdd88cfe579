//! kinstore on Azure Table Storage. Programs reach it through `kinstore::open`.
//!
//! The service has one ascending index, and atomic batches of 100 rows of one partition. Any number
//! of processes may share a store, and any of them may die, or have a request delivered late, at
//! any step. `docs/azure.md` explains the protocol as a whole. From the bottom up, the modules are
//! `names`, `service`, `store`, `entity`, `sizes`, `root`, `catalogue`, `scan`, `prepare`, `write`,
//! `ranges`, `reads`, `commit`, `attempt` and `vacuum`.

mod attempt;
mod backend;
mod catalogue;
mod commit;
mod digest;
mod entity;
mod names;
mod prepare;
mod ranges;
mod reads;
mod root;
mod rules;
mod scan;
mod service;
#[cfg(test)]
mod simulation;
mod sizes;
mod store;
mod table;
mod vacuum;
mod write;

pub use kinstore_azure_tables as tables;

pub use crate::backend::{AzureBackend, AzureOptions};
