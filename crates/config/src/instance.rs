//! One plugin, from its type and parameters to its roles.

use std::any::Any;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;

use warmlane_plugin::InvalidParameter;
use warmlane_plugin::runtime::{
    Assembly, BuildError, Declarations, Listing, Named, Registration, Role, Roles,
};
use warmlane_yaml::{Error, Node, nearest_name};

/// A plugin that has been built.
#[derive(Debug)]
pub(crate) struct Instance<'a> {
    pub(crate) name: Arc<str>,
    pub(crate) registration: &'static Registration,
    pub(crate) origin: Origin<'a>,
    pub(crate) roles: Roles,
    pub(crate) declarations: Declarations,
}

impl Instance<'_> {
    pub(crate) fn has_role<R: Role + ?Sized>(&self) -> bool {
        self.roles.get::<R>().is_some()
    }

    pub(crate) fn listing(&self) -> Listing {
        Listing {
            name: self.name.clone(),
            registration: self.registration,
            is_implied: !self.origin.is_declared(),
            parameters: self.declarations.parameters.clone(),
        }
    }

    pub(crate) fn in_role<R: Role + ?Sized>(&self) -> Option<Named<R>> {
        Some(Named {
            name: self.name.clone(),
            type_name: self.registration.type_name(),
            plugin: self.roles.get()?,
        })
    }
}

/// Why the pipeline has an instance.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Origin<'a> {
    /// It is an item of `plugins`.
    Declared { entry: &'a Node, parameters: Option<&'a Node> },
    /// It is a default that this node called for.
    Implied(&'a Node),
}

impl<'a> Origin<'a> {
    /// Where to report a problem with the instance.
    pub(crate) fn node(self) -> &'a Node {
        match self {
            Self::Declared { entry: node, .. } | Self::Implied(node) => node,
        }
    }

    pub(crate) fn parameters(self) -> Option<&'a Node> {
        match self {
            Self::Declared { parameters, .. } => parameters,
            Self::Implied(_) => None,
        }
    }

    pub(crate) fn is_declared(self) -> bool {
        matches!(self, Self::Declared { .. })
    }
}

/// Builds the instances of one pipeline.
#[derive(Debug)]
pub(crate) struct Factory {
    registrations: Vec<&'static Registration>,
    pub(crate) assembly: Assembly,
}

impl Factory {
    pub(crate) fn new(assembly: Assembly) -> Self {
        Self { registrations: Registration::all(), assembly }
    }

    pub(crate) fn has_type(&self, type_name: &str) -> bool {
        self.registrations.iter().any(|registration| registration.type_name() == type_name)
    }

    pub(crate) fn build<'a>(
        &mut self,
        type_name: &str,
        name: &str,
        origin: Origin<'a>,
    ) -> Result<Instance<'a>, Error> {
        let registration = self
            .registration(type_name)
            .map_err(|cause| origin.node().get("type").unwrap_or(origin.node()).error(cause))?;
        let no_parameters = Node::default();
        let parameters = origin.parameters().unwrap_or(&no_parameters);
        // Slots that a panic leaves half filled are harmless, since the load then fails.
        let (roles, declarations) = panic::catch_unwind(AssertUnwindSafe(|| {
            registration.build(name, parameters, &mut self.assembly)
        }))
        .unwrap_or_else(|payload| Err(panic_error(&*payload)))
        .map_err(|error| locate(error, name, origin))?;
        Ok(Instance { name: name.into(), registration, origin, roles, declarations })
    }

    fn registration(&self, type_name: &str) -> Result<&'static Registration, String> {
        let mut claims = self.registrations.iter().filter(|claim| claim.type_name() == type_name);
        match (claims.next(), claims.next()) {
            (Some(only), None) => Ok(only),
            (Some(first), Some(second)) => Err(format!(
                "the type `{type_name}` is registered twice, by `{}` and by `{}`; rename one",
                first.module(),
                second.module(),
            )),
            (None, _) => {
                let known: Vec<_> =
                    self.registrations.iter().map(|other| other.type_name()).collect();
                let suggestion = nearest_name(type_name, &known)
                    .map(|nearest| format!("; did you mean `{nearest}`?"))
                    .unwrap_or_default();
                Err(format!(
                    "unknown plugin type `{}`{suggestion} ({LINKING_HINT})",
                    type_name.escape_debug()
                ))
            }
        }
    }
}

pub(crate) const LINKING_HINT: &str =
    "a plugin's crate is linked only if the binary says `use its_name as _;`";

fn panic_error(payload: &(dyn Any + Send)) -> BuildError {
    let message = payload.downcast_ref::<&str>().copied();
    let message = message.or_else(|| payload.downcast_ref().map(String::as_str));
    BuildError::Plugin(format!("panicked: {}", message.unwrap_or("no message")).into())
}

/// Places `error` as near to its cause as the profile has a line for.
fn locate(error: BuildError, name: &str, origin: Origin<'_>) -> Error {
    let cause = match (error, origin.parameters()) {
        (BuildError::Parameters(error), Some(_)) => return error,
        (BuildError::Parameters(error), None) => format!("parameters: {}", error.cause()),
        (BuildError::Plugin(error), parameters) => {
            if let Some(invalid) = error.downcast_ref::<InvalidParameter>()
                && let Some(node) = parameters.and_then(|root| parameter(root, invalid.name()))
            {
                // The path already ends with the parameter's name.
                return node.error(invalid.problem());
            }
            error.to_string()
        }
    };
    let remark = if origin.is_declared() { "" } else { ", which is added by default," };
    origin.node().error(format!("`{name}`{remark} cannot be built: {cause}"))
}

/// The parameter at a `path` such as `size` or `cache.size`.
fn parameter<'a>(parameters: &'a Node, path: &str) -> Option<&'a Node> {
    path.split('.').try_fold(parameters, Node::get)
}
