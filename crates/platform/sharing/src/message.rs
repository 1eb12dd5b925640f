//! The plaintext of an entry in the store. The protobuf tags are a stored format: do not change
//! them.

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Message {
    #[prost(message, repeated, tag = "1")]
    pub(crate) parts: Vec<Part>,
    #[prost(message, optional, tag = "2")]
    pub(crate) report: Option<Report>,
}

/// A batch of changes to one kind of state. A replica that lacks the kind skips it.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Part {
    #[prost(string, tag = "1")]
    pub(crate) kind: String,
    #[prost(bytes = "vec", tag = "2")]
    pub(crate) changes: Vec<u8>,
    /// The base model whose route they are of. If it is empty, any route may have their endpoints.
    #[prost(string, tag = "3")]
    pub(crate) model: String,
}

/// What the sender has in flight.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Report {
    #[prost(message, repeated, tag = "1")]
    pub(crate) loads: Vec<EndpointLoad>,
    /// If true, an endpoint that is not listed has no load. If false, its load is unchanged.
    #[prost(bool, tag = "2")]
    pub(crate) is_full: bool,
    /// Whether the sender is shutting down.
    #[prost(bool, tag = "3")]
    pub(crate) is_leaving: bool,
    /// In a full report, the kinds of state for which the sender writes snapshots.
    #[prost(string, repeated, tag = "4")]
    pub(crate) snapshot_kinds: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, prost::Message)]
pub(crate) struct EndpointLoad {
    #[prost(fixed64, tag = "1")]
    pub(crate) endpoint: u64,
    #[prost(uint32, tag = "2")]
    pub(crate) requests: u32,
    #[prost(uint64, tag = "3")]
    pub(crate) tokens: u64,
}
