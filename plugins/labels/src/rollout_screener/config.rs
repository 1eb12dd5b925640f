use std::collections::BTreeSet;

use warmlane_plugin::{HeaderEdits, InvalidParameter, config};

/// Keeps all of a request's picks on one revision while a `DisaggregatedSet` is rolled out.
///
/// It is listed in `plugins` only, and binds every scheduling profile. A revision can serve if it has
/// a pod in each required role among the endpoints that the request may use, so all those roles must
/// be in the pool. One such revision is drawn by its weight, unless a trusted hop names one in a
/// header. If that one cannot serve, or none can, the request gets 503. The response names the
/// revision in the same header.
#[config]
pub(super) struct Config {
    /// The pods that count.
    pub(super) scope: Scope,
    /// How a revision is chosen.
    pub(super) revision_gating: Gating,
}

#[config]
pub(super) struct Scope {
    /// A label selector, as `kubectl --selector` takes it.
    pub(super) label_selector: String,
}

#[config]
pub(super) struct Gating {
    /// What a revision weighs.
    pub(super) mode: Mode,
    /// The roles that a revision needs: at least one, unless the mode is `disabled`.
    #[default]
    pub(super) required_roles: Vec<String>,
    /// The header that names a revision.
    #[default("x-llm-d-disagg-revision")]
    pub(super) revision_header_name: String,
    /// The label that names a pod's revision.
    #[default("disaggregatedset.x-k8s.io/revision")]
    pub(super) revision_label_key: String,
    /// The label that names a pod's role.
    #[default("disaggregatedset.x-k8s.io/role")]
    pub(super) role_label_key: String,
    /// Draws anew for each request. Otherwise requests from a trusted hop that have the same
    /// `x-llm-d-revision-decision-id`, or else `x-request-id`, draw alike on every replica for as long
    /// as the weights stay the same.
    #[default(false)]
    pub(super) disable_coordination: bool,
}

#[config]
#[derive(Clone, Copy, PartialEq, Eq)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Mode {
    /// Its pods in all required roles.
    Sum,
    /// Its pods in the required role that has the most pods overall, or the first such role.
    MaxRole,
    /// Nothing is drawn, and only the header narrows the endpoints.
    Disabled,
}

impl Mode {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Sum => "sum",
            Self::MaxRole => "max-role",
            Self::Disabled => "disabled",
        }
    }
}

impl Gating {
    /// Checks it, and gives the names that are empty their defaults.
    pub(super) fn checked(mut self) -> Result<Self, InvalidParameter> {
        for (name, default) in [
            (&mut self.revision_header_name, Self::default_revision_header_name()),
            (&mut self.revision_label_key, Self::default_revision_label_key()),
            (&mut self.role_label_key, Self::default_role_label_key()),
        ] {
            if name.is_empty() {
                *name = default;
            }
        }
        InvalidParameter::check(
            "revisionGating.revisionHeaderName",
            HeaderEdits::is_valid_name(&self.revision_header_name),
            "must be the name of a header",
        )?;
        let roles: BTreeSet<_> = self.required_roles.iter().filter(|it| !it.is_empty()).collect();
        let are_roles = !roles.is_empty() && roles.len() == self.required_roles.len();
        InvalidParameter::check(
            "revisionGating.requiredRoles",
            are_roles || self.mode == Mode::Disabled,
            "needs at least one role, and none may be empty or repeated",
        )?;
        Ok(self)
    }
}
