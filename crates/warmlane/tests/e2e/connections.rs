//! HTTP connections as clients, balancers and engines use them.

mod clients;
mod pods;
mod websocket;
pub(crate) mod wire;
