use std::sync::Once;

use warmlane_proto::{BodySendMode, ProtocolConfiguration};
use warmlane_types::{ErrorCode, Rejection};

/// How the proxy sends the two bodies, and so how it expects to be answered.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Modes {
    pub(crate) request: BodySendMode,
    pub(crate) response: BodySendMode,
    /// Whether the proxy said so. Envoy does from 1.34.
    pub(crate) are_announced: bool,
}

impl Default for Modes {
    fn default() -> Self {
        let mode = BodySendMode::FullDuplexStreamed;
        Self { request: mode, response: mode, are_announced: false }
    }
}

impl From<ProtocolConfiguration> for Modes {
    fn from(announced: ProtocolConfiguration) -> Self {
        // A mode from a later Envoy is as unusable as the gRPC one.
        let mode = |number| BodySendMode::try_from(number).unwrap_or(BodySendMode::Grpc);
        Self {
            request: mode(announced.request_body_mode),
            response: mode(announced.response_body_mode),
            are_announced: true,
        }
    }
}

impl Modes {
    /// Whether a request may be held for an engine. Envoy times the reply to a buffered request, for 200 ms by
    /// default, and a buffered response hides its first token.
    pub(crate) fn allow_hold(self) -> bool {
        ![self.request, self.response].contains(&BodySendMode::Buffered)
    }

    /// Refuses a mode in which the request would leave before its body has chosen an endpoint.
    pub(crate) fn check(self) -> Result<(), Rejection> {
        if !matches!(self.request, BodySendMode::FullDuplexStreamed | BodySendMode::Buffered) {
            return Err(misconfigured(&format!(
                "its request_body_mode is {}",
                self.request.as_str_name()
            )));
        }
        if self.response == BodySendMode::Grpc {
            return Err(misconfigured("its response_body_mode is not supported"));
        }
        if self.response == BodySendMode::None {
            static WARNED: Once = Once::new();
            WARNED.call_once(|| {
                tracing::warn!(
                    "the proxy's response_body_mode is NONE, so answers are not indexed and a request stops counting \
                     as load at its response headers; set it to FULL_DUPLEX_STREAMED"
                );
            });
        }
        Ok(())
    }
}

/// The error for a proxy whose ext_proc filter cannot work because of `fault`. It is logged once.
pub(crate) fn misconfigured(fault: &str) -> Rejection {
    static LOGGED: Once = Once::new();
    let message = format!(
        "the proxy's ext_proc filter cannot work with the endpoint picker: {fault}; set both body modes to \
         FULL_DUPLEX_STREAMED, and the header and trailer modes to SEND"
    );
    LOGGED.call_once(|| tracing::error!("{message}"));
    Rejection::new(ErrorCode::Internal, message)
}
