/// A plugin that declares this as its product may be listed in `dataLayer.sources`, though it has no
/// page to poll. It stands for the events that every endpoint watcher gets anyway.
#[derive(Debug)]
pub struct EndpointEvents;
