//! Plugins that choose endpoints by their labels.

mod by_label;
mod context_length_aware;
mod label_selector_filter;
mod role_filters;
mod syntax;
