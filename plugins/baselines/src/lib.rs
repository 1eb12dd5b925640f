//! Routing rules that other routers have published.

mod cache_aware_scorer;
mod dynamo_cost_scorer;
mod least_cost;
mod lmetric_scorer;
mod selective_push;
