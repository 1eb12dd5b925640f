//! Plugins that log what requests did.
