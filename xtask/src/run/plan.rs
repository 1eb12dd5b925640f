//! From the arguments of `cargo xtask run` to those of `warmlane`.

use std::path::PathBuf;
use std::{fs, iter};

use anyhow::{Context, Result, bail, ensure};

use crate::custom_binary::Features;
use crate::envoy::EnvoyPorts;
use crate::workspace::Build;

/// What to run.
#[derive(Debug)]
pub(super) struct Plan {
    /// The folders of the plugin crates to link.
    pub(super) plugins: Vec<PathBuf>,
    /// How to build it.
    pub(super) build: Build,
    /// The Cargo features that it needs.
    pub(super) features: Features,
    /// Whether Envoy goes in front.
    pub(super) envoy: bool,
    /// The port that the user wants Envoy to reach Warmlane on.
    pub(super) grpc_port: Option<u16>,
    /// Whether the demo has several replicas, and no store for them.
    pub(super) needs_store: bool,
    pub(super) job: Job,
    flags: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Job {
    Demo,
    /// It serves pods that are not simulated.
    Server,
    /// One of Warmlane's commands that serve nothing.
    Command,
}

impl Plan {
    pub(super) fn new(mut words: Vec<String>) -> Result<Self> {
        words.retain(|word| word != "--");
        let envoy = take_switch(&mut words, "--envoy");
        let build = match ["--debug", "--release"].map(|it| take_switch(&mut words, it)) {
            [false, false] => Build::Quick,
            [true, false] => Build::Debugger,
            [false, true] => Build::Release,
            [true, true] => bail!("give --debug or --release, not both"),
        };
        let plugins = iter::from_fn(|| take_first(&mut words, "--plugin").transpose())
            .map(|folder| folder.map(PathBuf::from))
            .collect::<Result<_>>()?;

        let command = take_command(&mut words);
        if let Some(command) = command.as_ref().filter(|command| *command != "demo") {
            ensure!(!envoy, "`{command}` serves nothing: leave out --envoy");
            words.insert(0, command.clone());
            return Ok(Self {
                plugins,
                build,
                features: Features::Lab,
                envoy,
                grpc_port: None,
                needs_store: false,
                job: Job::Command,
                flags: words,
            });
        }

        let config_file = take(&mut words, "--config-file")?;
        let profile = take(&mut words, "--profile")?.or(config_file);
        let endpoints = take(&mut words, "--endpoints")?;
        let grpc_port = if envoy { take_envoy_flags(&mut words)? } else { None };

        // A profile that cannot be read goes to the server, which says what is wrong with it.
        let lacks_pods = endpoints.is_none()
            && !words.iter().any(|word| asks_for_kubernetes(word))
            && profile
                .as_ref()
                .is_none_or(|file| fs::read(file).is_ok_and(|text| lacks_discovery(&text)))
            && peek(&words, "--config-text")?.is_none_or(|text| lacks_discovery(text.as_bytes()));
        let demo = lacks_pods || command.is_some();

        let has_replicas = peek(&words, "--replicas")?.is_some_and(|count| count != "1");
        ensure!(
            !has_replicas || (demo && !envoy),
            "--replicas is for the demo, without --envoy; docs/scaling.md shows how to run replicas on real pods"
        );
        let has_store = peek(&words, "--state-url")?.is_some();
        let needs_store = has_replicas && !has_store;
        let reviews_tokens = words.iter().any(|word| word.contains("-metrics-endpoint-auth"));
        let is_alone = demo && !has_replicas && !has_store && !reviews_tokens;

        let ours = [("--config-file", profile), ("--endpoints", endpoints)];
        let ours = ours.into_iter().filter_map(|(flag, value)| Some(format!("{flag}={}", value?)));
        Ok(Self {
            plugins,
            build,
            features: if is_alone { Features::Lab } else { Features::Default },
            envoy,
            grpc_port,
            needs_store,
            job: if demo { Job::Demo } else { Job::Server },
            flags: ours.chain(words).collect(),
        })
    }

    /// The arguments of a Warmlane that runs alone.
    pub(super) fn arguments(&self) -> Vec<String> {
        (self.job == Job::Demo)
            .then(|| "demo".to_owned())
            .into_iter()
            .chain(self.flags.iter().cloned())
            .collect()
    }

