//! The ext_proc server that Envoy asks for endpoints.
//!
//! [`ExtProc`] is a service for a tonic server, and speaks the Endpoint Picker Protocol. Each gRPC
//! stream is one HTTP request, and needs no task or channel of its own: polling for the next reply
//! reads the next message.
//!
//! The service frames its own messages instead of using tonic's codec, whose two buffers would each
//! keep the size of the largest message, a prompt, for as long as the answer streams.

#![expect(clippy::disallowed_methods, reason = "a transport runs on the real clock")]

mod authority;
mod batching;
mod caller;
mod connection;
mod ending;
mod exchange;
mod inbox;
mod messages;
mod metrics;
mod modes;
mod outbox;
mod retries;
mod service;
mod session;
mod settings;
mod transport;

pub use batching::Batching;
pub use connection::Connection;
pub use exchange::Exchange;
pub use metrics::StreamMetrics;
pub use service::ExtProc;
pub use settings::ExtProcSettings;
pub use transport::{incoming, transport};
