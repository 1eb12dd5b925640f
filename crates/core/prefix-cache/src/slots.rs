use std::ops::{Index, IndexMut};

use foldhash::HashMap;
use warmlane_types::EndpointKey;

/// An endpoint's index in [`Slots`]. Slots are dense, so that a look-up can sum into a vector.
pub(crate) type Slot = usize;

/// A `T` for each endpoint.
#[derive(Debug, Default)]
pub(crate) struct Slots<T> {
    by_endpoint: HashMap<EndpointKey, Slot>,
    /// Each slot's latest endpoint.
    endpoints: Vec<EndpointKey>,
    values: Vec<T>,
    free: Vec<Slot>,
}

impl<T: Default> Slots<T> {
    /// The slot of `endpoint`, which is added if it is new.
    pub(crate) fn add(&mut self, endpoint: EndpointKey) -> Slot {
        *self.by_endpoint.entry(endpoint).or_insert_with(|| {
            let slot = self.free.pop().unwrap_or_else(|| {
                self.values.push(T::default());
                self.endpoints.push(endpoint);
                self.values.len() - 1
            });
            self.endpoints[slot] = endpoint;
            slot
        })
    }

    pub(crate) fn remove(&mut self, endpoint: EndpointKey) {
        if let Some(slot) = self.by_endpoint.remove(&endpoint) {
            self.values[slot] = T::default();
            self.free.push(slot);
        }
    }

    #[inline]
    pub(crate) fn find(&self, endpoint: EndpointKey) -> Option<Slot> {
        self.by_endpoint.get(&endpoint).copied()
    }

    pub(crate) fn endpoint(&self, slot: Slot) -> EndpointKey {
        self.endpoints[slot]
    }

    /// How many endpoints there are.
    pub(crate) fn endpoints(&self) -> usize {
        self.by_endpoint.len()
    }

    /// One more than the highest slot.
    pub(crate) fn end(&self) -> Slot {
        self.values.len()
    }
}

impl<T> Index<Slot> for Slots<T> {
    type Output = T;

    fn index(&self, slot: Slot) -> &T {
        &self.values[slot]
    }
}

impl<T> IndexMut<Slot> for Slots<T> {
    fn index_mut(&mut self, slot: Slot) -> &mut T {
        &mut self.values[slot]
    }
}
