//! Learns what each endpoint serves, and gives each model a route.
//!
//! Discovery lists endpoints to a [`Catalog`], which asks each for its models. [`Routes`] follows that: it puts each
//! endpoint in the pool of its base model, and tells the director which endpoints serve each name.

mod card;
mod catalog;
mod inquiry;
mod profiles;
mod routes;
mod serving;
mod table;

pub use catalog::{Catalog, CatalogSettings};
pub use profiles::{Build, Profiles};
pub use routes::{MODEL_LABEL, Routes};
