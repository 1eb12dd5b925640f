//! The format of a file that lists endpoints.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::IgnoredAny;
use warmlane_plugin::{AddressError, EndpointId, EndpointSpec, Labels};
use warmlane_yaml::{Error, Node};

/// The label that tells other plugins an entry's `rankIndex`.
const RANK_LABEL: &str = "warmlane/rank-index";

/// What a file says.
#[derive(Debug, Default)]
pub(crate) struct EndpointList {
    /// Its entries in order, those that repeat an identity included.
    pub(crate) endpoints: Vec<EndpointSpec>,
    /// Whether `endpoints` has no value, as when its entries have yet to be written.
    pub(crate) is_blank: bool,
    /// What is allowed but probably a mistake.
    pub(crate) warnings: Vec<Error>,
}

impl EndpointList {
    /// Reads YAML or JSON.
    pub(crate) fn parse(text: &[u8]) -> Result<Self, Error> {
        let document = warmlane_yaml::parse(text)?;
        let entries = entries(&document)?;
        let mut list = Self { is_blank: entries.is_null(), ..Self::default() };
        let mut lines = BTreeMap::new();
        for entry in entries.items() {
            let endpoint = endpoint(entry)?;
            let id = &endpoint.id;
            if let Some(line) = lines.insert(id.clone(), entry.position().line) {
                let warning =
                    format!("{id} is also on line {line}, and this entry replaces that one");
                list.warnings.push(entry.error(warning));
            }
            list.endpoints.push(endpoint);
        }
        Ok(list)
    }
}

