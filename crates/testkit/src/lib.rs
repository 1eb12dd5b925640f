//! Builds requests, endpoints and a scripted world for tests of Warmlane plugins.
//!
//! Whatever goes wrong here panics, and so fails the test.

#![expect(clippy::disallowed_methods, reason = "in a test, this crate is the world")]
#![expect(
    clippy::expect_used,
    clippy::missing_panics_doc,
    clippy::panic,
    reason = "a panic is how a test fails"
)]

mod harness;
mod pod;
mod request;
mod world;

pub use harness::Harness;
pub use pod::{Pod, candidates};
pub use request::{request, request_of_tokens, request_with_prompt};
pub use world::TestWorld;