    /// The arguments of a Warmlane behind an Envoy on `ports`.
    pub(super) fn arguments_behind(&self, ports: EnvoyPorts) -> Vec<String> {
        let mut arguments = self.arguments();
        arguments.extend(ports.warmlane_flags());
        arguments
            .extend((self.job == Job::Demo).then(|| format!("--via=127.0.0.1:{}", ports.listener)));
        arguments
    }
}

fn asks_for_kubernetes(word: &str) -> bool {
    let flag =
        word.strip_prefix('-').and_then(|flag| flag.trim_start_matches('-').split('=').next());
    matches!(flag, Some("pool-name" | "endpoint-selector"))
}

fn lacks_discovery(profile: &[u8]) -> bool {
    warmlane_yaml::parse(profile).is_ok_and(|profile| {
        profile
            .get("dataLayer")
            .and_then(|layer| layer.get("discovery"))
            .is_none_or(warmlane_yaml::Node::is_null)
    })
}

/// Removes the flags that running behind Envoy sets, refuses any that would cut Envoy off, and
/// returns the gRPC port.
fn take_envoy_flags(words: &mut Vec<String>) -> Result<Option<u16>> {
    words.retain(|word| word != "--secure-serving=false");
    ensure!(
        !words.iter().any(|word| word.starts_with("--secure-serving")),
        "--envoy calls Warmlane in plaintext: leave out --secure-serving"
    );
    ensure!(
        peek(words, "--bind")?
            .is_none_or(|address| ["127.0.0.1", "0.0.0.0", "::"].contains(&address.as_str())),
        "--envoy calls Warmlane on 127.0.0.1: --bind must be that or every interface"
    );
    take(words, "--grpc-port")?
        .map(|port| port.parse().with_context(|| format!("--grpc-port needs a port, not `{port}`")))
        .transpose()
}

/// Removes the first word that is neither a flag nor a flag's value.
fn take_command(words: &mut Vec<String>) -> Option<String> {
    let mut may_be_value = false;
    let index = words.iter().position(|word| {
        let is_flag = word.starts_with('-');
        let is_command = !is_flag && !may_be_value;
        may_be_value = is_flag && !word.contains('=');
        is_command
    })?;
    Some(words.remove(index))
}

fn take_switch(words: &mut Vec<String>, switch: &str) -> bool {
    words.extract_if(.., |word| word == switch).count() > 0
}

/// As [`take_first`], for a flag that may be given once.
fn take(words: &mut Vec<String>, flag: &str) -> Result<Option<String>> {
    let value = take_first(words, flag)?;
    ensure!(take_first(words, flag)?.is_none(), "{flag} is given twice");
    Ok(value)
}

/// Removes the first `flag value` or `flag=value` from `words`, and returns the value.
fn take_first(words: &mut Vec<String>, flag: &str) -> Result<Option<String>> {
    let is_flag = |word: &String| word.split('=').next() == Some(flag);
    let Some(index) = words.iter().position(is_flag) else { return Ok(None) };
    let value = if let Some((_, value)) = words.remove(index).split_once('=') {
        value.to_owned()
    } else {
        // YAML may start with `---`, which no flag does.
        let is_value = |word: &String| !word.starts_with("--") || word.starts_with("---");
        ensure!(words.get(index).is_some_and(is_value), "{flag} needs a value");
        words.remove(index)
    };
    Ok(Some(value))
}

fn peek(words: &[String], flag: &str) -> Result<Option<String>> {
    take(&mut words.to_vec(), flag)
}

#[cfg(test)]
mod tests {
    use super::*;

    const PORTS: EnvoyPorts = EnvoyPorts { listener: 1, picker: 2 };
    const DISCOVERY: &str = "dataLayer:\n  discovery:\n    pluginRef: pods\n";

    fn plan(line: &str) -> Result<Plan> {
        Plan::new(line.split_whitespace().map(str::to_owned).collect())
    }

    #[track_caller]
    fn check(line: &str, expected: &str) {
        let plan = plan(line).unwrap();
        let arguments = if plan.envoy { plan.arguments_behind(PORTS) } else { plan.arguments() };
        assert_eq!(arguments.join(" "), expected);
    }

    fn is_demo(profile: &str) -> bool {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, profile).unwrap();
        Plan::new(vec!["--profile".to_owned(), file.path().display().to_string()]).unwrap().job
            == Job::Demo
    }

    #[test]
    fn without_pods_it_runs_the_demo() {
        check("", "demo");
        check("--http-port 80 -v=4", "demo --http-port 80 -v=4");
        check("--envoy", "demo --secure-serving=false --grpc-port=2 --via=127.0.0.1:1");
    }

    #[test]
    fn with_endpoints_it_runs_the_server() {
        check("--endpoints a:1,b:2 --grpc-port 5", "--endpoints=a:1,b:2 --grpc-port 5");
        check("--endpoints a:1 --envoy", "--endpoints=a:1 --secure-serving=false --grpc-port=2");
    }

