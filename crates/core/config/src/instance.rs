//! One plugin, from its type and parameters to its roles.

use std::any::Any;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;

use warmlane_plugin::InvalidParameter;
use warmlane_plugin::runtime::{
    Assembly, BuildError, Declarations, Listing, Named, Registration, Role, Roles,
};
use warmlane_yaml::{Error, Node};

use crate::catalogue;
use crate::problem::Report;

/// Bounds the faults that are sought in one plugin's parameters.
const MAX_ATTEMPTS: usize = 32;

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

    /// Builds an instance, or reports all that is wrong with it.
    pub(crate) fn build<'a>(
        &mut self,
        type_name: &str,
        name: &str,
        origin: Origin<'a>,
        report: &mut Report,
    ) -> Option<Instance<'a>> {
        let registration = catalogue::find(&self.registrations, type_name);
        let place = origin.node().get("type").unwrap_or(origin.node());
        let registration = report.ok(registration.map_err(|cause| place.error(cause)))?;
        let mut parameters = origin.parameters().cloned().unwrap_or_default();
        let mut error = match self.attempt(registration, name, &parameters, origin) {
            Ok((roles, declarations)) => {
                return Some(Instance {
                    name: name.into(),
                    registration,
                    origin,
                    roles,
                    declarations,
                });
            }
            Err(error) => error,
        };
        report.errors.push(error.clone());

        // An attempt stops at its first fault, so the next is found by leaving that one out.
        for _ in 0..MAX_ATTEMPTS {
            if !parameters.remove_faulty(&error) {
                break;
            }
            let removed = error;
            error = self.attempt(registration, name, &parameters, origin).err()?;
            // An error about a value that holds the one removed may come only from its absence.
            if !is_within(removed.path(), error.path()) {
                report.errors.push(error.clone());
            }
        }
        None
    }

    fn attempt(
        &mut self,
        registration: &Registration,
        name: &str,
        parameters: &Node,
        origin: Origin<'_>,
    ) -> Result<(Roles, Declarations), Error> {
        // Slots that a panic leaves half filled are harmless, since the load then fails.
        let build = AssertUnwindSafe(|| registration.build(name, parameters, &mut self.assembly));
        panic::catch_unwind(build)
            .unwrap_or_else(|payload| Err(panic_error(&*payload)))
            .map_err(|error| locate(error, name, origin))
    }
}

fn is_within(path: &str, outer: &str) -> bool {
    path.strip_prefix(outer).is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
}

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
