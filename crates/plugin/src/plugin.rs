use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Setup;

/// Any error. `?` converts to it, and so does `"text".into()`.
///
/// ```
/// # use warmlane_plugin::Error;
/// fn queue_length(page: &[u8]) -> Result<u32, Error> {
///     let number = str::from_utf8(page)?.strip_prefix("queue ").ok_or("the page has no queue")?;
///     Ok(number.parse()?)
/// }
///
/// assert_eq!(queue_length(b"queue 3")?, 3);
/// assert_eq!(queue_length(b"").unwrap_err().to_string(), "the page has no queue");
/// # Ok::<(), Error>(())
/// ```
pub type Error = Box<dyn std::error::Error + Send + Sync>;

/// A type that a profile can name. What it does comes from the roles that it also implements.
///
/// ```
/// use warmlane_plugin::*;
/// use warmlane_testkit::Harness;
///
/// /// Drops the endpoints whose KV cache is nearly full.
/// #[config]
/// struct Config {
///     /// The most that may be in use, from 1 to 100.
///     #[default(90)]
///     max_percent: u8,
/// }
///
/// struct RoomFilter {
///     max_usage: f64,
/// }
///
/// impl Plugin for RoomFilter {
///     type Config = Config;
///
///     fn build(Config { max_percent }: Config, setup: &mut Setup<'_>) -> Result<Self, Error> {
///         let is_percent = (1..=100).contains(&max_percent);
///         InvalidParameter::check("maxPercent", is_percent, "must be from 1 to 100")?;
///         if max_percent == 100 {
///             setup.warn("a maxPercent of 100 keeps every endpoint");
///         }
///         Ok(Self { max_usage: f64::from(max_percent) / 100.0 })
///     }
/// }
///
/// impl Filter for RoomFilter {
///     fn filter(&self, _: &InferenceRequest, _: &RequestState, pods: &mut Vec<Candidate<'_>>) {
///         pods.retain(|pod| pod.kv_usage().is_none_or(|usage| usage <= self.max_usage));
///     }
/// }
///
/// register!("room-filter", RoomFilter: Filter);
///
/// let refusal = Harness::refusal("room-filter", "maxPercent: 0");
/// assert_eq!(refusal, "maxPercent: must be from 1 to 100");
/// assert_eq!(Harness::new("room-filter", "maxPercent: 100").warnings().len(), 1);
/// ```
pub trait Plugin: Sized + Send + Sync + 'static {
    /// The shape of its `parameters`: a struct marked [`#[config]`](macro@crate::config), which may be
    /// the plugin itself.
    type Config: DeserializeOwned + Serialize + JsonSchema;

    /// Checks `config` and makes the plugin. This does no I/O, so that a profile can be checked offline.
    fn build(config: Self::Config, setup: &mut Setup<'_>) -> Result<Self, Error>;
}

/// An error from [`Plugin::build`] that is reported at the line of one parameter.
///
/// ```
/// # use warmlane_plugin::InvalidParameter;
/// let sample_rate = 1.5;
/// let is_share = (0.0..=1.0).contains(&sample_rate);
/// let error = InvalidParameter::check("sampleRate", is_share, "must be from 0 to 1").unwrap_err();
/// assert_eq!((error.name(), error.problem()), ("sampleRate", "must be from 0 to 1"));
/// ```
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
