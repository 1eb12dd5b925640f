//! Simulated pods and the demo, over real sockets.

#![cfg(test)]
#![expect(clippy::disallowed_methods, reason = "these tests use real sockets")]

mod answers;
mod client;
mod demo;
mod server;
