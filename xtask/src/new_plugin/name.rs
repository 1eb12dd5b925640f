//! Which names a new plugin may have. The name is a package's, a crate's, a program's and a type's.

use anyhow::{Result, ensure};

use crate::{standalone, workspace};

const MAX_LENGTH: usize = 64;

/// Rust's keywords and crates, cargo's folders, and YAML's `null`.
const RESERVED: &str = "abstract as async await become box break const continue crate do dyn else \
    enum extern false final fn for gen if impl in let loop macro match mod move mut override priv \
    pub ref return self static struct super trait true try type typeof unsafe unsized use virtual \
    where while yield alloc core proc-macro std test build deps examples incremental null";

pub(super) fn check(name: &str) -> Result<()> {
    ensure!(
        name.starts_with(|first: char| first.is_ascii_lowercase())
            && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_'))
            && name.len() <= MAX_LENGTH,
        "{name:?} cannot name a crate: use up to {MAX_LENGTH} of a-z, 0-9, `-` and `_`, \
         starting with a letter"
    );
    // To rustc, `-` and `_` are the same.
    let is_same = |other: &str| other.replace('_', "-") == name.replace('_', "-");
    ensure!(!RESERVED.split(' ').any(is_same), "`{name}` is reserved by Rust, cargo or YAML");
    let packages = standalone::locked_packages(&workspace::read("Cargo.lock")?)?;
    ensure!(
        !packages.iter().map(String::as_str).chain([crate::custom_binary::NAME]).any(is_same),
        "`{name}` is the name of one of Warmlane's packages or their dependencies"
    );
    ensure!(!is_built_in(name)?, "`{name}` is the type of a built-in plugin");
    Ok(())
}

/// Reads the generated list, since asking `warmlane plugins` would take a build.
fn is_built_in(name: &str) -> Result<bool> {
    let page = workspace::read("docs/plugins.md")?;
    Ok(page.lines().any(|line| line.strip_prefix("### ") == Some(name)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bad_name_is_refused_with_its_reason() {
        check("my_scorer-2").unwrap();
        for (names, reason) in [
            (&["", "2fast", "Mine", "a b", "../a", "é", &"a".repeat(65)][..], "cannot name"),
            (&["match", "proc_macro", "deps", "null"], "reserved"),
            (&["warmlane", "warmlane_plugin", "tokio"], "packages"),
            (&["queue-scorer", "single-profile-handler", "prefill-filter"], "built-in"),
        ] {
            for name in names {
                assert!(check(name).unwrap_err().to_string().contains(reason), "{name}");
            }
        }
    }
}
