//! The scorer that estimates what a request will cost on each endpoint.

mod engine_model;
mod estimate;
mod fleet;
mod ledger;
mod pace;
mod popularity;
mod time_cost_scorer;
