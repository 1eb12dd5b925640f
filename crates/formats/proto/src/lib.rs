//! The part of Envoy's external processing protocol that Warmlane speaks: the messages, a server
//! and a client.
//!
//! `cargo xtask codegen` generates all of it from `proto/ext_proc.proto`. Bodies and headers are
//! [`Bytes`](prost::bytes::Bytes), so decoding a message does not copy them.

#[rustfmt::skip]
#[allow(clippy::pedantic, clippy::allow_attributes_without_reason, missing_docs, reason = "generated code")]
mod generated;

pub use generated::*;
