//! What the tests share. Every socket is on loopback or in a test's own namespace, and every wait has a bound.

pub(crate) mod body;
pub(crate) mod chat;
pub(crate) mod chromium;
pub(crate) mod client;
pub(crate) mod cluster;
pub(crate) mod envoy;
pub(crate) mod ext_proc;
pub(crate) mod front;
pub(crate) mod metrics;
pub(crate) mod network;
pub(crate) mod pods;
pub(crate) mod process;
pub(crate) mod profile;
#[cfg(feature = "shared-state")]
pub(crate) mod store;
pub(crate) mod tool;
pub(crate) mod wait;
pub(crate) mod warmlane;
