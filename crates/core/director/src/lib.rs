//! A request from its first header to its last byte. The director knows no transport.
//!
//! A driver calls these in order:
//!
//! 1. [`Director::begin`] takes the headers and gives a [`Request`], [`Request::check_headers`] may refuse
//!    it at once, and [`Request::push`] adds the body.
//! 2. [`Request::dispatch`] parses it, finds its model's [`Route`], picks an endpoint, and waits in the queue if that has no room. It
//!    starts an attempt, and gives a [`Dispatch`] that says what to send, or else a [`LocalReply`].
//! 3. If that attempt fails, [`Request::retry`] may start another. Only a driver that sends the request
//!    itself calls it.
//! 4. [`Request::on_headers`] and [`Request::on_chunk`] show it the response. Dropping it ends the request.
//!
//! Each [`Observer`] is told of every step.

mod access;
mod admission;
mod attempt;
mod authentication;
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
mod local_reply;
mod model_list;
mod observer;
mod parsing;
mod pick;
mod plugin_failure;
mod pod_key;
mod preview;
mod queue;
mod recovery;
mod relay;
mod request;
mod response;
mod retry;
mod retry_budget;
mod route;
mod route_table;
mod routing;
mod scheduler;
mod shortlist;
mod stored;
mod subset;
mod tenants;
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
pub use local_reply::LocalReply;
pub use observer::{Ending, Event, Observer, Watcher};
pub use pod_key::PodKey;
pub use preview::Preview;
pub use queue::{Awaited, QueueError, Standing, TicketStub};
pub use recovery::{ProxyRetries, Recovery};
pub use request::Request;
pub use route::Route;
pub use route_table::{RouteTable, Served, Target};
pub use subset::Subset;
pub use timers::SCHEDULING_SECONDS;
pub use trust::Trust;
