//! A request from its first header to its last byte. The director knows no transport.
//!
//! A driver calls these in order:
//!
//! 1. [`Director::begin`] takes the headers and gives a [`Request`], [`Request::check_limits`] may refuse
//!    it at once, and [`Request::push`] adds the body.
//! 2. [`Request::dispatch`] parses it, picks an endpoint, and waits in the queue if that has no room. It
//!    starts an attempt, and gives a [`Dispatch`] that says what to send, or else a [`Refusal`].
//! 3. If that attempt fails, [`Request::retry`] may start another. Only a driver that sends the request
//!    itself calls it.
//! 4. [`Request::on_headers`] and [`Request::on_chunk`] show it the response. Dropping it ends the request.
//!
//! Each [`Observer`] is told of every step.

mod admission;
mod attempt;
mod budget;
mod context;
mod decision;
mod destination;
mod director;
mod dispatch;
mod dry_run;
mod health;
mod history;
mod identity;
mod limits;
mod observer;
mod parsing;
mod pick;
mod preview;
mod queue;
mod recovery;
mod refusal;
mod relay;
mod request;
mod response;
mod retry;
mod retry_budget;
mod route;
mod scheduler;
mod stored;
mod subset;
mod timers;
mod trust;
mod upload;
mod usable;
mod waiting;

pub use budget::{Budget, Lease};
pub use context::DirectorSettings;
pub use decision::{
    AttemptResult, Considered, Decision, FilterRun, Forecast, ProfileRun, ScorerRun,
};
pub use destination::DESTINATION_HEADER;
pub use director::Director;
pub use dispatch::Dispatch;
pub use dry_run::DryRun;
pub use history::{FailedAttempt, Next};
pub use limits::Limits;
pub use observer::{Ending, Event, Observer, Watcher};
pub use preview::Preview;
pub use queue::QueueError;
pub use recovery::{ProxyRetries, Recovery};
pub use refusal::Refusal;
pub use request::Request;
pub use subset::Subset;
pub use timers::SCHEDULING_SECONDS;
pub use trust::Trust;
