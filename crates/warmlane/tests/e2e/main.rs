//! The real binary, seen from outside: through a real Envoy, through its own HTTP listener, and
//! over ext_proc.

#![cfg(test)]
#![expect(clippy::disallowed_methods, reason = "these tests run real processes and sockets")]

mod admin;
mod affinity;
mod api_keys;
mod bad_input;
mod connections;
mod dead_peers;
mod demo;
mod disaggregation;
mod engines;
mod envoy_modes;
mod fallback;
mod flags;
mod flow_control;
mod forwarding;
mod gateways;
mod generations;
mod header_routing;
mod holding;
mod kubernetes;
mod kv_events;
mod limits;
mod models;
mod observability;
mod operating;
mod outcomes;
mod pool;
mod ports;
mod protocol;
mod recipes;
mod recording;
mod reference;
mod reloading;
mod replicas;
mod requests;
mod resuming;
mod retries;
mod rewriting;
mod shutdown;
mod sick_pods;
mod simulate;
mod stored;
mod support;
mod tls;
mod trust;
