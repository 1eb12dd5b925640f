//! Plugins that find endpoints.

mod endpoint_list;
mod file_discovery;