    #[test]
    fn several_replicas_of_the_demo_get_a_store_unless_they_have_one() {
        let lines = ["--replicas 2", "--replicas=1", "--replicas 2 --state-url redis://a"];
        assert_eq!(lines.map(|line| plan(line).unwrap().needs_store), [true, false, false]);
        check("--replicas 2", "demo --replicas 2");
        assert!(
            plan("--replicas 2 --endpoints a:1").is_err() && plan("--replicas 2 --envoy").is_err()
        );
    }

    #[test]
    fn a_pool_or_a_selector_means_real_pods() {
        for line in ["--pool-name check", "-pool-name=x", "--endpoint-selector app=x"] {
            check(line, line);
        }
        check("--pool-namespace x", "demo --pool-namespace x");
        check("demo --pool-name x", "demo --pool-name x");
    }

    #[test]
    fn options_are_found_anywhere_in_either_form() {
        for line in [
            "--profile p=q.yaml --endpoints a:1 --pool-name x",
            "--pool-name x --endpoints=a:1 --profile=p=q.yaml",
            "-- --endpoints a:1 --pool-name x --profile p=q.yaml",
            "--config-file p=q.yaml -- --pool-name x --endpoints a:1",
        ] {
            check(line, "--config-file=p=q.yaml --endpoints=a:1 --pool-name x");
        }
        check("--endpoints-extra x --profiles=y", "demo --endpoints-extra x --profiles=y");
    }

    #[test]
    fn discovery_in_the_profile_means_real_pods() {
        assert!(!is_demo(DISCOVERY));
        assert!(!is_demo(r#"{"dataLayer": {"discovery": {"pluginRef": "pods"}}}"#));
        assert!(is_demo("dataLayer:\n  discovery:\n"));
        assert!(is_demo("# discovery: none\ndataLayer:\n  sources: []\n"));
        assert!(
            Plan::new(vec!["--config-text".to_owned(), format!("---\n{DISCOVERY}")]).unwrap().job
                != Job::Demo
        );
    }

    #[test]
    fn an_unreadable_profile_goes_to_the_server() {
        check("--profile no/such.yaml", "--config-file=no/such.yaml");
        assert!(!is_demo("plugins: ["));
    }

    #[test]
    fn behind_envoy_no_flag_is_passed_twice() {
        let line = "--grpc-port 7 --envoy --secure-serving=false --endpoints a:1";
        assert_eq!(plan(line).unwrap().grpc_port, Some(7));
        check(line, "--endpoints=a:1 --secure-serving=false --grpc-port=2");
    }

    #[test]
    fn plugins_and_the_build_are_not_for_warmlane() {
        let line = "--plugin a --debug --profile p --plugin=b";
        check(line, "--config-file=p");
        let Plan { plugins, build, .. } = plan(line).unwrap();
        assert_eq!((plugins, build), (vec!["a".into(), "b".into()], Build::Debugger));
        assert_eq!(
            ["", "--release"].map(|it| plan(it).unwrap().build),
            [Build::Quick, Build::Release]
        );
    }

    #[test]
    fn only_what_reaches_outside_needs_every_feature() {
        for line in ["", "--envoy", "simulate --workload agents"] {
            assert_eq!(plan(line).unwrap().features, Features::Lab, "{line}");
        }
        for line in ["--endpoints a:1", "--pool-name p", "--replicas 2", "--state-url redis://a"] {
            assert_eq!(plan(line).unwrap().features, Features::Default, "{line}");
        }
    }

    #[test]
    fn a_command_keeps_its_arguments() {
        check("--plugin a --debug check p.yaml", "check p.yaml");
        check("simulate --profile a --plugin x --profile b", "simulate --profile a --profile b");
        check("--profile a simulate --json", "simulate --profile a --json");
        check("--record-trace check", "demo --record-trace check");
        check("demo --envoy", "demo --secure-serving=false --grpc-port=2 --via=127.0.0.1:1");
    }

    #[test]
    fn mistakes_are_named() {
        for (line, message) in [
            ("--plugin a --plugin", "--plugin needs a value"),
            ("--envoy check p.yaml", "`check` serves nothing: leave out --envoy"),
            ("--profile", "--profile needs a value"),
            ("--endpoints --http-port 80", "--endpoints needs a value"),
            ("--endpoints a:1 --endpoints=b:2", "--endpoints is given twice"),
            ("--envoy --grpc-port=x", "--grpc-port needs a port, not `x`"),
            (
                "--envoy --secure-serving",
                "--envoy calls Warmlane in plaintext: leave out --secure-serving",
            ),
            (
                "--envoy --bind ::1",
                "--envoy calls Warmlane on 127.0.0.1: --bind must be that or every interface",
            ),
        ] {
            assert_eq!(plan(line).unwrap_err().to_string(), message);
        }
    }
}
