//! Plugins that route by cached prefix.
