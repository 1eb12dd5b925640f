use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Setup;

/// Any error. `?` converts to it, and so does `"text".into()`.
pub type Error = Box<dyn std::error::Error + Send + Sync>;

/// A type that a profile can name. What it does comes from the roles that it also implements.
pub trait Plugin: Sized + Send + Sync + 'static {
    /// The shape of its `parameters`: a struct marked [`#[config]`](macro@crate::config), which may be
    /// the plugin itself.
    type Config: DeserializeOwned + Serialize + JsonSchema;

    /// Checks `config` and makes the plugin. This does no I/O, so that a profile can be checked offline.
    fn build(config: Self::Config, setup: &mut Setup<'_>) -> Result<Self, Error>;
}

/// An error from [`Plugin::build`] that is reported at the line of one parameter.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{name}: {problem}")]
pub struct InvalidParameter {
    name: &'static str,
    problem: String,
}

impl InvalidParameter {
    /// The parameter `name`, as spelt in YAML, has this `problem`.
    pub fn new(name: &'static str, problem: impl Into<String>) -> Self {
        Self { name, problem: problem.into() }
    }

    /// Fails unless the parameter `name` `is_valid`. `rule` says what it must be.
    pub fn check(name: &'static str, is_valid: bool, rule: &str) -> Result<(), Self> {
        if is_valid { Ok(()) } else { Err(Self::new(name, rule)) }
    }

    /// The parameter's name.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// What is wrong with it.
    pub fn problem(&self) -> &str {
        &self.problem
    }
}
