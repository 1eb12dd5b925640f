//! Plugins that keep a session on one endpoint.

mod affinity;
mod affinity_filter;
mod affinity_scorer;
mod bindings;
mod config;
mod label_split_filter;
mod session_id_producer;
