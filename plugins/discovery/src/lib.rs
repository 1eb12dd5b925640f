//! Plugins that find endpoints.
