//! Shares the prefix index and the load among replicas, through Valkey or Redis.
//!
//! One task syncs with the store every 25 ms, in one round trip: it appends this replica's changes
//! and load to two streams, and reads what the others have appended. No request waits for it. It
//! also writes snapshots of the index periodically, for replicas that start later.

#![expect(clippy::disallowed_methods, reason = "it talks to a real store, in real time")]

mod cipher;
mod kinds;
mod loads;
mod message;
mod metrics;
mod replica;
mod settings;
mod snapshots;
mod state;
mod status;
mod store;
mod stream;

pub use replica::Replica;
pub use settings::{Password, Settings, SettingsError};
