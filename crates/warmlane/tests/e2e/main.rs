//! The real binary, seen from outside: through a real Envoy, through its own HTTP listener, and
//! over ext_proc.

#![cfg(test)]
#![expect(clippy::disallowed_methods, reason = "these tests run real processes and sockets")]

mod admin;
mod affinity;
mod bad_input;
mod demo;
mod endings;
mod envoy_modes;
mod flags;
mod forwarding;
mod pool;
mod ports;
mod protocol;
mod recording;
mod reference;
mod reloading;
mod shutdown;
mod simulate;
mod support;
mod tls;
