//! A Kubernetes label selector in its text form, as in `app=vllm,role in (a,b),!canary`.

use std::cmp::Ordering;
use std::str::FromStr;

use warmlane_plugin::Endpoint;

use crate::syntax;

/// The keys of some labels, each with the test that it must pass.
pub(crate) struct Selector(Vec<(String, Test)>);

enum Test {
    In(Vec<String>),
    NotIn(Vec<String>),
    Exists,
    DoesNotExist,
    Compares(Ordering, i64),
}

impl Selector {
    pub(crate) fn matches(&self, endpoint: &Endpoint) -> bool {
        self.0.iter().all(|(key, test)| {
            let label = endpoint.label(key);
            let is_among = |values: &[String]| values.iter().any(|it| Some(it.as_str()) == label);
            match test {
                Test::In(values) => is_among(values),
                Test::NotIn(values) => !is_among(values),
                Test::Exists => label.is_some(),
                Test::DoesNotExist => label.is_none(),
                Test::Compares(order, bound) => {
                    let number = label.and_then(|label| label.parse::<i64>().ok());
                    number.is_some_and(|number| number.cmp(bound) == *order)
                }
            }
        })
    }
}

impl FromStr for Selector {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut is_in_set = false;
        let ends_requirement = |character| {
            is_in_set = character == '(' || (is_in_set && character != ')');
            character == ',' && !is_in_set
        };
        let requirements = text.split(ends_requirement).map(str::trim).map(requirement);
        requirements.collect::<Result<_, _>>().map(Self)
    }
}

fn requirement(text: &str) -> Result<(String, Test), String> {
    let (key, demand) = if let Some(key) = text.strip_prefix('!') {
        (key.trim(), Test::DoesNotExist)
    } else {
        let ends_key = |it: char| it.is_whitespace() || "=!<>(".contains(it);
        let (key, tail) = text.split_at(text.find(ends_key).unwrap_or(text.len()));
        let malformed = || format!("{text:?} is not a requirement, as in a=b, a in (b,c) or !a");
        (key, test(tail.trim()).ok_or_else(malformed)?)
    };
    syntax::check_key(key)?;
    if let Test::In(values) | Test::NotIn(values) = &demand {
        values.iter().try_for_each(|value| syntax::check_value(value))?;
    }
    Ok((key.to_owned(), demand))
}

/// Reads what follows a key.
fn test(text: &str) -> Option<Test> {
    let after = |operator: &str| text.strip_prefix(operator).map(str::trim);
    let one = |operator| Some(vec![after(operator)?.to_owned()]);
    let set = |operator| {
        let list = after(operator)?.strip_prefix('(')?.strip_suffix(')')?;
        Some(list.split(',').map(|value| value.trim().to_owned()).collect::<Vec<_>>())
    };
    let bound = |operator, order| Some(Test::Compares(order, after(operator)?.parse().ok()?));
    (one("==").or_else(|| one("=")).or_else(|| set("in")).map(Test::In))
        .or_else(|| one("!=").or_else(|| set("notin")).map(Test::NotIn))
        .or_else(|| bound("<", Ordering::Less))
        .or_else(|| bound(">", Ordering::Greater))
        .or_else(|| text.is_empty().then_some(Test::Exists))
}

#[cfg(test)]
mod tests {
    use warmlane_testkit::Pod;

    use super::*;

    fn matches(text: &str) -> bool {
        let pod = Pod::new("a").label("app", "vllm").label("gpus", "4");
        text.parse::<Selector>().unwrap().matches(pod.endpoint())
    }

    #[test]
    fn each_form_means_what_it_does_in_kubernetes() {
        assert!(matches("app=vllm, app == vllm,app!=x,zone!=x,app in (x, vllm),app notin(x)"));
        assert!(matches("app,! zone,gpus>3,gpus < 5"));
        for text in ["app=x", "app!=vllm", "zone in (x)", "app notin (vllm)", "app,zone", "!app"] {
            assert!(!matches(text), "{text}");
        }
        assert!(!matches("gpus>4") && !matches("app<1"));
    }

    #[test]
    fn refuses_what_is_malformed() {
        for text in ["", "a=b,", "a in (b,c", "a b", "a>b", "app: vllm", "a=b c", "=b"] {
            assert!(text.parse::<Selector>().is_err(), "{text}");
        }
    }
}
