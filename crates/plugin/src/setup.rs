use std::any::{self, Any, TypeId};
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use warmlane_metrics::{Counter, Family, Gauge, Histogram, Metric, Registry};

use crate::lasting::LastingState;
use crate::{Host, Key};

/// What a plugin can ask for while it is built.
///
/// ```
/// # use std::sync::Arc;
/// # use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
/// # use warmlane_plugin::*;
/// # use warmlane_testkit::{Harness, Pod, Reply, request_of_tokens};
/// # #[config]
/// # struct Config {}
/// struct PromptSizes {
///     longest: Arc<AtomicU64>,
///     longest_gauge: Gauge,
///     sizes: Histogram,
/// }
///
/// impl Plugin for PromptSizes {
///     type Config = Config;
///
///     fn build(_: Config, setup: &mut Setup<'_>) -> Result<Self, Error> {
///         Ok(Self {
///             longest: setup.lasting_state(AtomicU64::default),
///             longest_gauge: setup.gauge("longest_prompt_tokens", "The longest prompt so far."),
///             sizes: setup.histogram("prompt_tokens", "Prompts by size.", &[1e2, 1e3, 1e4]),
///         })
///     }
/// }
///
/// impl PreRequest for PromptSizes {
///     fn pre_request(
///         &self,
///         request: &InferenceRequest,
///         _: &mut RequestState,
///         _: &mut Departure<'_>,
///     ) -> Result<(), Error> {
///         let tokens = request.prompt.tokens();
///         self.sizes.observe(tokens as f64);
///         self.longest_gauge.set(self.longest.fetch_max(tokens, Relaxed).max(tokens) as f64);
///         Ok(())
///     }
/// }
///
/// register!("prompt-sizes", PromptSizes: PreRequest);
///
/// let mut plugin = Harness::new("prompt-sizes", "");
/// plugin.serve(request_of_tokens(900), &Pod::many(1), &Reply::whole("Hello"));
/// let mut plugin = plugin.reload("");
/// plugin.serve(request_of_tokens(100), &Pod::many(1), &Reply::whole("Hello"));
/// assert_eq!(plugin.metric("longest_prompt_tokens", &[]), 900.0);
/// assert_eq!(plugin.metric("prompt_tokens_sum", &[]), 1000.0);
/// ```
#[derive(Debug)]
pub struct Setup<'a> {
    pub(crate) type_name: &'static str,
    pub(crate) name: &'a str,
    pub(crate) assembly: &'a mut Assembly,
    pub(crate) declarations: Declarations,
    /// The type name of the default producer of a kind of data, or `""`.
    pub(crate) default_producer: fn(Kind) -> &'static str,
}

