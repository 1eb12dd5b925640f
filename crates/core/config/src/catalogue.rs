//! The plugin types that the binary has.

use warmlane_plugin::runtime::Registration;
use warmlane_yaml::nearest_name;

use crate::{migration, missing_types};

pub(crate) const LINKING_HINT: &str =
    "a plugin's crate is linked only if the binary says `use its_name as _;`";

/// The one of `registrations` for `type_name`, or why there is not exactly one.
pub fn find(
    registrations: &[&'static Registration],
    type_name: &str,
) -> Result<&'static Registration, String> {
    let mut claims = registrations.iter().filter(|claim| claim.type_name() == type_name);
    match (claims.next(), claims.next()) {
        (Some(only), None) => Ok(only),
        (Some(first), Some(second)) => Err(format!(
            "the type `{type_name}` is registered twice, by `{}` and by `{}`; rename one",
            first.module(),
            second.module(),
        )),
        (None, _) => Err(explain_missing(type_name).unwrap_or_else(|| {
            let known: Vec<_> = registrations.iter().map(|other| other.type_name()).collect();
            let suggestion = nearest_name(type_name, &known)
                .map(|nearest| format!("; did you mean `{nearest}`?"))
                .unwrap_or_default();
            let type_name = type_name.escape_debug();
            format!("unknown plugin type `{type_name}`{suggestion} ({LINKING_HINT})")
        })),
    }
}

/// Why `type_name` is not registered, if it is or was one of upstream's.
pub(crate) fn explain_missing(type_name: &str) -> Option<String> {
    let renamed = migration::new_type_name(type_name);
    let renamed = renamed.map(|new| format!("`{type_name}` is the old name of `{new}`"));
    renamed.or_else(|| missing_types::explain(type_name))
}

/// Every type, sorted by name, unless two claim one name.
pub fn all() -> Result<Vec<&'static Registration>, String> {
    let all = Registration::all();
    all.iter().map(|registration| find(&all, registration.type_name())).collect()
}
