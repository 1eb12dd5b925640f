//! Holds requests back, by priority and fairly, while the pool is full.
//!
//! A request asks the [`Gate`] for a [`Ticket`], and keeps it until its load is booked on an endpoint.
//! Until then the ticket counts as load itself, so a burst cannot overshoot. Dropping a ticket, at any
//! point, gives back whatever it holds.
//!
//! Nothing ticks. While requests wait, one task wakes when the pool may have room or a request expires.

mod gate;
mod metrics;
mod queue;
mod state;
#[cfg(test)]
mod tests;
mod turnaway;

pub use gate::{Gate, Ticket};
pub use turnaway::{Reason, Turnaway};
