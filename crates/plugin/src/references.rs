//! How one plugin calls another that its parameters name.

use std::sync::Arc;

use crate::InvalidParameter;
use crate::registry::{Role, Roles};
use crate::setup::{Assembly, Kind, Setup};

impl Setup<'_> {
    /// The item of `plugins` that has this `name`, in the role `R`. An error is reported at `parameter`.
    ///
    /// Return the error from `build`. If that plugin comes later in the profile, it is then built first, and
    /// `build` runs again.
    ///
    /// ```
    /// # use std::sync::Arc;
    /// # use warmlane_plugin::*;
    /// # use warmlane_testkit::Harness;
    /// # #[config]
    /// # struct Full {}
    /// # impl Plugin for Full {
    /// #     type Config = Self;
    /// #     fn build(config: Self, _: &mut Setup<'_>) -> Result<Self, Error> { Ok(config) }
    /// # }
    /// # impl UsageLimitPolicy for Full {
    /// #     fn ceiling(&self, _: i32) -> f64 { 1.0 }
    /// # }
    /// # register!("full", Full: UsageLimitPolicy);
    /// #[config]
    /// struct Config {
    ///     policy: String,
    /// }
    ///
    /// struct Half(Arc<dyn UsageLimitPolicy>);
    ///
    /// impl Plugin for Half {
    ///     type Config = Config;
    ///
    ///     fn build(config: Config, setup: &mut Setup<'_>) -> Result<Self, Error> {
    ///         Ok(Self(setup.plugin::<dyn UsageLimitPolicy>("policy", &config.policy)?))
    ///     }
    /// }
    ///
    /// impl UsageLimitPolicy for Half {
    ///     fn ceiling(&self, priority: i32) -> f64 {
    ///         self.0.ceiling(priority) / 2.0
    ///     }
    /// }
    ///
    /// register!("half", Half: UsageLimitPolicy);
    ///
    /// let half = Harness::among(&[("inner", &Harness::new("full", ""))], "half", "policy: inner");
    /// assert_eq!(half.unwrap().role::<dyn UsageLimitPolicy>().ceiling(0), 0.5);
    /// ```
    pub fn plugin<R: Role + ?Sized>(
        &mut self,
        parameter: &'static str,
        name: &str,
    ) -> Result<Arc<R>, InvalidParameter> {
        let invalid = |problem: &str| {
            InvalidParameter::new(parameter, format!("`{}` {problem}", name.escape_debug()))
        };
        let roles = self.assembly.nameable.get(name).and_then(|it| it.downcast_ref::<Roles>());
        let Some(plugin) = roles.map(Roles::get::<R>) else {
            self.assembly.missing = Some(name.to_owned());
            return Err(invalid("is not in `plugins`, or is among plugins that name each other"));
        };
        self.declarations.references.push(name.to_owned());
        plugin.ok_or_else(|| invalid(&format!("must have the role {}", Kind::of::<R>())))
    }
}

impl Assembly {
    /// Lets the plugins that are built from now on call the one that has this `name` and these `roles`.
    pub fn offer(&mut self, name: &str, roles: Roles) {
        self.nameable.insert(name.to_owned(), Box::new(roles));
    }
}
