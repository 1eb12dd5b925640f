use std::sync::Arc;

use crate::lasting::LastingState;
use crate::policy::Policies;
use crate::queueing::FlowControl;
use crate::registry::{Named, Registration};
use crate::{
    Admitter, Authenticator, DataProducer, DataSource, Discovery, EndpointWatcher, Estimator,
    Extractor, Filter, HealthPolicy, Identifier, Key, Parser, Picker, PostResponse, PreRequest,
    PrefixMatch, ProfileHandler, Replicated, RetryPolicy, Scorer, Worker,
};

/// Built and checked plugins, in the order that they run.
#[derive(Clone, Debug)]
pub struct Pipeline {
    /// With none, every client is let in.
    pub authenticator: Option<Named<dyn Authenticator>>,
    /// The first that claims a request's path decides its API. With none, every known path is read.
    pub parsers: Vec<Named<dyn Parser>>,
    /// The profile's own objectives and rewrites.
    pub policies: Policies,
    /// In the order declared.
    pub identifiers: Vec<Named<dyn Identifier>>,
    /// What happens at saturation.
    pub flow_control: FlowControl,
    /// Each after the producers whose data it reads, and otherwise in the order declared.
    pub producers: Vec<Named<dyn DataProducer>>,
    /// In the order declared.
    pub admitters: Vec<Named<dyn Admitter>>,
    /// Decides which profiles run.
    pub handler: Named<dyn ProfileHandler>,
    /// The scheduling profiles.
    pub profiles: Vec<Profile>,
    /// What says how long work takes.
    pub estimator: Option<Named<dyn Estimator>>,
    /// In the order declared, implied plugins last.
    pub pre_request: Vec<Named<dyn PreRequest>>,
    /// With none, no attempt is made again.
    pub retry_policy: Option<Named<dyn RetryPolicy>>,
    /// With none, no endpoint is demoted.
    pub health_policy: Option<Named<dyn HealthPolicy>>,
    /// In the order declared, implied plugins last.
    pub post_response: Vec<Named<dyn PostResponse>>,
    /// The plugins that work on the pool.
    pub data_layer: DataLayer,
    /// The plugins whose state replicas share.
    pub replicated: Vec<Named<dyn Replicated>>,
    /// Where the prefix match that routing goes by is kept, if any plugin produces one.
    pub prefix_match: Option<Key<PrefixMatch>>,
    /// Every plugin, in the order declared, implied plugins last.
    pub plugins: Vec<Listing>,
    /// What the next pipeline takes over.
    pub lasting: LastingState,
}

impl Pipeline {
    /// A pipeline that only schedules.
    pub fn new(handler: Named<dyn ProfileHandler>, profiles: Vec<Profile>) -> Self {
        Self {
            authenticator: None,
            parsers: Vec::new(),
            policies: Policies::default(),
            identifiers: Vec::new(),
            flow_control: FlowControl::default(),
            producers: Vec::new(),
            admitters: Vec::new(),
            handler,
            profiles,
            estimator: None,
            pre_request: Vec::new(),
            retry_policy: None,
            health_policy: None,
            post_response: Vec::new(),
            data_layer: DataLayer::default(),
            replicated: Vec::new(),
            prefix_match: None,
            plugins: Vec::new(),
            lasting: LastingState::default(),
        }
    }
}

/// One plugin instance, as `warmlane check` and the status page show it.
#[derive(Clone, Debug)]
pub struct Listing {
    /// Its name in the profile.
    pub name: Arc<str>,
    /// Its type.
    pub registration: &'static Registration,
    /// Whether it was added, rather than declared.
    pub is_implied: bool,
    /// Its parameters, with the defaults filled in. They may hold secrets.
    pub parameters: serde_json::Value,
}

/// One way to rank endpoints.
#[derive(Clone, Debug)]
pub struct Profile {
    /// Its name.
    pub name: Arc<str>,
    /// In the order listed.
    pub filters: Vec<Named<dyn Filter>>,
    /// Each with its weight.
    pub scorers: Vec<(Named<dyn Scorer>, f64)>,
    /// Turns the weighted sums into a pick.
    pub picker: Named<dyn Picker>,
}

/// The plugins that work apart from any request.
#[derive(Clone, Debug, Default)]
pub struct DataLayer {
    /// Where endpoints come from, if the profile says.
    pub discovery: Option<Named<dyn Discovery>>,
    /// What is polled on each endpoint.
    pub sources: Vec<Source>,
    /// The plugins that are told when an endpoint changes.
    pub watchers: Vec<Named<dyn EndpointWatcher>>,
    /// The plugins that work in the background.
    pub workers: Vec<Named<dyn Worker>>,
}

/// A page to poll, and the plugins that read it.
#[derive(Clone, Debug)]
pub struct Source {
    /// Fetches the page.
    pub source: Named<dyn DataSource>,
    /// Read it, in order.
    pub extractors: Vec<Named<dyn Extractor>>,
    /// The types and parameters of them all. A reload that leaves this the same keeps the scraped metrics.
    pub settings: Arc<str>,
}
