//! The two ways in which an HTTP client reaches Warmlane.

use std::net::SocketAddr;

use http::Request;

use super::body::Body;
use super::client::{self, Pending, Reply};
use super::envoy::Envoy;
use super::warmlane::Warmlane;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Front {
    Envoy,
    HttpPort,
}

/// Makes two tests of each `async fn(Front)` that it names.
macro_rules! through_both_fronts {
    ($($scenario:ident),+ $(,)?) => {$(
        mod $scenario {
            use $crate::support::envoy::Envoy;
            use $crate::support::front::Front;

            #[tokio::test]
            async fn envoy() {
                if !Envoy::is_missing() {
                    super::$scenario(Front::Envoy).await;
                }
            }

            #[tokio::test]
            async fn http_port() {
                super::$scenario(Front::HttpPort).await;
            }
        }
    )+};
}
pub(crate) use through_both_fronts;

/// A Warmlane and its front.
pub(crate) struct Stack {
    pub(crate) warmlane: Warmlane,
    envoy: Option<Envoy>,
}

impl Stack {
    /// As [`Warmlane::start`], behind `front`.
    pub(crate) async fn start(front: Front, pods: &[SocketAddr], flags: &[&str]) -> Self {
        let warmlane = Warmlane::start(pods, flags).await;
        match front {
            Front::Envoy => Self::behind_envoy(warmlane, &[]).await,
            Front::HttpPort => Self::without_envoy(warmlane),
        }
    }

    pub(crate) fn without_envoy(warmlane: Warmlane) -> Self {
        Self { warmlane, envoy: None }
    }

    /// Puts an Envoy with these `edits` of its configuration in front of `warmlane`.
    pub(crate) async fn behind_envoy(warmlane: Warmlane, edits: &[(&str, &str)]) -> Self {
        let envoy = Envoy::start(warmlane.grpc, edits).await;
        Self::with_envoy(warmlane, envoy)
    }

    pub(crate) fn with_envoy(warmlane: Warmlane, envoy: Envoy) -> Self {
        Self { warmlane, envoy: Some(envoy) }
    }

    pub(crate) fn address(&self) -> SocketAddr {
        self.envoy.as_ref().map_or(self.warmlane.http, |envoy| envoy.address)
    }

    pub(crate) async fn send(&self, request: Request<Body>) -> Pending {
        client::send(self.address(), request).await
    }

    pub(crate) async fn fetch(&self, request: Request<Body>) -> Reply {
        client::fetch(self.address(), request).await
    }
}
