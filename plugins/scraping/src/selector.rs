//! Finds the series of one metric on a page, without parsing the rest.

use std::iter;
use std::str::FromStr;

use memchr::memchr;
use memchr::memmem::Finder;

use crate::sample::{Sample, split_quoted, unescape};

/// The series that a spec such as `name` or `name{label=value,...}` asks for.
#[derive(Clone, Debug)]
pub(crate) struct Selector {
    /// Each searches for a newline and a spelling of the name. Some exporters write `_` for `:`.
    spellings: Vec<Finder<'static>>,
    labels: Vec<(String, String)>,
}

impl Selector {
    /// Its series on `page`, in the order written.
    pub(crate) fn samples<'a>(&self, page: &'a [u8]) -> impl Iterator<Item = Sample<'a>> {
        let mut families = self.spellings.iter().map(|it| family(it, page).peekable());
        let found = families.find_map(|mut family| family.peek().is_some().then_some(family));
        found.into_iter().flatten().filter(|sample| {
            // To Prometheus, a label that is absent is empty.
            self.labels.iter().all(|(name, value)| sample.label(name).unwrap_or_default() == *value)
        })
    }
}

/// Every series of a name. The search is vectorised, and stops where the next family starts.
fn family<'a>(line_start: &Finder<'_>, page: &'a [u8]) -> impl Iterator<Item = Sample<'a>> {
    let needle = line_start.needle();
    let mut first_line = page.strip_prefix(&needle[1..]);
    let mut unread = page;
    iter::from_fn(move || {
        loop {
            let after_name = first_line
                .take()
                .or_else(|| Some(&unread[line_start.find(unread)? + needle.len()..]))?;
            let line;
            (line, unread) =
                after_name.split_at(memchr(b'\n', after_name).unwrap_or(after_name.len()));
            if let Some(sample) = Sample::parse(line) {
                if unread.starts_with(b"\n# HELP ") || unread.starts_with(b"\n# TYPE ") {
                    unread = &[];
                }
                return Some(sample);
            }
        }
    })
}

/// The common prefix of some selectors' names. One failed search for it rules out all of them.
#[derive(Clone, Debug, Default)]
pub(crate) struct CommonPrefix(Option<Finder<'static>>);

impl CommonPrefix {
    pub(crate) fn of<'a>(selectors: impl Iterator<Item = &'a Selector>) -> Self {
        let needles = selectors.flat_map(|selector| &selector.spellings).map(Finder::needle);
        let common = needles.reduce(|common, needle| {
            &common[..iter::zip(common, needle).take_while(|(left, right)| left == right).count()]
        });
        Self(common.map(|needle| Finder::new(needle).into_owned()))
    }

    pub(crate) fn is_on(&self, page: &[u8]) -> bool {
        let is_found =
            |it: &Finder<'_>| page.starts_with(&it.needle()[1..]) || it.find(page).is_some();
        self.0.as_ref().is_some_and(is_found)
    }
}

impl FromStr for Selector {
    type Err = InvalidSpec;

    fn from_str(spec: &str) -> Result<Self, InvalidSpec> {
        let invalid = || InvalidSpec(spec.to_owned());
        let (name, labels) = spec.split_once('{').unwrap_or((spec, "}"));
        let name = to_name(name.as_bytes()).ok_or_else(invalid)?;
        let labels = labels.trim_end().strip_suffix('}').and_then(to_labels).ok_or_else(invalid)?;
        let mut names = vec![format!("\n{name}"), format!("\n{}", name.replace(':', "_"))];
        names.dedup();
        let spellings = names.iter().map(|name| Finder::new(name).into_owned()).collect();
        Ok(Self { spellings, labels })
    }
}

/// A spec that is malformed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{0}` is not a metric spec, as in `name` or `name{{label=value,other=\"value\"}}`")]
pub(crate) struct InvalidSpec(String);

fn to_name(text: &[u8]) -> Option<&str> {
    let name = text.trim_ascii();
    let is_valid = !name.first()?.is_ascii_digit()
        && name.iter().all(|byte| byte.is_ascii_alphanumeric() || b"_:".contains(byte));
    str::from_utf8(name).ok().filter(|_| is_valid)
}

