//! What a client is told when a plugin fails its request.

use warmlane_types::{ErrorCode, Rejection};

/// It names the `plugin`, and leaves the cause to the log.
pub(crate) fn plugin_failed(code: ErrorCode, plugin: &str) -> Rejection {
    Rejection::new(code, format!("the plugin {plugin} failed"))
}
