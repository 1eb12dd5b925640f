use std::sync::Arc;

use crate::registry::Named;
use crate::{
    DataProducer, DataSource, Discovery, EndpointWatcher, Extractor, Filter, Picker, PostResponse,
    PreRequest, ProfileHandler, Scorer,
};

/// Built and checked plugins, in the order that they run.
#[derive(Clone, Debug)]
pub struct Pipeline {
    /// Each after the producers whose data it reads, and otherwise in the order declared.
    pub producers: Vec<Named<dyn DataProducer>>,
    /// Decides which profiles run.
    pub handler: Named<dyn ProfileHandler>,
    /// The scheduling profiles.
    pub profiles: Vec<Profile>,
    /// In the order declared, implied plugins last.
    pub pre_request: Vec<Named<dyn PreRequest>>,
    /// In the order declared, implied plugins last.
    pub post_response: Vec<Named<dyn PostResponse>>,
    /// The plugins that work on the pool.
    pub data_layer: DataLayer,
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

/// The plugins that find endpoints and learn about them.
#[derive(Clone, Debug, Default)]
pub struct DataLayer {
    /// Where endpoints come from, if the profile says.
    pub discovery: Option<Named<dyn Discovery>>,
    /// What is polled on each endpoint.
    pub sources: Vec<Source>,
    /// Who is told of changes.
    pub watchers: Vec<Named<dyn EndpointWatcher>>,
}

/// A page to poll, and those who read it.
#[derive(Clone, Debug)]
pub struct Source {
    /// Fetches the page.
    pub source: Named<dyn DataSource>,
    /// Read it, in order.
    pub extractors: Vec<Named<dyn Extractor>>,
}
