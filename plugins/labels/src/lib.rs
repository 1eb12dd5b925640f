//! Plugins that choose endpoints by their labels.
