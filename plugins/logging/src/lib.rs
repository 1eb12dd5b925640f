//! Plugins that log what requests did.

mod usage_logger;
