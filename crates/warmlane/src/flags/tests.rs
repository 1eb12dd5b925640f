//! Tests of the whole command line, and the generator of `docs/flags.md`.

use std::ffi::OsString;
use std::{env, fs};

use clap::{Arg, CommandFactory};

use super::{Cli, Command, ServerFlags};

const INTRODUCTION: &str = "\
# Commands and flags

<!-- Generated from the flags' help texts by `UPDATE_EXPECT=1 cargo test -p warmlane --lib reference`. Change those, not this. -->

`warmlane` serves when it has no command. `warmlane COMMAND --help` prints the same texts as this page.

- A boolean flag of the server is `--name` or `--name=false`, and is false unless a default is given.
- A size is written as in a profile: `1048576`, `25MB`, `25M`, `1.5Gi` or `64MiB`, in any case. `500m` is refused, since
  Kubernetes reads it as half a byte.
- A duration is written as in Go: `50ms`, `1.5s` or `1m30s`.
- The server and the demo also take Go's syntax: one dash does as well as two, an empty string unsets a flag, and a repeated
  list flag adds to the list.
";

/// The server's flags, or the demo's, from a command line whose words have one space between them.
pub(super) fn parse(line: &str) -> Result<ServerFlags, clap::Error> {
    let cli = Cli::read(["warmlane"].into_iter().chain(line.split(' ')).map(OsString::from))?;
    Ok(if let Some(Command::Demo(demo)) = cli.command { demo.server } else { cli.server })
}

#[test]
fn a_profile_has_one_source() {
    assert!(parse("--config-file a --config-text b").is_err());
}

#[test]
fn the_reference_of_flags_is_current() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/flags.md");
    let page = page();
    if env::var_os("UPDATE_EXPECT").is_some() {
        fs::write(path, &page).unwrap();
    }
    assert!(
        fs::read_to_string(path).unwrap() == page,
        "docs/flags.md is stale: run `UPDATE_EXPECT=1 cargo test -p warmlane --lib reference`"
    );
}

fn page() -> String {
    let mut root = Cli::command().disable_help_subcommand(true);
    root.build();
    let mut parts = vec![INTRODUCTION.to_owned(), "## The server\n".to_owned()];

    let mut groups: Vec<(&str, Vec<&Arg>)> = Vec::new();
    for flag in flags(&root) {
        let heading = flag.get_help_heading().unwrap_or("General");
        let heading = if flag.is_hide_set() { "For upstream's manifests" } else { heading };
        match groups.iter_mut().find(|(name, _)| *name == heading) {
            Some((_, group)) => group.push(flag),
            None => groups.push((heading, vec![flag])),
        }
    }
    groups.sort_by_key(|(_, group)| group[0].is_hide_set());
    for (heading, group) in groups {
        parts.extend([format!("### {heading}\n"), table(&group)]);
    }

    for command in root.get_subcommands() {
        parts.push(format!("## {}\n\n{}.\n", command.get_name(), command.get_about().unwrap()));
        let mut own: Vec<&Arg> = flags(command).collect();
        if command.get_name() == "demo" {
            own.retain(|flag| flags(&root).all(|it| it.get_id() != flag.get_id()));
            parts.push("It also takes the server's flags.\n".to_owned());
        }
        parts.extend((!own.is_empty()).then(|| table(&own)));
    }
    parts.join("\n")
}

fn flags(command: &clap::Command) -> impl Iterator<Item = &Arg> {
    command.get_arguments().filter(|flag| !matches!(flag.get_long(), Some("help" | "version")))
}

fn table(flags: &[&Arg]) -> String {
    let rows: String = flags.iter().copied().map(row).collect();
    format!("| Flag | Default | Meaning |\n|---|---|---|\n{rows}")
}

fn row(flag: &Arg) -> String {
    let help = flag.get_long_help().or(flag.get_help());
    let help = help.unwrap_or_else(|| panic!("{flag} has no help text")).to_string();
    // A default that is worked out at run time is written at the end of the help text.
    let (meaning, stated) = help.split_once(" [default: ").unwrap_or((&help, ""));
    let mut meaning = meaning.trim_end_matches('.').replace('\n', " ") + ".";

    let mut names = vec![format!("`{flag}`")];
    names.extend(flag.get_visible_aliases().into_iter().flatten().map(|it| format!("`--{it}`")));
    names.extend(flag.get_short().map(|it| format!("`-{it}`")));

    let mut defaults = Vec::from_iter(flag.get_env().map(|it| format!("`${}`", it.display())));
    defaults.extend(stated.strip_suffix(']').map(str::to_owned));
    if flag.get_action().takes_values() {
        defaults.extend(flag.get_default_values().iter().map(|it| format!("`{}`", it.display())));
        let values = flag.get_possible_values();
        let values = values.iter().filter(|it| !it.is_hide_set());
        let values: Vec<_> = values.map(|it| format!("`{}`", it.get_name())).collect();
        if !values.is_empty() && !flag.is_hide_possible_values_set() {
            meaning = format!("{meaning} One of {}.", values.join(", "));
        }
    }
    let cells = [names.join(", "), defaults.join(", "), meaning];
    format!("| {} |\n", cells.map(|cell| cell.replace('|', "\\|")).join(" | "))
}
