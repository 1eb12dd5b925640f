//! Plugins that decide which scheduling profiles run.