fn entries(document: &Node) -> Result<&Node, Error> {
    // A file that is being rewritten is empty for a moment, and that must not empty the pool.
    let entries = document.get("endpoints").ok_or_else(|| {
        let problem = if document.is_null() { "is empty" } else { "has no `endpoints` key" };
        document.error(format!("the file {problem}; for an empty pool, write `endpoints: []`"))
    })?;
    let mut errors = Vec::new();
    document.fields(["endpoints"], &mut errors);
    entries.deserialize::<Vec<IgnoredAny>>()?;
    errors.into_iter().next().map_or(Ok(entries), Err)
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Entry {
    name: String,
    #[serde(default)]
    namespace: String,
    address: String,
    port: String,
    #[serde(default)]
    labels: Labels,
    rank_index: Option<u16>,
}

fn endpoint(entry: &Node) -> Result<EndpointSpec, Error> {
    let Entry { name, namespace, address, port, labels, rank_index } = entry.deserialize()?;
    let error_at = |key, cause: String| entry.get(key).unwrap_or(entry).error(cause);
    if name.is_empty() {
        return Err(error_at("name", "an endpoint needs a name".into()));
    }
    let namespace = if namespace.is_empty() { EndpointId::DEFAULT_NAMESPACE } else { &namespace };
    let port = port.parse().map_err(|_| error_at("port", AddressError::Port(port).to_string()))?;
    let mut endpoint = EndpointSpec::new(EndpointId::new(namespace, name), &address, port)
        .map_err(|error| error_at("address", error.to_string()))?;
    endpoint.labels = labels;
    endpoint.labels.extend(rank_index.map(|rank| (RANK_LABEL.to_owned(), rank.to_string())));
    Ok(endpoint)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn summary(text: &str) -> Vec<String> {
        let endpoints = EndpointList::parse(text.as_bytes()).unwrap().endpoints;
        let line = |spec: &EndpointSpec| {
            format!("{} {} {} {:?}", spec.id, spec.host, spec.port, spec.labels)
        };
        endpoints.iter().map(line).collect()
    }

    fn error(text: &str) -> String {
        EndpointList::parse(text.as_bytes()).unwrap_err().to_string()
    }

    #[test]
    fn reads_every_kind_of_address_and_port() {
        let text = r#"
endpoints:
  - name: a
    namespace: lab
    address: 192.0.2.10
    port: "8000"
    labels: {llm-d.ai/role: decode, version: 1.10}
  - {name: b, namespace: "", address: "2001:db8::1", port: 8001}
  - {name: c, address: "[::1]", port: 1}
  - {name: 4, address: vllm-0.lab, port: 65535}"#;
        let expected = [
            r#"lab/a 192.0.2.10 8000 {"llm-d.ai/role": "decode", "version": "1.10"}"#,
            "default/b 2001:db8::1 8001 {}",
            "default/c ::1 1 {}",
            "default/4 vllm-0.lab 65535 {}",
        ];
        assert_eq!(summary(text), expected);
    }

    #[test]
    fn a_rank_becomes_a_label() {
        let text = "endpoints: [{name: a, address: pod, port: 81, rankIndex: 1}]";
        assert_eq!(summary(text), [r#"default/a pod 81 {"warmlane/rank-index": "1"}"#]);
    }

    #[test]
    fn an_unknown_key_is_an_error_at_either_level() {
        let entry = "endpoints:\n- name: a\n  address: pod\n  port: 80\n";
        assert_eq!(
            error(&format!("{entry}  lables: {{drain: '1'}}")),
            "line 5, column 3: endpoints[0].lables: unknown key `lables`; did you mean `labels`?",
        );
        assert_eq!(
            error(&format!("{entry}labels: {{drain: '1'}}")),
            "line 5, column 1: labels: unknown key `labels`; expected `endpoints`",
        );
    }

    #[test]
    fn reads_json_as_windows_saves_it() {
        let text =
            "\u{feff}{\"endpoints\":\r\n[{\"name\":\"a\",\"address\":\"pod\",\"port\":80}]}\r\n";
        assert_eq!(summary(text), ["default/a pod 80 {}"]);
    }

    #[test]
    fn a_pool_is_empty_only_if_the_file_says_so() {
        assert_eq!(summary("endpoints: []"), [""; 0]);
        assert_eq!(summary(r#"{"endpoints": null}"#), [""; 0]);
        let advice = "for an empty pool, write `endpoints: []`";
        assert_eq!(error(""), format!("line 1, column 1: the file is empty; {advice}"));
        assert_eq!(
            error("endpoint: []"),
            format!("line 1, column 1: the file has no `endpoints` key; {advice}"),
        );
        assert!(error("endpoints: {name: a}").contains("endpoints: expected a list"));
    }

    #[test]
    fn an_error_points_at_the_value() {
        let entry = |name, address, port| {
            error(&format!("endpoints:\n- name: {name}\n  address: {address}\n  port: {port}"))
        };
        assert_eq!(
            entry("''", "pod", "80"),
            "line 2, column 9: endpoints[0].name: an endpoint needs a name",
        );
        assert_eq!(
            entry("a", "10.0.1", "80"),
            r#"line 3, column 12: endpoints[0].address: "10.0.1" is neither an IP address nor a host name"#,
        );
        for port in ["0", "65536", "-1", "80.5", "http"] {
            assert_eq!(
                entry("a", "pod", port),
                format!(
                    "line 4, column 9: endpoints[0].port: {port:?} is not a port from 1 to 65535"
                ),
            );
        }
        let missing = entry("a", "pod", "");
        assert!(missing.contains("endpoints[0]") && missing.contains("`port`"), "{missing}");
    }

    #[test]
    fn warns_of_a_repeated_identity() {
        let text = b"endpoints:
- {name: a, address: one, port: 1}
- {name: a, namespace: lab, address: two, port: 1}
- {name: a, namespace: default, address: three, port: 1}";
        let warnings = EndpointList::parse(text).unwrap().warnings;
        assert_eq!(
            warnings.iter().map(ToString::to_string).collect::<Vec<_>>(),
            [
                "line 4, column 3: endpoints[2]: default/a is also on line 2, and this entry replaces that one"
            ],
        );
    }
}
