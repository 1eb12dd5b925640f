//! The admin port: recent decisions, the status page and the `explain` command.
//!
//! A [`Journal`] observes each decision of the director, [`Admin`] serves it on a port, and
//! [`Explain`] is that port's client. None of them holds a prompt or a plugin's parameters.

#![expect(clippy::disallowed_methods, reason = "a port and its client are the real world")]

mod drain;
mod explain;
mod guard;
mod journal;
mod profile_status;
mod recording;
mod response;
mod routes;
mod sampling;
mod view;

use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};

pub use explain::Explain;
pub use journal::Journal;
pub use profile_status::ProfileStatus;
pub use routes::Admin;

/// Where the admin port listens, and where `explain` looks for it, unless they are told otherwise.
pub const DEFAULT_ADDRESS: SocketAddr =
    SocketAddr::V4(SocketAddrV4::new(Ipv4Addr::LOCALHOST, 9004));
