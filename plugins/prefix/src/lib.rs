//! Plugins that route by cached prefix.

mod affinity_filter;
mod approx_producer;
mod no_hit_lru_scorer;
mod prefix_cache_scorer;
