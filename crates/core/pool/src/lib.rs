//! The live set of endpoints, their in-flight load and their scraped metrics.
//!
//! The pool holds the only counts of what is in flight. They change only through a [`Booking`], which
//! takes back what it added when it is dropped.

mod booking;
mod context;
mod demotion;
mod discovery;
mod export;
mod health;
mod member;
mod members;
mod pool;
mod scrape;
#[cfg(test)]
mod tests;

pub use booking::Booking;
pub use context::PoolSettings;
pub use discovery::DiscoveryRunner;
pub use export::SCHEDULER_ATTEMPTS;
pub use health::Activity;
pub use member::Member;
pub use members::{Members, Snapshot};
pub use pool::Pool;
