use std::any::Any;
use std::fmt;
use std::marker::PhantomData;

/// Typed values that live as long as one request, and belong to it alone.
///
/// A plugin gets its [`Key`]s from [`Setup`](crate::Setup) when it is built.
#[derive(Default)]
pub struct RequestState {
    slots: Vec<Option<Box<dyn Any + Send + Sync>>>,
}

impl RequestState {
    /// The value under `key`. There is none if its producer failed or had nothing to say.
    pub fn get<T: Any>(&self, key: Key<T>) -> Option<&T> {
        self.slots.get(key.slot)?.as_ref()?.downcast_ref()
    }

    /// The value under `key`, to change.
    pub fn get_mut<T: Any>(&mut self, key: Key<T>) -> Option<&mut T> {
        self.slots.get_mut(key.slot)?.as_mut()?.downcast_mut()
    }

    /// Puts `value` under `key`.
    pub fn insert<T: Any + Send + Sync>(&mut self, key: Key<T>, value: T) {
        if self.slots.len() <= key.slot {
            self.slots.resize_with(key.slot + 1, || None);
        }
        self.slots[key.slot] = Some(Box::new(value));
    }

    /// Takes the value under `key` out.
    pub fn remove<T: Any>(&mut self, key: Key<T>) -> Option<T> {
        self.slots.get_mut(key.slot)?.take()?.downcast().ok().map(|value| *value)
    }
}

impl fmt::Debug for RequestState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RequestState").finish_non_exhaustive()
    }
}

/// Where a `T` is kept in every request's [`RequestState`].
pub struct Key<T> {
    slot: usize,
    value: PhantomData<fn() -> T>,
}

impl<T> Key<T> {
    pub(crate) fn new(slot: usize) -> Self {
        Self { slot, value: PhantomData }
    }
}

impl<T> Clone for Key<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Key<T> {}

impl<T> fmt::Debug for Key<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Key").field(&self.slot).finish()
    }
}
