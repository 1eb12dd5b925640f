//! What is inside each sealed entry. The tags are a stored format.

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
}

/// What the sender has in flight.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Report {
    #[prost(message, repeated, tag = "1")]
    pub(crate) loads: Vec<EndpointLoad>,
    /// Whether an endpoint that is not listed has nothing. Otherwise it has what it had.
    #[prost(bool, tag = "2")]
    pub(crate) is_whole: bool,
    /// Whether this is the sender's last word.
    #[prost(bool, tag = "3")]
    pub(crate) is_leaving: bool,
    /// In a whole report, the kinds of state whose snapshots the sender helps to write.
    #[prost(string, repeated, tag = "4")]
    pub(crate) kept_kinds: Vec<String>,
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
