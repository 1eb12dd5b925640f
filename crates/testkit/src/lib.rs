//! Builds requests, endpoints and a scripted world for tests of Warmlane plugins.
//!
//! Whatever goes wrong here panics, and so fails the test.
//!
//! ```
//! # use warmlane_plugin::*;
//! # #[config]
//! # struct IdleFilter {}
//! # impl Plugin for IdleFilter {
//! #     type Config = Self;
//! #     fn build(config: Self, _: &mut Setup<'_>) -> Result<Self, Error> { Ok(config) }
//! # }
//! # impl Filter for IdleFilter {
//! #     fn filter(&self, _: &InferenceRequest, _: &RequestState, pods: &mut Vec<Candidate<'_>>) {
//! #         pods.retain(|pod| pod.waiting() == Some(0));
//! #     }
//! # }
//! use warmlane_testkit::{Harness, Pod, request};
//!
//! register!("idle-filter", IdleFilter: Filter);
//!
//! let pods = [Pod::new("busy").waiting(3), Pod::new("idle").waiting(0)];
//! assert_eq!(Harness::new("idle-filter", "").filter(&request(), &pods), [1]);
//! ```

#![expect(clippy::disallowed_methods, reason = "this crate is what `Host` calls in a test")]
#![expect(
    clippy::expect_used,
    clippy::missing_panics_doc,
    clippy::panic,
    reason = "a panic is how a test fails"
)]

mod harness;
mod pod;
mod reply;
mod request;
mod serve;
mod world;

pub use harness::Harness;
pub use pod::{Pod, candidates};
pub use reply::Reply;
pub use request::{RequestBuilder, chat, post, request, request_of_tokens, request_with_prompt};
pub use serve::Served;
pub use world::TestWorld;
