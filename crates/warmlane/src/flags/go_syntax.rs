//! Flags as Go programs take them.

use std::ffi::{OsStr, OsString};

use clap::builder::BoolishValueParser;
use clap::{Arg, ArgAction, Command};

/// The value name that marks a flag for [`boolean`].
pub(super) const BOOLEAN: &str = "BOOL";

/// The value names of flags that an empty value does not unset. An empty `METRIC` turns that metric off.
/// The others are not strings in Go, so an empty value is an error.
const KEEPS_EMPTY_VALUE: [&str; 6] = ["METRIC", BOOLEAN, "COUNT", "DURATION", "LEVEL", "PORT"];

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
/// word after a flag is its value whatever it starts with. An empty string unsets a flag, and adds
/// nothing to a list.
pub(super) fn normalize(
    words: impl IntoIterator<Item = OsString>,
    root: &Command,
) -> Vec<OsString> {
    let mut words = words.into_iter().peekable();
    let program = words.next();
    let command = match words.peek().and_then(|word| root.find_subcommand(word)) {
        None => root,
        Some(demo) if demo.get_name() == "demo" => demo,
        Some(_) => return program.into_iter().chain(words).collect(),
    };
    let mut normalized = Vec::new();
    while let Some(word) = words.next() {
        let Some((flag, spelling)) = word.to_str().and_then(|word| find(word, command)) else {
            // A template leaves an empty word for each flag that it omits, and Go ignores it.
            normalized.extend((!word.is_empty()).then_some((None, word)));
            continue;
        };
        let mut word = OsString::from(format!("--{spelling}"));
        let lacks_value = !spelling.contains('=') && !flag.is_require_equals_set();
        if let Some(value) = words.next_if(|_| lacks_value) {
            word.push("=");
            word.push(value);
        }
        if !unsets(&word, flag) {
            normalized.push((Some(flag.get_id()), word));
        } else if !matches!(flag.get_action(), ArgAction::Append) {
            normalized.retain(|&(earlier, _)| earlier != Some(flag.get_id()));
        }
    }
    program.into_iter().chain(normalized.into_iter().map(|(_, word)| word)).collect()
}

fn unsets(word: &OsStr, flag: &Arg) -> bool {
    let value = word.to_str().and_then(|word| word.split_once('=')).map(|(_, value)| value);
    let names = flag.get_value_names().unwrap_or_default();
    value == Some("") && !names.iter().any(|name| KEEPS_EMPTY_VALUE.contains(&name.as_str()))
}

/// The flag that `word` names, and the word without its dashes.
fn find<'w, 'c>(word: &'w str, command: &'c Command) -> Option<(&'c Arg, &'w str)> {
    let spelling = word.strip_prefix("--").or_else(|| word.strip_prefix('-'))?;
    let name = spelling.split('=').next()?;
    let is_named =
        |flag: &&Arg| flag.get_long_and_visible_aliases().is_some_and(|it| it.contains(&name));
    Some((command.get_arguments().find(is_named)?, spelling))
}

#[cfg(test)]
mod tests {
    use tracing::level_filters::LevelFilter;

    use crate::flags::tests::parse;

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
    fn an_empty_string_unsets_a_flag() {
        let unset = format!("{:?}", parse("-v=2").unwrap());
        let names = "cert-path config-file profile config-text metrics-cert-dir pool-name \
                     metrics-client-ca-file tls-min-version tls-cipher-suites endpoint-selector \
                     pool-group pool-namespace grpc-max-recv-msg-size model-server-metrics-scheme";
        for name in names.split(' ') {
            for line in [format!("--{name}= -v=2"), format!("-{name}  -v=2")] {
                assert_eq!(format!("{:?}", parse(&line).unwrap()), unset, "{line}");
            }
        }
        let flags =
            parse("--profile=a --config-file= --config-text=b --lora-info-metric=").unwrap();
        assert_eq!((flags.config_file, flags.config_text.as_deref()), (None, Some("b")));
        assert_eq!(flags.scraping.lora_info_metric.as_deref(), Some(""));
        for line in ["--grpc-port=", "--secure-serving=", "--drain-timeout="] {
            assert!(parse(line).is_err(), "{line}");
        }
    }

    #[test]
    fn an_empty_word_between_flags_is_passed_over() {
        let flags = parse(" --pool-name x   --grpc-port 1 ").unwrap();
        assert_eq!((&*flags.pool.name(), flags.ports.grpc_port), ("x", Some(1)));
    }

    #[test]
    fn a_repeated_list_grows() {
        let line = "--tls-cipher-suites=a,b --tls-cipher-suites= -tls-cipher-suites c";
        assert_eq!(parse(line).unwrap().tls.tls_cipher_suites, ["a", "b", "c"]);
    }

    #[test]
    fn a_value_stays_a_value() {
        for value in ["-v", "-tracing", "--tracing=false", "---", "demo", "a="] {
            let flags = parse(&format!("-config-text {value}")).unwrap();
            assert_eq!((flags.config_text.as_deref(), flags.tracing), (Some(value), None));
        }
    }
}
