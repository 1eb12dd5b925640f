//! Plugins that choose endpoints by their labels.

mod label_selector_filter;
mod syntax;
