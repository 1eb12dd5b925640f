//! The scorer that estimates what a request will cost on each endpoint.

mod backlog;
mod engine_model;
mod estimate;
mod fleet;
mod popularity;
mod slowdown;
mod time_cost_scorer;
