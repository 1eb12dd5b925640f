//! Everything needed to write a Warmlane plugin.
//!
//! A plugin is a type with a [`Plugin::Config`], one or more roles, and a [`register!`] line. A
//! profile then names it by type, and nothing else has to change.
//!
//! ```
//! use warmlane_plugin::{
//!     Candidate, Error, InferenceRequest, Plugin, RequestState, Scorer, Setup, config, register,
//! };
//!
//! /// Prefers the endpoints of one zone.
//! #[config]
//! struct ZoneScorer {
//!     /// The value of the `zone` label to prefer.
//!     zone: String,
//! }
//!
//! impl Plugin for ZoneScorer {
//!     type Config = Self;
//!
//!     fn build(config: Self, _: &mut Setup<'_>) -> Result<Self, Error> {
//!         Ok(config)
//!     }
//! }
//!
//! impl Scorer for ZoneScorer {
//!     fn score(&self, _: &InferenceRequest, _: &RequestState, pods: &[Candidate<'_>], scores: &mut [f64]) {
//!         for (pod, score) in pods.iter().zip(scores) {
//!             *score = f64::from(pod.endpoint().label("zone") == Some(&self.zone));
//!         }
//!     }
//! }
//!
//! register!("zone-scorer", ZoneScorer: Scorer);
//! ```
//!
//! The roles, in the order that a request meets them:
//!
//! | Role | Runs | If it fails or panics |
//! |---|---|---|
//! | [`Parser`] | on the path, if the profile lists it under `requestHandler` | it claims nothing |
//! | [`Authenticator`] | on the headers, before the body is read | 500 |
//! | [`Identifier`] | unless a header gives the fairness id | it is skipped |
//! | [`DataProducer`] | before scheduling, under a deadline | it is skipped |
//! | [`DataProducer::screen`] | after the producers, to narrow the candidates of every profile | 503 |
//! | [`Admitter`] | next, once, under a deadline | 503, since it may be guarding something |
//! | [`ProfileHandler`] | once for each pick, and runs the profiles | the request is refused |
//! | [`Filter`] | in each profile that lists it | 503, since it may be guarding something |
//! | [`Scorer`] | in each profile that lists it | it is skipped |
//! | [`Picker`] | last in its profile | the highest score wins |
//! | [`SaturationDetector`], [`UsageLimitPolicy`], [`ReleasePolicy`] | before a request is queued, released or shed | there is room |
//! | [`OrderingPolicy`], [`FairnessPolicy`] | as a request joins the queue, and as one leaves | first come, first served |
//! | [`PreRequest`] | after the pick, for each attempt | 500, after the other hooks have run |
//! | [`RetryPolicy`] | when an attempt fails | there is no retry |
//! | [`HealthPolicy`] | before each pick, and when an attempt fails or answers | nobody is blamed |
//! | [`PostResponse`] | on headers, on chunks, and once at the end | that call is skipped |
//!
//! A request that waits in the queue is picked for again, so producers, filters, scorers and pickers may see it
//! several times. Count requests in [`PreRequest`].
//!
//! [`Discovery`], [`DataSource`], [`Extractor`] and [`EndpointWatcher`] work on the pool, apart from
//! any request. An [`Estimator`] tells operators what work costs. A [`Worker`] does anything else in the background.
//!
//! # Large pools
//!
//! In a pool of over 256 endpoints, a pick first considers a shortlist: the producers' [favourites](DataProducer::favourites), and
//! some endpoints at random. If the best of those cannot take the request at once, the pick is made again among all. That happens only if every
//! producer, scorer and picker agrees to it, and the profile has no filter or admitter. So a plugin that says nothing sees every endpoint.

mod breakdown;
mod candidate;
mod data;
mod endpoint_events;
mod error;
mod host;
mod isolation;
mod lasting;
mod latency;
mod pipeline;
mod placement;
mod plugin;
mod policy;
mod queueing;
mod references;
mod registry;
mod replication;
mod roles;
mod setup;
mod state;
mod task;
mod zmq;

