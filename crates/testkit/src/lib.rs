//! Builds requests, endpoints and a scripted world for tests of Warmlane plugins.
//!
//! Whatever goes wrong here panics, and so fails the test.

#![expect(clippy::disallowed_methods, reason = "in a test, this crate is the world")]

mod pod;
mod request;
mod world;

pub use pod::{Pod, candidates};
pub use request::{request, request_of_tokens, request_with_prompt};
pub use world::TestWorld;
