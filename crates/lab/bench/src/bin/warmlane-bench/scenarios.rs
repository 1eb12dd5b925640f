//! Each module measures one thing and prints its table.

pub(crate) mod director;
pub(crate) mod growth;
pub(crate) mod kv_events;
pub(crate) mod large_pool;
pub(crate) mod live;
pub(crate) mod memory;
pub(crate) mod plan;
pub(crate) mod queue;
pub(crate) mod recipes;
pub(crate) mod replicas;
pub(crate) mod scraping;
pub(crate) mod shapes;
pub(crate) mod sharing;
pub(crate) mod soak;
