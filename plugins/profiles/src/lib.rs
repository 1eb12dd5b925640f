//! Plugins that decide which scheduling profiles run.

mod always_deciders;
mod data_parallel_handler;
mod disagg_handler;
mod disaggregation;
mod header_handler;
mod pd_handler;
mod prefix_decider;
mod single_profile_handler;
