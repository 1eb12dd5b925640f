//! Flags as Go programs take them.

use std::ffi::OsString;

use clap::builder::BoolishValueParser;
use clap::{Arg, ArgAction, Command};

/// The value name that marks a flag for [`boolean`].
pub(super) const BOOLEAN: &str = "BOOL";

/// Gives a boolean flag Go's syntax: `--name` is true, and a value needs `=`.
pub(super) fn boolean(flag: Arg) -> Arg {
    if flag.get_value_names().is_none_or(|names| names != [BOOLEAN]) {
        return flag;
    }
    let flag = flag
        .action(ArgAction::Set)
        .value_parser(BoolishValueParser::new())
        .hide_possible_values(true);
    flag.num_args(0..=1).require_equals(true).default_missing_value("true")
}

/// Writes each of the server's flags as `--name=value`. In Go a long name may have one dash, and the
/// word after a flag is its value whatever it starts with.
pub(super) fn respell(words: impl IntoIterator<Item = OsString>, root: &Command) -> Vec<OsString> {
    let mut words = words.into_iter().peekable();
    let mut respelled = Vec::from_iter(words.next());
    let command = match words.peek().and_then(|word| root.find_subcommand(word)) {
        None => root,
        Some(demo) if demo.get_name() == "demo" => demo,
        Some(_) => return respelled.into_iter().chain(words).collect(),
    };
    while let Some(word) = words.next() {
        let Some((flag, spelling)) = word.to_str().and_then(|word| find(word, command)) else {
            respelled.push(word);
            continue;
        };
        let mut word = OsString::from(format!("--{spelling}"));
        let lacks_value = !spelling.contains('=') && !flag.is_require_equals_set();
        if let Some(value) = words.next_if(|_| lacks_value) {
            word.push("=");
            word.push(value);
        }
        respelled.push(word);
    }
    respelled
}

/// The flag that `word` names, and the word without its dashes.
fn find<'a>(word: &'a str, command: &'a Command) -> Option<(&'a Arg, &'a str)> {
    let spelling = word.strip_prefix("--").or_else(|| word.strip_prefix('-'))?;
    let name = spelling.split('=').next()?;
    let is_named =
        |flag: &&Arg| flag.get_long_and_visible_aliases().is_some_and(|it| it.contains(&name));
    Some((command.get_arguments().find(is_named)?, spelling))
}

#[cfg(test)]
mod tests {
    use tracing::level_filters::LevelFilter;

    use crate::flags::parse;

    #[test]
    fn booleans_have_gos_syntax() {
        let flags =
            parse("--secure-serving=F -tracing --health-checking=1 --grpc-port 1 --grpc-port=2")
                .unwrap();
        assert_eq!(
            [flags.tls.secure_serving, flags.tracing, flags.ports.health_checking],
            [Some(false), Some(true), Some(true)]
        );
        assert_eq!(flags.ports.grpc_port, Some(2));
        assert!(parse("--secure-serving false").is_err());
    }

    #[test]
    fn a_long_name_may_have_one_dash() {
        for line in ["-pool-name x -v=4", "-pool-name=x -v 4", "demo -pool-name x -v4"] {
            let flags = parse(line).unwrap();
            assert_eq!((&*flags.pool.name(), flags.log.level()), ("x", Some(LevelFilter::DEBUG)));
        }
        assert!(parse("-no-such-flag").is_err());
        assert!(parse("-pool-name").is_err());
    }

    #[test]
    fn a_value_stays_a_value() {
        for value in ["-v", "-tracing", "--tracing=false", "---", "demo", ""] {
            let flags = parse(&format!("-config-text {value}")).unwrap();
            assert_eq!((flags.config_text.as_deref(), flags.tracing), (Some(value), None));
        }
    }
}
