use std::any::Any;
use std::fmt;
use std::marker::PhantomData;

/// Typed values that live as long as one request, and belong to it alone.
///
/// A plugin gets its [`Key`]s from [`Setup`](crate::Setup) when it is built.
///
/// ```
/// # use warmlane_plugin::*;
/// # use warmlane_testkit::{Harness, Pod, Reply, chat};
/// # #[config]
/// # struct Config {}
/// /// Measures how much text the clients who leave early had been sent.
/// struct WasteMeter {
///     sent: Key<usize>,
///     wasted: Counter,
/// }
///
/// impl Plugin for WasteMeter {
///     type Config = Config;
///
///     fn build(_: Config, setup: &mut Setup<'_>) -> Result<Self, Error> {
///         let wasted = setup.counter("wasted_bytes", "Text of answers that were abandoned.");
///         Ok(Self { sent: setup.request_state(), wasted })
///     }
/// }
///
/// impl PostResponse for WasteMeter {
///     fn wants_chunks(&self) -> bool {
///         true
///     }
///
///     fn on_chunk(
///         &self,
///         _: &InferenceRequest,
///         state: &mut RequestState,
///         response: &InferenceResponse<'_>,
///     ) {
///         let bytes: usize = response.deltas.iter().map(|delta| delta.text.len()).sum();
///         match state.get_mut(self.sent) {
///             Some(sent) => *sent += bytes,
///             None => state.insert(self.sent, bytes),
///         }
///     }
///
///     fn on_end(
///         &self,
///         _: &InferenceRequest,
///         state: &mut RequestState,
///         _: &InferenceResponse<'_>,
///         outcome: Outcome,
///     ) {
///         if let (Outcome::Cancelled, Some(sent)) = (outcome, state.remove(self.sent)) {
///             self.wasted.add(sent as u64);
///         }
///     }
/// }
///
/// register!("waste-meter", WasteMeter: PostResponse);
///
/// let mut meter = Harness::new("waste-meter", "");
/// meter.serve(chat("Hi"), &Pod::many(1), &Reply::streamed(["Hel", "lo"]).abandoned());
/// assert_eq!(meter.metric("wasted_bytes_total", &[]), 5.0);
/// ```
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
///
/// ```
/// # use std::time::Instant;
/// # use warmlane_plugin::*;
/// struct Keys {
///     /// No other plugin sees this.
///     sent_at: Key<Instant>,
///     /// Its default producer is added to a profile that lacks it.
///     prefix: Key<PrefixMatch>,
///     /// This has a value only if the profile has its producer anyway.
///     cost: Key<RequestCost>,
/// }
///
/// fn keys(setup: &mut Setup<'_>) -> Keys {
///     Keys {
///         sent_at: setup.request_state(),
///         prefix: setup.needs(None),
///         cost: setup.reads_if_present(None),
///     }
/// }
/// ```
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
