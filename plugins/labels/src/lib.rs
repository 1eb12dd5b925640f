//! Plugins that choose endpoints by their labels.

mod by_label;
mod context_length_aware;
mod header_label_scorer;
mod label_selector_filter;
mod role_filters;
mod rollout_screener;
mod selector;
mod syntax;
mod topology;
mod topology_extractor;
mod topology_filter;
mod topology_scorer;
