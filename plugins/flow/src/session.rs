use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

/// The agent's session that a request belongs to. It is a hash, since clients choose how long an id is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct AgentSession(u64);

impl AgentSession {
    /// The session `id` of a `tenant`, since two tenants may use the same ids.
    pub(crate) fn within(tenant: &str, id: &str) -> Self {
        Self(xxh3_64_with_seed(id.as_bytes(), xxh3_64(tenant.as_bytes())))
    }

    /// A session that is its own tenant.
    pub(crate) fn of(id: &str) -> Self {
        Self::within(id, id)
    }
}
