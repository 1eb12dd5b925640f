use std::fmt;
use std::sync::Arc;

use schemars::Schema;
use schemars::generate::SchemaSettings;
use warmlane_yaml::Node;

use crate::setup::{Assembly, Declarations, Kind};
use crate::{
    Admitter, Authenticator, DataProducer, DataSource, Discovery, EndpointWatcher, Error,
    Estimator, Extractor, FairnessPolicy, Filter, HealthPolicy, Identifier, OrderingPolicy, Parser,
    Picker, Plugin, PostResponse, PreRequest, ProfileHandler, ReleasePolicy, Replicated,
    RetryPolicy, SaturationDetector, Scorer, Setup, UsageLimitPolicy, Worker,
};

/// Registers a [`Plugin`] under a type name, with the roles that it implements.
///
/// `register!("zone-scorer", ZoneScorer: Scorer + PostResponse)` is all that most plugins need.
/// Ending with `, default for T` makes it the one that is added when a profile lacks a producer of
/// the datum `T`, or a plugin in the role `T` (as in `dyn Picker`).
///
/// A crate's registrations count only if the crate is linked: say `use its_name as _;` in the binary.
///
/// ```
/// # use warmlane_plugin::*;
/// # use warmlane_testkit::{Harness, Pod, request};
/// # #[config]
/// # struct HealthFilter {}
/// # impl Plugin for HealthFilter {
/// #     type Config = Self;
/// #     fn build(config: Self, _: &mut Setup<'_>) -> Result<Self, Error> { Ok(config) }
/// # }
/// # impl Filter for HealthFilter {
/// #     fn filter(&self, _: &InferenceRequest, _: &RequestState, _: &mut Vec<Candidate<'_>>) {}
/// # }
/// # impl PostResponse for HealthFilter {}
/// register!("health-filter", HealthFilter: Filter + PostResponse);
///
/// assert_eq!(Harness::new("health-filter", "").filter(&request(), &Pod::many(2)), [0, 1]);
/// ```
#[macro_export]
macro_rules! register {
    ($name:literal, $plugin:ty: $role:ident $(+ $more:ident)* $(, default for $default:ty)? $(,)?) => {
        $crate::runtime::inventory::submit! {
            $crate::runtime::Registration::new::<$plugin>($name, module_path!(), &[stringify!($role) $(, stringify!($more))*], |parameters, setup| {
                let plugin = $crate::runtime::Registration::instantiate::<$plugin>(parameters, setup)?;
                Ok($crate::runtime::Roles::default()
                    .with::<dyn $crate::$role>(plugin.clone())
                    $(.with::<dyn $crate::$more>(plugin.clone()))*)
            })
            $(.default_for($crate::runtime::Kind::of::<$default>))?
        }
    };
}

/// One type of plugin that is linked into the binary.
#[derive(Debug)]
pub struct Registration {
    type_name: &'static str,
    module: &'static str,
    roles: &'static [&'static str],
    build: Build,
    schema: fn() -> Schema,
    default_for: Option<fn() -> Kind>,
}

type Build = fn(&Node, &mut Setup<'_>) -> Result<Roles, BuildError>;

inventory::collect!(Registration);

impl Registration {
    /// Used by [`register!`].
    pub const fn new<P: Plugin>(
        type_name: &'static str,
        module: &'static str,
        roles: &'static [&'static str],
        build: Build,
    ) -> Self {
        let schema = || {
            let settings = SchemaSettings::default().with(|it| it.inline_subschemas = true);
            settings.into_generator().into_root_schema_for::<P::Config>()
        };
        Self { type_name, module, roles, build, schema, default_for: None }
    }

    /// Used by [`register!`].
    #[must_use]
    pub const fn default_for(self, kind: fn() -> Kind) -> Self {
        Self { default_for: Some(kind), ..self }
    }

    /// Used by [`register!`].
    pub fn instantiate<P: Plugin>(
        parameters: &Node,
        setup: &mut Setup<'_>,
    ) -> Result<Arc<P>, BuildError> {
        let config = parameters.deserialize().map_err(BuildError::Parameters)?;
        setup.declarations.parameters = serde_json::to_value(&config).unwrap_or_default();
        P::build(config, setup).map(Arc::new).map_err(BuildError::Plugin)
    }

    /// Every registration, sorted, since link order must decide nothing.
    pub fn all() -> Vec<&'static Self> {
        let mut all: Vec<&Self> = inventory::iter::<Self>.into_iter().collect();
        all.sort_by_key(|registration| (registration.type_name, registration.module));
        all
    }

    /// The registration that is the default for a datum or a role.
    pub fn default_of(kind: Kind) -> Option<&'static Self> {
        Self::all().into_iter().find(|registration| registration.default_kind() == Some(kind))
    }

    /// The name that profiles use.
    pub fn type_name(&self) -> &'static str {
        self.type_name
    }

    /// The Rust module that registered it.
    pub fn module(&self) -> &'static str {
        self.module
    }

    /// The names of its roles, as it lists them.
    pub fn roles(&self) -> &'static [&'static str] {
        self.roles
    }

    /// The datum or the role that it is the default for.
    pub fn default_kind(&self) -> Option<Kind> {
        self.default_for.map(|kind| kind())
    }

    /// The JSON Schema of its parameters, with their defaults. Its description is the plugin's.
    pub fn schema(&self) -> Schema {
        (self.schema)()
    }

    /// Builds the instance `name` as part of `assembly`.
    pub fn build(
        &self,
        name: &str,
        parameters: &Node,
        assembly: &mut Assembly,
    ) -> Result<(Roles, Declarations), BuildError> {
        assembly.lasting.forget(name);
        let declarations = Declarations::default();
        let default_producer = |kind| Self::default_of(kind).map_or("", Self::type_name);
        let mut setup =
            Setup { type_name: self.type_name, name, assembly, declarations, default_producer };
        let roles = (self.build)(parameters, &mut setup)?;
        match setup.declarations.errors.pop() {
            Some(error) => Err(BuildError::Plugin(error.into())),
            None => Ok((roles, setup.declarations)),
        }
    }
}

