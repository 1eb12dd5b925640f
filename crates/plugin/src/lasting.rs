use std::any::{Any, TypeId};
use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

/// The state that one pipeline's plugins hand on to those of the next.
///
/// It passes only from a pipeline to the one that replaces it. So a profile that fails to load keeps no
/// state, and a plugin that is removed and added again starts afresh rather than with stale endpoints.
#[derive(Clone, Default)]
pub struct LastingState(BTreeMap<Owner, Arc<dyn Any + Send + Sync>>);

/// A plugin's type and name, and the type of its state.
type Owner = (&'static str, String, TypeId);

struct Kept<S, T> {
    settings: S,
    state: Arc<T>,
}

impl LastingState {
    pub(crate) fn has<T: Any>(&self, type_name: &'static str, name: &str) -> bool {
        self.0.contains_key(&(type_name, name.to_owned(), TypeId::of::<T>()))
    }

    /// Drops what an earlier attempt to build the plugin `name` asked for.
    pub(crate) fn forget(&mut self, name: &str) {
        self.0.retain(|(_, owner, _), _| owner != name);
    }

    /// The `T` that `inherited` has for this plugin with equal `settings`, or else a new one.
    pub(crate) fn take_over<S: PartialEq + Any + Send + Sync, T: Any + Send + Sync>(
        &mut self,
        inherited: &Self,
        (type_name, name): (&'static str, &str),
        settings: S,
        create: impl FnOnce() -> T,
    ) -> Arc<T> {
        let owner = (type_name, name.to_owned(), TypeId::of::<T>());
        let kept = inherited.0.get(&owner).and_then(|kept| kept.downcast_ref::<Kept<S, T>>());
        let state = kept
            .filter(|kept| kept.settings == settings)
            .map_or_else(|| Arc::new(create()), |kept| kept.state.clone());
        self.0.insert(owner, Arc::new(Kept { settings, state: state.clone() }));
        state
    }
}

impl fmt::Debug for LastingState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.0.keys().map(|(_, name, _)| name)).finish()
    }
}
