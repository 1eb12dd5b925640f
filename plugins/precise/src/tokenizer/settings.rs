use std::time::Duration;

use warmlane_plugin::Tls;

use crate::renderers::Renderers;

pub(crate) struct Settings {
    /// Without one, a pod of the pool is asked.
    pub(crate) server: Option<Server>,
    pub(crate) renderers: Renderers,
    pub(crate) model: Option<String>,
    pub(crate) timeout: Duration,
    pub(crate) is_prefill_only: bool,
    /// Whether to ask even if the tokens cannot change the pick.
    pub(crate) is_eager: bool,
}

pub(crate) struct Server {
    pub(crate) host: String,
    pub(crate) port: u16,
    /// What comes before each path.
    pub(crate) prefix: String,
    pub(crate) tls: Option<Tls>,
}
