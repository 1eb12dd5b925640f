//! Plugins that read the model servers' metrics.
//!
//! `metrics-data-source` fetches a page, and `core-metrics-extractor` reads it. A profile gets both
//! unless it names others.

mod combine;
mod core_metrics_extractor;
mod dcgm_data_source;
mod dcgm_extractor;
mod engine;
mod engine_config;
mod fetcher;
mod metrics_data_source;
mod sample;
mod selector;
