//! A streaming HTTP proxy over the director, for use without Envoy.
//!
//! It takes HTTP/1.1 and HTTP/2 from clients, with or without TLS, and speaks HTTP/1.1 to the endpoints.

#![expect(clippy::disallowed_methods, reason = "a transport runs on real tasks and sockets")]

mod activity;
mod answer;
mod attempt;
mod body;
mod cause;
mod client;
mod header_limit;
mod headers;
mod keepalive;
mod pods;
mod proxy;
mod resume;
mod server;
mod socket;
mod transport;
mod tunnel;
mod upload;

pub use server::serve;
