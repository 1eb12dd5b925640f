//! The threads that the drivers serve connections on.
//!
//! Each worker has a single-threaded runtime, and a connection stays on one worker with all its streams.
//! That runtime runs every ready stream before the connection's task, so one `write` carries many events.
//! Tokio's multi-thread runtime runs the connection's task as soon as one stream wakes it.
//!
//! Everything else runs on the program's multi-thread runtime, called the background runtime here. So
//! does a pick that would hold up a worker's other streams: see [`run_pick`].

#![expect(clippy::disallowed_methods, reason = "this crate starts and times real threads")]

mod offload;
mod workers;

pub use offload::run_pick;
pub use workers::Workers;
