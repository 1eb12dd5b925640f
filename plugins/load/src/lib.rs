//! Plugins that weigh how busy each endpoint is.
