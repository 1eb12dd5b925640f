//! Plugins that turn scores into a pick.
