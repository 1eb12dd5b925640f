//! What is inside each sealed entry. The tags are a stored format.

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Message {
    /// What the sender shares, and in what form. A replica heeds only its own kind.
    #[prost(string, tag = "1")]
    pub(crate) layout: String,
    /// A batch of changes for each kind of state, in the order of the layout.
    #[prost(bytes = "vec", repeated, tag = "2")]
    pub(crate) parts: Vec<Vec<u8>>,
    #[prost(message, optional, tag = "3")]
    pub(crate) report: Option<Report>,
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