impl Setup<'_> {
    /// This instance's name in the profile.
    pub fn name(&self) -> &str {
        self.name
    }

    /// The way to time, randomness, tasks and I/O. Keep a clone.
    pub fn host(&self) -> &Host {
        &self.assembly.host
    }

    /// The names of the scheduling profiles, in the order declared.
    pub fn profiles(&self) -> &[String] {
        &self.assembly.profiles
    }

    /// The priorities of the profile's objectives and bands, and 0, lowest first. A cluster's
    /// objectives may add others.
    ///
    /// ```
    /// # use warmlane_plugin::Setup;
    /// fn has_sheddable_requests(setup: &Setup<'_>) -> bool {
    ///     setup.priorities().any(|priority| priority < 0)
    /// }
    /// ```
    pub fn priorities(&self) -> impl Iterator<Item = i32> {
        self.assembly.priorities.iter().copied()
    }

    /// A key for this plugin's own per-request state.
    pub fn request_state<T: Any + Send + Sync>(&mut self) -> Key<T> {
        Key::new(self.assembly.slots.private())
    }

    /// Declares that this plugin produces a `T` for others to read.
    pub fn produces<T: Any + Send + Sync>(&mut self) -> Key<T> {
        let datum = Datum { kind: Kind::of::<T>(), producer: self.name.to_owned() };
        let slot = self.assembly.slots.shared(&datum);
        self.declarations.produces.push(datum);
        Key::new(slot)
    }

    /// Declares that this plugin reads the `T` of the instance named `producer`.
    ///
    /// With `None` it is the default producer of `T`, which is added if the profile lacks it.
    pub fn needs<T: Any + Send + Sync>(&mut self, producer: Option<&str>) -> Key<T> {
        self.read(producer, true)
    }

    /// As [`Setup::needs`], but the default producer is not added for this plugin's sake.
    pub fn reads_if_present<T: Any + Send + Sync>(&mut self, producer: Option<&str>) -> Key<T> {
        self.read(producer, producer.is_some_and(|name| !name.is_empty()))
    }

    /// State that outlives a reload: the next instance of this type and name gets the same value.
    ///
    /// A plugin has one value of each type `T`.
    pub fn lasting_state<T: Any + Send + Sync>(&mut self, create: impl FnOnce() -> T) -> Arc<T> {
        self.lasting_state_for((), create)
    }

    /// As [`Setup::lasting_state`], for state that is of no use once `settings` have changed.
    pub fn lasting_state_for<T: Any + Send + Sync>(
        &mut self,
        settings: impl PartialEq + Any + Send + Sync,
        create: impl FnOnce() -> T,
    ) -> Arc<T> {
        let Assembly { inherited, lasting, .. } = &mut *self.assembly;
        if lasting.has::<T>(self.type_name, self.name) {
            let state = Kind::of::<T>();
            let error =
                format!("it has two lasting states of the type {state}; put both in one struct");
            self.declarations.errors.push(error);
        }
        lasting.take_over(inherited, (self.type_name, self.name), settings, create)
    }

    /// Reports a setting that loads but may not do what its author expects.
    pub fn warn(&mut self, message: impl Into<String>) {
        self.declarations.warnings.push(message.into());
    }

    /// A counter on `/metrics`, exported as `NAME_total`. It goes on counting across reloads.
    ///
    /// Each metric has the labels `plugin_name` and `plugin_type`. A name that Prometheus would refuse
    /// fails the build of the plugin.
    pub fn counter(&mut self, name: &'static str, help: &'static str) -> Counter {
        self.counters(name, help, []).with([])
    }

    /// A gauge on `/metrics`.
    pub fn gauge(&mut self, name: &'static str, help: &'static str) -> Gauge {
        self.gauges(name, help, []).with([])
    }

    /// A histogram on `/metrics`, with buckets that end at the rising `bounds`.
    pub fn histogram(
        &mut self,
        name: &'static str,
        help: &'static str,
        bounds: &'static [f64],
    ) -> Histogram {
        self.histograms(name, help, bounds, []).with([])
    }

    /// As [`Setup::counter`], with further `labels`.
    pub fn counters<const N: usize>(
        &mut self,
        name: &'static str,
        help: &'static str,
        labels: [&'static str; N],
    ) -> Family<Counter, N> {
        self.family(name, help, &[], labels)
    }

    /// As [`Setup::gauge`], with further `labels`.
    pub fn gauges<const N: usize>(
        &mut self,
        name: &'static str,
        help: &'static str,
        labels: [&'static str; N],
    ) -> Family<Gauge, N> {
        self.family(name, help, &[], labels)
    }

    /// As [`Setup::histogram`], with further `labels`.
    pub fn histograms<const N: usize>(
        &mut self,
        name: &'static str,
        help: &'static str,
        bounds: &'static [f64],
        labels: [&'static str; N],
    ) -> Family<Histogram, N> {
        if !bounds.is_sorted_by(|low, high| low < high) || !bounds.iter().all(|it| it.is_finite()) {
            self.declarations
                .errors
                .push(format!("the bounds of `{name}` must be finite and rise"));
        }
        self.family(name, help, bounds, labels)
    }

    fn family<T: warmlane_metrics::Kind, const N: usize>(
        &mut self,
        name: &'static str,
        help: &'static str,
        bounds: &'static [f64],
        labels: [&'static str; N],
    ) -> Family<T, N> {
        let metric = Metric::new(name, help, labels).with_bounds(bounds);
        let own = [(PLUGIN_NAME_LABEL, self.name), ("plugin_type", self.type_name)];
        let mut taken = vec![own[0].0, own[1].0, "le"];
        let mut is_valid = is_metric_name(name);
        for label in labels {
            is_valid &= is_metric_name(label) && !taken.contains(&label);
            taken.push(label);
        }
        if is_valid {
            self.declarations.metrics.push(name);
            return self.assembly.host.metrics().family(metric, &own);
        }
        self.declarations.errors.push(format!(
            "the metric `{name}` and its labels must be named with letters, digits and `_`, and no \
             label may repeat or be `plugin_name`, `plugin_type` or `le`"
        ));
        // One bad name would make Prometheus refuse the whole page.
        Registry::default().family(metric, &own)
    }

    fn read<T: Any>(&mut self, producer: Option<&str>, required: bool) -> Key<T> {
        let kind = Kind::of::<T>();
        let default = || (self.default_producer)(kind);
        let producer = producer.filter(|name| !name.is_empty()).unwrap_or_else(|| default());
        let datum = Datum { kind, producer: producer.to_owned() };
        let slot = self.assembly.slots.shared(&datum);
        self.declarations.needs.push(Dependency { datum, required });
        Key::new(slot)
    }
}

/// The label that ties a series to a plugin instance.
pub const PLUGIN_NAME_LABEL: &str = "plugin_name";

fn is_metric_name(name: &str) -> bool {
    name.starts_with(|first: char| !first.is_ascii_digit())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

/// What the plugins of one pipeline share while they are built.
#[derive(Debug)]
pub struct Assembly {
    host: Host,
    profiles: Vec<String>,
    inherited: LastingState,
    /// The roles of each plugin that others may name. Their type is left out, since it depends on this file.
    pub(crate) nameable: BTreeMap<String, Box<dyn Any + Send + Sync>>,
    /// The last name that a plugin asked for in vain.
    pub missing: Option<String>,
    /// See [`Setup::priorities`].
    pub priorities: BTreeSet<i32>,
    /// The request state that they have asked for.
    pub slots: Slots,
    /// The state that they will hand on.
    pub lasting: LastingState,
}

impl Assembly {
    /// Starts a pipeline that has these scheduling `profiles`, and takes over `inherited`.
    pub fn new(host: &Host, profiles: Vec<String>, inherited: LastingState) -> Self {
        Self {
            host: host.clone(),
            profiles,
            inherited,
            nameable: BTreeMap::new(),
            missing: None,
            priorities: BTreeSet::from([0]),
            slots: Slots::default(),
            lasting: LastingState::default(),
        }
    }
}

/// What a plugin said about itself while it was built.
#[derive(Clone, Debug, Default)]
pub struct Declarations {
    /// The data that it produces.
    pub produces: Vec<Datum>,
    /// The data that it reads.
    pub needs: Vec<Dependency>,
    /// The names of the plugins that it calls.
    pub references: Vec<String>,
    /// Its warnings.
    pub warnings: Vec<String>,
    /// Its parameters, with the defaults filled in.
    pub parameters: serde_json::Value,
    /// The names of its metrics.
    pub metrics: Vec<&'static str>,
    /// Its misuses of [`Setup`], any of which fails the build.
    pub(crate) errors: Vec<String>,
}

/// A Rust type that stands for a datum or a role.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Kind {
    id: TypeId,
    path: &'static str,
}

impl Kind {
    /// The kind of `T`.
    pub fn of<T: ?Sized + 'static>() -> Self {
        Self { id: TypeId::of::<T>(), path: any::type_name::<T>() }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.path.rsplit("::").next().unwrap_or(self.path))
    }
}

/// A value that passes between plugins within a request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Datum {
    /// Its Rust type.
    pub kind: Kind,
    /// The instance that produces it; empty if none was named and the kind has no default.
    pub producer: String,
}

/// A datum that a plugin reads.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Dependency {
    /// What it reads.
    pub datum: Datum,
    /// Whether the pipeline must have the producer.
    pub required: bool,
}

/// Hands out the slots of one pipeline's [`RequestState`](crate::RequestState).
#[derive(Debug, Default)]
pub struct Slots(Vec<Option<Datum>>);

impl Slots {
    /// The key of the `T` that `producer` produces.
    pub fn key<T: Any>(&mut self, producer: &str) -> Key<T> {
        Key::new(self.shared(&Datum { kind: Kind::of::<T>(), producer: producer.to_owned() }))
    }

    fn private(&mut self) -> usize {
        self.0.push(None);
        self.0.len() - 1
    }

    fn shared(&mut self, datum: &Datum) -> usize {
        self.0.iter().position(|slot| slot.as_ref() == Some(datum)).unwrap_or_else(|| {
            self.0.push(Some(datum.clone()));
            self.0.len() - 1
        })
    }
}
