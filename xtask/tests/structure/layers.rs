//! A crate depends only on its own layer and on earlier ones. Its tests may use any crate.

use std::path::Path;

use crate::packages::PACKAGES;

/// The folders of each layer.
const LAYERS: [&[&str]; 10] = [
    &["crates/sdk", "crates/plugin"],
    &["crates/formats"],
    &["crates/core"],
    &["crates/testkit"],
    &["plugins"],
    &["crates/drivers"],
    &["crates/platform"],
    &["crates/lab"],
    &["crates/warmlane"],
    &["xtask"],
];

/// Dependencies that the layers allow and we do not, with the reason.
const FORBIDDEN: [(&str, &str, &str); 6] = [
    ("plugins", "plugins", "plugins pass data through the SDK, so that any can be replaced"),
    ("plugins", "crates/core/director", "a user's plugin could not"),
    ("plugins", "crates/core/pool", "a user's plugin could not"),
    ("crates/drivers", "plugins", "the profile chooses the plugins"),
    ("crates/platform", "plugins", "the profile chooses the plugins"),
    ("", "crates/testkit", "it is only for tests"),
];

#[test]
fn every_dependency_keeps_to_the_layers() {
    let mut errors = Vec::new();
    for package in PACKAGES.iter() {
        assert!(layer(&package.folder).is_some(), "{} is in no layer", package.folder.display());
        for dependency in &package.dependencies {
            errors.extend(objection(&package.folder, dependency).map(|reason| {
                format!("{} must not depend on {}: {reason}", package.name, dependency.display())
            }));
        }
    }
    assert!(errors.is_empty(), "{errors:#?}");
    let director = PACKAGES.iter().find(|it| it.name == "warmlane-director").unwrap();
    assert!(director.dependencies.contains(&"crates/plugin".into()), "the scan missed this");
}

#[test]
fn a_dependency_on_a_later_layer_or_a_forbidden_one_is_found() {
    for (from, to, is_allowed) in [
        ("crates/core/director", "crates/core/pool", true),
        ("plugins/prefix", "crates/core/prefix-cache", true),
        ("crates/core/director", "crates/drivers/proxy", false),
        ("crates/plugin", "crates/formats/parser", false),
        ("crates/platform/admin", "crates/lab/sim", false),
        ("plugins/cost", "plugins/prefix", false),
        ("plugins/cost", "crates/core/director", false),
        ("crates/warmlane", "crates/testkit", false),
    ] {
        assert_eq!(objection(from.as_ref(), to.as_ref()).is_none(), is_allowed, "{from} on {to}");
    }
}

fn layer(folder: &Path) -> Option<usize> {
    LAYERS.iter().position(|layer| layer.iter().any(|it| folder.starts_with(it)))
}

/// Why the crate in the folder `from` must not depend on the one in `to`.
fn objection(from: &Path, to: &Path) -> Option<&'static str> {
    let rule = FORBIDDEN.iter().find(|rule| from.starts_with(rule.0) && to.starts_with(rule.1));
    rule.map(|rule| rule.2).or((layer(to) > layer(from)).then_some("that is a later layer"))
}
