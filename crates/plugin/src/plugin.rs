use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Error, Setup};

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