/// Why a plugin could not be built.
#[derive(Debug, thiserror::Error)]
pub enum BuildError {
    /// The parameters do not have the shape of its config.
    #[error(transparent)]
    Parameters(warmlane_yaml::Error),
    /// The plugin refused them.
    #[error("{0}")]
    Plugin(Error),
}

/// One of the traits that a plugin can implement, as in `dyn Scorer`.
pub trait Role: 'static {
    /// Its place in `roles`.
    fn slot(roles: &Roles) -> &Option<Arc<Self>>;
    /// Its place in `roles`, to fill.
    fn slot_mut(roles: &mut Roles) -> &mut Option<Arc<Self>>;
}

macro_rules! roles {
    ($($field:ident: $role:ident),* $(,)?) => {
        /// One plugin instance, under each role that it has.
        #[derive(Clone, Default)]
        pub struct Roles {
            $($field: Option<Arc<dyn $role>>,)*
        }

        $(impl Role for dyn $role {
            fn slot(roles: &Roles) -> &Option<Arc<Self>> {
                &roles.$field
            }

            fn slot_mut(roles: &mut Roles) -> &mut Option<Arc<Self>> {
                &mut roles.$field
            }
        })*
    };
}

roles! {
    authenticator: Authenticator,
    parser: Parser,
    identifier: Identifier,
    saturation_detector: SaturationDetector,
    usage_limit_policy: UsageLimitPolicy,
    ordering_policy: OrderingPolicy,
    fairness_policy: FairnessPolicy,
    data_producer: DataProducer,
    admitter: Admitter,
    profile_handler: ProfileHandler,
    filter: Filter,
    scorer: Scorer,
    picker: Picker,
    release_policy: ReleasePolicy,
    estimator: Estimator,
    pre_request: PreRequest,
    retry_policy: RetryPolicy,
    health_policy: HealthPolicy,
    post_response: PostResponse,
    discovery: Discovery,
    data_source: DataSource,
    extractor: Extractor,
    endpoint_watcher: EndpointWatcher,
    worker: Worker,
    replicated: Replicated,
}

impl Roles {
    /// Adds the role `R`.
    #[must_use]
    pub fn with<R: Role + ?Sized>(mut self, plugin: Arc<R>) -> Self {
        *R::slot_mut(&mut self) = Some(plugin);
        self
    }

    /// The plugin in the role `R`, if it has that role.
    pub fn get<R: Role + ?Sized>(&self) -> Option<Arc<R>> {
        R::slot(self).clone()
    }
}

impl fmt::Debug for Roles {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Roles").finish_non_exhaustive()
    }
}

/// A plugin instance in the role `R`, with the names that logs and metrics know it by.
pub struct Named<R: ?Sized> {
    /// Its name in the profile.
    pub name: Arc<str>,
    /// Its registered type.
    pub type_name: &'static str,
    /// The plugin.
    pub plugin: Arc<R>,
}

impl<R: ?Sized> Clone for Named<R> {
    fn clone(&self) -> Self {
        Self { name: self.name.clone(), type_name: self.type_name, plugin: self.plugin.clone() }
    }
}

impl<R: ?Sized> fmt::Debug for Named<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.name, self.type_name)
    }
}
