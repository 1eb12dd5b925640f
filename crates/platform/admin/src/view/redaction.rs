//! Keeps plugins' parameters, which may hold secrets, out of a reload error.

/// `error`, whose lines are mostly `FILE:LINE:COLUMN: path: cause`, with only those causes that
/// cannot be about a parameter.
pub(super) fn without_parameters(error: &str) -> String {
    let is_path = |text: &str| text.contains('[') && !text.contains(' ');
    let redact = |line: &str| match line.splitn(3, ": ").collect::<Vec<_>>()[..] {
        [place, path, _] if is_path(path) && may_hold_parameters(path) => {
            format!("{place}: {path}: …")
        }
        [_, path, _] if is_path(path) => line.to_owned(),
        [context, _, ..] => format!("{context}: …"),
        _ => line.to_owned(),
    };
    error.lines().map(redact).collect::<Vec<_>>().join("\n")
}

/// An error from building a plugin has the whole plugin as its path, as in `plugins[2]`.
fn may_hold_parameters(path: &str) -> bool {
    path.contains(".parameters") || path.ends_with(']')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_causes_that_are_not_about_parameters_stay() {
        let harmless = "p:1:2: plugins[1].type: unknown plugin type `a`";
        for (error, shown) in [
            (harmless, harmless),
            (
                "p:1:2: plugins[0].parameters.key: bad: secret",
                "p:1:2: plugins[0].parameters.key: …",
            ),
            ("p:1:2: plugins[0]: secret\np:3:4: found secret", "p:1:2: plugins[0]: …\np:3:4: …"),
            ("discovery failed: cannot read secret: gone", "discovery failed: …"),
        ] {
            assert_eq!(without_parameters(error), shown);
        }
    }
}
