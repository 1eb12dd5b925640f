//! One request's life: parse, schedule, dispatch, observe, finish.
//!
//! The director knows no transport. A driver hands it a request in three steps:
//!
//! 1. [`Director::begin`] takes the headers and gives an [`Intake`], which gathers the body.
//! 2. [`Intake::route`] gives a [`Dispatch`] that says where to send it, or a [`Refusal`].
//! 3. The dispatch's [`Flight`] is shown the response. Dropping it ends the request.

mod admission;
mod bounds;
mod budget;
mod decision;
mod director;
mod dry_run;
mod flight;
mod flows;
mod identity;
mod intake;
mod limits;
mod metrics;
mod placing;
mod reading;
mod refusal;
mod response;
mod routing;
mod scheduler;
mod steering;
mod stored;
mod subset;
#[cfg(test)]
mod tests;
mod timers;
mod tracer;
mod trust;

pub use budget::{Budget, Lease};
pub use decision::{
    Considered, Decision, DecisionLog, Ending, FilterRun, Forecast, ProfileRun, ScorerRun,
};
pub use director::{Director, DirectorSettings};
pub use dry_run::DryRun;
pub use flight::Flight;
pub use intake::Intake;
pub use limits::Limits;
pub use refusal::Refusal;
pub use routing::Dispatch;
pub use steering::DESTINATION_HEADER;
pub use subset::Subset;
pub use tracer::{Trace, Tracer};
pub use trust::Trust;
