//! Where each route's pipeline comes from.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use warmlane_plugin::runtime::{LastingState, Pipeline};
use warmlane_plugin::{Error, Host};

/// Builds one profile's plugins anew, with the state that they inherit.
pub type Build = Arc<dyn Fn(&Host, LastingState) -> Result<Pipeline, Error> + Send + Sync>;

/// The profiles of a fleet.
#[derive(Clone)]
pub struct Profiles {
    /// That of every model which has none of its own.
    pub main: Build,
    /// By the name of a base model.
    pub by_model: BTreeMap<String, Build>,
}

impl Profiles {
    pub(crate) fn of(&self, model: Option<&str>) -> &Build {
        model.and_then(|model| self.by_model.get(model)).unwrap_or(&self.main)
    }

    pub(crate) fn has_own(&self, model: &str) -> bool {
        self.by_model.contains_key(model)
    }
}

impl fmt::Debug for Profiles {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.by_model.keys()).finish()
    }
}