pub use async_trait::async_trait;
pub use bytes::Bytes;
/// For a plugin's log lines, as in `tracing::info!(model = request.model, "seen")`.
#[doc(no_inline)]
pub use tracing;
/// Makes a struct the `parameters` of a plugin, or a struct or an enum a part of them.
///
/// Keys and variants are spelt in camelCase, and an unknown one is an error. The doc comments are the
/// plugin's reference in `warmlane plugins` and `warmlane schema`.
///
/// ```
/// use warmlane_plugin::config;
///
/// /// Prefers the endpoints of one zone.
/// #[config]
/// struct Config {
///     /// Required.
///     zone: String,
///     /// `otherScore` in YAML.
///     #[default(0.25)]
///     other_score: f64,
///     /// A text converts to the field's type.
///     #[default("zone")]
///     label: String,
///     /// The type's own default: an empty list.
///     #[default]
///     neighbours: Vec<String>,
///     /// `None` unless it is set.
///     limit: Option<u32>,
/// }
/// ```
///
/// A struct without required fields gets a [`Default`] with these values. `struct Config {}` has no
/// parameters, and `struct Config(Other)` has those of `Other`. The attributes of serde and schemars
/// work too, such as `#[serde(rename = "maxTTFT")]`.
///
/// A struct without braces is refused:
///
/// ```compile_fail
/// #[warmlane_plugin::config]
/// struct Config;
/// ```
///
pub use warmlane_macros::config;
pub use warmlane_metrics::{Counter, Family, Gauge, Histogram};
pub use warmlane_types::*;
pub use warmlane_yaml::{GoDuration, InvalidDuration};

pub use breakdown::Breakdown;
pub use candidate::Candidate;
pub use data::{CacheState, Miss, PrefixMatch, RequestCost, StageAdvice, TieredMatch};
pub use error::{Error, InvalidParameter};
pub use host::{FileChanges, Host, PodRequest, PodResponse, Rng, TimedOut, Tls};
pub use latency::{Latency, LatencyPrediction, PredictedTime};
pub use placement::{Departure, Pick, Placement, Profiles, Stage};
pub use plugin::Plugin;
#[doc(hidden)]
pub use replication::Replicated;
pub use roles::access::{Authenticator, Grant};
pub use roles::admission::{
    Admitter, FairnessPolicy, Identifier, OrderingPolicy, QueuedBand, QueuedFlow,
    SaturationDetector, UsageLimitPolicy,
};
pub use roles::estimates::{Estimator, TimeEstimate};
pub use roles::failures::{AttemptReport, HealthPolicy, RetryPolicy, Verdict};
pub use roles::pool::{DataSource, Discovery, EndpointSink, EndpointWatcher, Extractor, Worker};
pub use roles::release::{Need, Preference, ReleasePolicy, Room};
pub use roles::request::{DataProducer, Parser, PostResponse, PreRequest};
pub use roles::scheduling::{Filter, Picker, ProfileHandler, Scorer};
pub use setup::Setup;
pub use state::{Key, RequestState};

/// What Warmlane's own crates use to build and drive plugins. It may change in any release.
#[doc(hidden)]
pub mod runtime {
    pub use {inventory, schemars, serde};

    pub use crate::candidate::Gauges;
    pub use crate::endpoint_events::EndpointEvents;
    pub use crate::host::World;
    pub use crate::isolation::catch_panic;
    pub use crate::lasting::LastingState;
    pub use crate::pipeline::{DataLayer, Listing, Pipeline, Profile, Source};
    pub use crate::policy::{ModelRewrite, Objective, Policies, Rewriting, Rule};
    pub use crate::queueing::{Band, Capacity, FlowControl, Holding, Queueing};
    pub use crate::registry::{BuildError, Named, Registration, Role, Roles};
    pub use crate::replication::{Changes, Outbox};
    pub use crate::setup::{
        Assembly, Datum, Declarations, Dependency, Kind, PLUGIN_NAME_LABEL, Slots,
    };
    pub use crate::task::Task;
    pub use crate::zmq::{Messages, Zmq};
}
