use xxhash_rust::xxh3::xxh3_64;

/// The agent's session that a request belongs to. It is a hash, since clients choose how long an id is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct AgentSession(u64);

impl AgentSession {
    pub(crate) fn of(id: &str) -> Self {
        Self(xxh3_64(id.as_bytes()))
    }
}
