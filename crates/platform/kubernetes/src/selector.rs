use std::fmt;
use std::str::FromStr;

use warmlane_plugin::Labels;

/// A label selector, as `kubectl --selector` takes it. It is checked here and applied by the API server.
///
/// `kube` has no parser for this text, and the server would report a mistake only after the start.
///
/// ```
/// # use warmlane_kubernetes::Selector;
/// assert!("app=vllm, role in (decode, both), !canary".parse::<Selector>().is_ok());
/// assert!("app: vllm".parse::<Selector>().is_err());
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Selector(String);

impl Selector {
    /// Selects what has all of `labels`.
    pub(crate) fn matching(labels: &Labels) -> Result<Self, SelectorError> {
        let mut requirements = Vec::new();
        for (key, value) in labels {
            check_key(key)?;
            check_value(value)?;
            requirements.push(format!("{key}={value}"));
        }
        requirements.join(",").parse()
    }
}

impl FromStr for Selector {
    type Err = SelectorError;

    fn from_str(text: &str) -> Result<Self, SelectorError> {
        if text.trim().is_empty() {
            return Err(SelectorError::Empty);
        }
        let mut is_in_set = false;
        let ends_requirement = |character| {
            is_in_set = character == '(' || (is_in_set && character != ')');
            character == ',' && !is_in_set
        };
        text.split(ends_requirement).map(str::trim_ascii).try_for_each(check_requirement)?;
        Ok(Self(text.trim_ascii().to_owned()))
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

fn check_requirement(requirement: &str) -> Result<(), SelectorError> {
    let malformed = || SelectorError::Requirement(requirement.to_owned());
    if let Some(key) = requirement.strip_prefix('!') {
        return check_key(key.trim_ascii());
    }
    let ends_key = |it: char| it.is_ascii_whitespace() || "=!<>(".contains(it);
    let (key, rest) = requirement.split_at(requirement.find(ends_key).unwrap_or(requirement.len()));
    if key.is_empty() {
        return Err(malformed());
    }
    check_key(key)?;
    let rest = rest.trim_ascii();
    let after = |operators: &[&str]| {
        operators.iter().find_map(|operator| rest.strip_prefix(operator)).map(str::trim_ascii)
    };
    if let Some(value) = after(&["==", "!=", "="]) {
        check_value(value)
    } else if let Some(number) = after(&["<", ">"]) {
        number.parse::<i64>().map_err(|_| malformed()).and_then(|_| check_value(number))
    } else if let Some(set) = after(&["in", "notin"]) {
        let values = set.strip_prefix('(').and_then(|it| it.strip_suffix(')'));
        values.ok_or_else(malformed)?.split(',').map(str::trim_ascii).try_for_each(check_value)
    } else if rest.is_empty() {
        Ok(())
    } else {
        Err(malformed())
    }
}

fn check_key(key: &str) -> Result<(), SelectorError> {
    let is_domain = |domain: &str| {
        let is_lower = !domain.contains(|it: char| it == '_' || it.is_ascii_uppercase());
        domain.len() <= 253 && is_lower && domain.split('.').all(is_name)
    };
    let is_key = key
        .split_once('/')
        .map_or(is_name(key), |(domain, name)| is_domain(domain) && is_name(name));
    if is_key { Ok(()) } else { Err(SelectorError::Key(key.to_owned())) }
}

fn check_value(value: &str) -> Result<(), SelectorError> {
    if value.is_empty() || is_name(value) {
        Ok(())
    } else {
        Err(SelectorError::Value(value.to_owned()))
    }
}

fn is_name(name: &str) -> bool {
    let is_plain = |it: char| it.is_ascii_alphanumeric();
    name.len() <= 63
        && name.starts_with(is_plain)
        && name.ends_with(is_plain)
        && name.chars().all(|it| is_plain(it) || "-_.".contains(it))
}

/// Why text is not a label selector.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SelectorError {
    /// It has no requirement.
    #[error("an empty selector would take every pod for a model server")]
    Empty,
    /// A requirement has no known form.
    #[error("{0:?} is not a requirement, as in app=vllm, app!=vllm, app in (a,b), app or !app")]
    Requirement(String),
    /// A key is malformed.
    #[error("{0:?} is not a label's key, as in app or llm-d.ai/role")]
    Key(String),
    /// A value is malformed.
    #[error("{0:?} is not a label's value: up to 63 letters and digits, with -, _ or . between")]
    Value(String),
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_of_requirement_is_taken() {
        let text = "a=b, a == b,a!=b,a=,llm-d.ai/role in (x, y),a notin(x),a,! a,a>1,a < 2";
        assert_eq!(text.parse::<Selector>().unwrap().to_string(), text);
    }

    #[test]
    fn an_error_names_the_part_at_fault() {
        use SelectorError::{Empty, Key, Requirement, Value};
        for (text, error) in [
            (" ", Empty),
            ("a=b,", Requirement(String::new())),
            ("a in (b,c", Requirement("a in (b,c".into())),
            ("a b", Requirement("a b".into())),
            ("a>b", Requirement("a>b".into())),
            ("app: vllm", Key("app:".into())),
            ("A.io/b=c", Key("A.io/b".into())),
            ("a=b c", Value("b c".into())),
            ("a in (é)", Value("é".into())),
        ] {
            assert_eq!(text.parse::<Selector>(), Err(error), "{text}");
        }
    }

    #[test]
    fn a_label_cannot_add_a_requirement() {
        let labels = Labels::from([("a".into(), "b,c".into())]);
        assert_eq!(Selector::matching(&labels), Err(SelectorError::Value("b,c".into())));
    }
}