fn to_labels(text: &str) -> Option<Vec<(String, String)>> {
    let mut labels = Vec::new();
    let mut rest = text.as_bytes().trim_ascii();
    while !rest.is_empty() {
        let equals = memchr(b'=', rest)?;
        let name = to_name(&rest[..equals])?;
        let value = rest[equals + 1..].trim_ascii_start();
        let (value, after) = split_quoted(value).or_else(|| split_bare(value))?;
        labels.push((name.to_owned(), unescape(value).into_owned()));
        rest = match after.trim_ascii_start() {
            [] => &[],
            after => after.strip_prefix(b",")?,
        };
    }
    Some(labels)
}

/// Splits off a value without quotes. Operators are refused, since they would never match.
fn split_bare(text: &[u8]) -> Option<(&[u8], &[u8])> {
    let (value, rest) = text.split_at(memchr(b',', text).unwrap_or(text.len()));
    let is_plain = !value.iter().any(|byte| b"\"'=~{}".contains(byte));
    is_plain.then_some((value.trim_ascii_end(), rest))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn values(spec: &str, page: &str) -> Vec<f64> {
        let selector: Selector = spec.parse().unwrap();
        selector.samples(page.as_bytes()).map(|sample| sample.value).collect()
    }

    #[test]
    fn reads_the_first_line_and_the_last() {
        assert_eq!(values("queue", "queue 1"), [1.0]);
        assert_eq!(values("queue", "queue{a=\"1\"} 1\r\nqueue{a=\"2\"} 2\r\n"), [1.0, 2.0]);
    }

    #[test]
    fn tells_a_name_from_those_that_contain_it() {
        let page =
            "queue_time 1\n# HELP queue 2\nmy_queue 3\nqueue2 4\n# TYPE queue gauge\nqueue 5\n";
        assert_eq!(values("queue", page), [5.0]);
    }

    #[test]
    fn reads_a_name_whose_colons_were_replaced_unless_the_page_has_the_original() {
        assert_eq!(values("engine:queue", "engine_queue 1\n"), [1.0]);
        assert_eq!(values("engine:queue", "engine_queue 1\nengine:queue 2\n"), [2.0]);
    }

    #[test]
    fn reads_an_open_metrics_counter() {
        let page = "# TYPE done counter\ndone_total{a=\"1\"} 1 # {id=\"x\"} 9\n\
                    done_created{a=\"1\"} 8\ndone_total{a=\"2\"} 2 1700000000.5\n# EOF\n";
        assert_eq!(values("done_total", page), [1.0, 2.0]);
    }

    #[test]
    fn stops_at_the_next_family() {
        assert_eq!(
            values("queue", "queue 1\n# a remark\nqueue 2\n# HELP b\nqueue 3\n"),
            [1.0, 2.0]
        );
    }

    #[test]
    fn selects_by_labels() {
        let page = "m{a=\"x\",b=\"y\"} 1\nm{a=\"x\"} 2\nm{a=\"x,\\\"}\"} 3\n";
        assert_eq!(values("m{}", page), [1.0, 2.0, 3.0]);
        assert_eq!(values("m{a=x}", page), [1.0, 2.0]);
        assert_eq!(values(" m { b = \"y\" , a = x , } ", page), [1.0]);
        assert_eq!(values("m{a=x,b=\"\"}", page), [2.0]);
        assert_eq!(values(r#"m{a="x,\"}"}"#, page), [3.0]);
    }

    #[test]
    fn refuses_a_malformed_spec() {
        let specs = ["", "1m", "a b", "m{", "m{a}", "m{a!=b}", "m{a=~b}", "m{a=\"b}", "m{a=b}c"];
        for spec in specs {
            assert_eq!(spec.parse::<Selector>().unwrap_err(), InvalidSpec(spec.into()));
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn finds_a_series_by_any_label_value(label in r#"[\\"{},=\n #né]{0,12}"#, value: u32) {
            let escaped = label.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
            let spec = format!("m{{a=\"{escaped}\"}}");
            let page = format!("m{{a=\"other\"}} 0\n{spec} {value}\n");
            prop_assert_eq!(values(&spec, &page), [f64::from(value)]);
        }
    }
}
