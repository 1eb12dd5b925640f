//! The commands that check profiles and describe plugins.

use std::{env, fs};

use serde_json::Value;

use crate::support::warmlane::command;

/// The exit code, standard output and standard error.
fn run(arguments: &[&str]) -> (i32, String, String) {
    let output = command(arguments).output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    (output.status.code().unwrap(), stdout, stderr)
}

fn check(plugins: &str, flags: &[&str]) -> (i32, String, String) {
    let file = tempfile::NamedTempFile::new().unwrap();
    let path = file.path().to_str().unwrap();
    let envelope = "apiVersion: llm-d.ai/v1alpha1\nkind: EndpointPickerConfig\nplugins:\n";
    fs::write(path, format!("{envelope}{plugins}")).unwrap();
    let (code, stdout, stderr) = run(&[&["check", path], flags].concat());
    (code, stdout.replace(path, "FILE"), stderr.replace(path, "FILE"))
}

#[test]
fn the_plugins_page_is_current() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/plugins.md");
    let (_, page, _) = run(&["plugins", "--markdown"]);
    if env::var_os("UPDATE_EXPECT").is_some() {
        fs::write(path, &page).unwrap();
    }
    assert!(
        fs::read_to_string(path).unwrap() == page,
        "docs/plugins.md is stale: run `UPDATE_EXPECT=1 cargo test -p warmlane --test e2e reference`"
    );
}

#[test]
fn every_plugin_and_parameter_is_described() {
    let schema: Value = serde_json::from_str(&run(&["schema"]).1).unwrap();
    let rules = schema["properties"]["plugins"]["items"]["allOf"].as_array().unwrap();
    assert!(rules.len() > 20);
    for rule in rules {
        let config = &rule["then"]["properties"]["parameters"];
        let fields = config["properties"].as_object().into_iter().flat_map(|it| it.values());
        assert!(fields.chain([config]).all(|it| it["description"].is_string()), "{}", rule["if"]);
    }
}

#[test]
fn a_type_is_listed_and_described_with_its_defaults() {
    for arguments in [&["plugins"][..], &["plugins", "usage-logger"]] {
        let (code, stdout, _) = run(arguments);
        assert!(code == 0 && stdout.contains("sampleRate=1"), "{stdout}");
    }
    let (code, _, stderr) = run(&["plugins", "usage-loger"]);
    assert!(code == 1 && stderr.contains("did you mean `usage-logger`?"), "{stderr}");
}

#[test]
fn check_shows_what_was_implied() {
    let (code, stdout, stderr) = check("- {type: prefix-cache-scorer, name: warm}", &["--strict"]);
    assert_eq!((code, stderr.as_str()), (0, ""));
    for line in [
        "  producer       approx-prefix-cache-producer (added)",
        "    scorer       warm (prefix-cache-scorer), weight 1",
        "    picker       max-score-picker (added)",
        "    blockSizeTokens: 64",
        "FILE is valid, with no warnings.",
    ] {
        assert!(stdout.lines().any(|found| found == line), "{line:?} in\n{stdout}");
    }
}

#[test]
fn check_reports_every_error_and_fails() {
    let plugins = "- {type: usage-logger, parameters: {sampleRat: 1, onlyIncomplete: 7}}\n\
                   - type: queue-scorrer";
    let (code, stdout, stderr) = check(plugins, &[]);
    let places: Vec<_> = stderr.lines().filter_map(|line| line.split(": ").nth(1)).collect();
    assert_eq!(places, ["FILE:4:37", "FILE:4:67", "FILE:5:9", "FILE has 3 errors"]);
    assert_eq!((code, stdout.as_str()), (1, ""));
}

#[test]
fn a_warning_fails_only_a_strict_check() {
    let plugins = "- {type: active-request-scorer, parameters: {requestTimeout: 1m}}";
    let (code, _, stderr) = check(plugins, &[]);
    assert!(code == 0 && stderr.starts_with("warning: FILE:4:3: "), "{stderr}");
    assert_eq!(check(plugins, &["--strict"]).0, 1);
}
