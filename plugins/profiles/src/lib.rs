//! Plugins that decide which scheduling profiles run.

mod single_profile_handler;
