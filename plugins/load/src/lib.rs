//! Plugins that weigh how busy each endpoint is.

mod active_request_scorer;
mod attribute;
mod attribute_filter;
mod attribute_scorer;
mod inflight_load_producer;
mod kv_cache_scorer;
mod load_aware_scorer;
mod lora_affinity_scorer;
mod queue_scorer;
mod request_gauge;
mod running_requests_scorer;
mod token_load_scorer;
mod utilization_filter;
