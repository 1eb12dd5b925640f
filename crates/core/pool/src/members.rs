use std::ops::Deref;
use std::sync::Arc;

use foldhash::HashMap;
use warmlane_types::EndpointKey;

use crate::Member;

/// The members of the pool at one moment.
pub type Snapshot = Arc<Members>;

/// A list of members, in the order of their ids.
#[derive(Debug, Default)]
pub struct Members {
    list: Vec<Arc<Member>>,
    positions: HashMap<EndpointKey, usize>,
}

impl Members {
    /// Where the one with this `key` is in the list.
    pub fn position(&self, key: EndpointKey) -> Option<usize> {
        self.positions.get(&key).copied()
    }
}

impl FromIterator<Arc<Member>> for Members {
    fn from_iter<I: IntoIterator<Item = Arc<Member>>>(members: I) -> Self {
        let list: Vec<_> = members.into_iter().collect();
        Self { positions: list.iter().map(|it| it.endpoint().key()).zip(0..).collect(), list }
    }
}

impl Deref for Members {
    type Target = [Arc<Member>];

    fn deref(&self) -> &[Arc<Member>] {
        &self.list
    }
}
