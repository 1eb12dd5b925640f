use std::any::Any;
use std::sync::Arc;

use warmlane_metrics::{Counter, Gauge, Histogram};

use crate::registry::{Kind, Registration};
use crate::{Host, Key};

/// What a plugin can ask for while it is built.
#[derive(Debug)]
pub struct Setup<'a> {
    pub(crate) type_name: &'static str,
    pub(crate) name: &'a str,
    pub(crate) host: &'a Host,
    pub(crate) profiles: &'a [String],
    pub(crate) slots: &'a mut Slots,
    pub(crate) declarations: Declarations,
}

impl Setup<'_> {
    /// This instance's name in the profile.
    pub fn name(&self) -> &str {
        self.name
    }

    /// The way to time, randomness, tasks and I/O. Keep a clone.
    pub fn host(&self) -> &Host {
        self.host
    }

    /// The names of the scheduling profiles, in the order declared.
    pub fn profiles(&self) -> &[String] {
        self.profiles
    }

    /// A key for this plugin's own per-request state.
    pub fn request_state<T: Any + Send + Sync>(&mut self) -> Key<T> {
        Key::new(self.slots.private())
    }

    /// Declares that this plugin produces a `T` for others to read.
    pub fn produces<T: Any + Send + Sync>(&mut self) -> Key<T> {
        let datum = Datum { kind: Kind::of::<T>(), producer: self.name.to_owned() };
        let slot = self.slots.shared(&datum);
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

    /// State that outlives the pipeline: the next instance of this type and name gets the same value.
    pub fn lasting_state<T: Any + Send + Sync>(&self, create: impl FnOnce() -> T) -> Arc<T> {
        self.host.lasting_state(self.type_name, self.name, create)
    }

    /// Reports a setting that loads but may not do what its author expects.
    pub fn warn(&mut self, message: impl Into<String>) {
        self.declarations.warnings.push(message.into());
    }

    /// A counter on `/metrics`, labelled with this plugin's name and type.
    pub fn counter(&self, name: &'static str, help: &'static str) -> Counter {
        self.host.metrics().counter(name, help, &self.labels())
    }

    /// A gauge on `/metrics`, labelled with this plugin's name and type.
    pub fn gauge(&self, name: &'static str, help: &'static str) -> Gauge {
        self.host.metrics().gauge(name, help, &self.labels())
    }

    /// A histogram on `/metrics` with the rising upper `bounds`, labelled with this plugin's name and type.
    pub fn histogram(
        &self,
        name: &'static str,
        help: &'static str,
        bounds: &'static [f64],
    ) -> Histogram {
        self.host.metrics().histogram(name, help, bounds, &self.labels())
    }

    fn labels(&self) -> [(&'static str, &str); 2] {
        [("plugin_name", self.name), ("plugin_type", self.type_name)]
    }

    fn read<T: Any>(&mut self, producer: Option<&str>, required: bool) -> Key<T> {
        let kind = Kind::of::<T>();
        let default = || Registration::default_of(kind).map_or("", Registration::type_name);
        let producer = producer.filter(|name| !name.is_empty()).unwrap_or_else(|| default());
        let datum = Datum { kind, producer: producer.to_owned() };
        let slot = self.slots.shared(&datum);
        self.declarations.needs.push(Need { datum, required });
        Key::new(slot)
    }
}

/// What a plugin said about itself while it was built.
#[derive(Clone, Debug, Default)]
pub struct Declarations {
    /// The data that it produces.
    pub produces: Vec<Datum>,
    /// The data that it reads.
    pub needs: Vec<Need>,
    /// Its warnings.
    pub warnings: Vec<String>,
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
pub struct Need {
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
