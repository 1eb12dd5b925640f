//! What an expression can read. `docs/recipes.md` describes each.

use cel::common::types::{CelBool, CelDouble, CelInt, CelString};
use cel::common::value::CowVal;
use warmlane_plugin::{Candidate, InferenceRequest, PrefixMatch};

/// One request on one candidate.
#[derive(Clone, Copy)]
pub(crate) struct Subject<'a> {
    pub(crate) request: &'a InferenceRequest,
    pub(crate) prefix: Option<&'a PrefixMatch>,
    pub(crate) candidate: &'a Candidate<'a>,
}

/// A field, with the key that is read if it is a map.
#[derive(Debug)]
pub(crate) struct Variable {
    pub(crate) field: &'static Field,
    pub(crate) key: String,
    /// Whether it stands for `has(…)`, and not for the value.
    pub(crate) is_test: bool,
}

#[derive(Debug)]
pub(crate) struct Field {
    pub(crate) name: &'static str,
    pub(crate) is_map: bool,
    read: Read,
}

/// Gives the value at a key, or `None` if it is missing or unknown.
#[derive(Debug)]
enum Read {
    Text(for<'a> fn(Subject<'a>, &str) -> Option<&'a str>),
    Int(fn(Subject<'_>) -> Option<i64>),
    Double(fn(Subject<'_>, &str) -> Option<f64>),
    Bool(fn(Subject<'_>) -> bool),
}

pub(crate) const HEADERS: &str = "request.headers";
pub(crate) const PREFIX_FIELDS: [&str; 2] = ["endpoint.cachedTokens", "endpoint.cachedShare"];

pub(crate) static FIELDS: [Field; 20] = [
    field("request.model", Read::Text(|it, _| Some(&it.request.model))),
    field("request.tenant", Read::Text(|it, _| Some(&it.request.fairness_id))),
    field("request.path", Read::Text(|it, _| it.request.path.split('?').next())),
    map(HEADERS, Read::Text(|it, name| it.request.headers.get(name))),
    field("request.priority", Read::Int(|it| Some(it.request.priority.into()))),
    field("request.promptTokens", Read::Int(|it| Some(int(it.request.prompt.tokens())))),
    field("request.maxOutputTokens", Read::Int(|it| it.request.max_output_tokens.map(int))),
    field("request.isTrusted", Read::Bool(|it| !it.request.is_untrusted)),
    field("request.isStreaming", Read::Bool(|it| it.request.is_streaming)),
    field("request.hasMedia", Read::Bool(|it| it.request.prompt.has_media())),
    field("endpoint.name", Read::Text(|it, _| Some(it.candidate.endpoint().id().name()))),
    map("endpoint.labels", Read::Text(|it, name| it.candidate.endpoint().label(name))),
    field("endpoint.inFlight", Read::Int(|it| Some(it.candidate.load().requests.into()))),
    field("endpoint.inFlightTokens", Read::Int(|it| Some(int(it.candidate.load().tokens)))),
    field("endpoint.running", Read::Int(|it| it.candidate.running().map(i64::from))),
    field("endpoint.waiting", Read::Int(|it| it.candidate.waiting().map(i64::from))),
    field("endpoint.kvUsage", Read::Double(|it, _| it.candidate.kv_usage())),
    map("endpoint.metrics", Read::Double(|it, name| it.candidate.custom_gauge(name))),
    field(PREFIX_FIELDS[0], Read::Int(|it| Some(int(it.prefix?.tokens(it.candidate))))),
    field(PREFIX_FIELDS[1], Read::Double(|it, _| Some(it.prefix?.ratio(it.candidate)))),
];

const fn field(name: &'static str, read: Read) -> Field {
    Field { name, is_map: false, read }
}

const fn map(name: &'static str, read: Read) -> Field {
    Field { name, is_map: true, read }
}

fn int(count: u64) -> i64 {
    count.try_into().unwrap_or(i64::MAX)
}

impl Variable {
    /// What is missing reads as empty or 0, as an unset field of a message does, so that a client cannot make an
    /// expression fail by leaving out a header. Without a `subject` all is 1, which converts to any type.
    #[inline]
    pub(crate) fn value<'a>(&self, subject: Option<Subject<'a>>) -> CowVal<'a, 'a> {
        let key = &*self.key;
        match self.field.read {
            Read::Text(read) => self.present(subject.map_or(Some("1"), |it| read(it, key)), |it| {
                CowVal::owned(CelString::from(it))
            }),
            Read::Int(read) => {
                self.present(subject.map_or(Some(1), read), |it| CowVal::owned(CelInt::from(it)))
            }
            Read::Double(read) => self
                .present(subject.map_or(Some(1.0), |it| read(it, key)), |it| {
                    CowVal::owned(CelDouble::from(it))
                }),
            Read::Bool(read) => {
                self.present(subject.map(read), |it| CowVal::owned(CelBool::from(it)))
            }
        }
    }

    fn present<'a, T: Default>(
        &self,
        value: Option<T>,
        wrap: impl FnOnce(T) -> CowVal<'a, 'a>,
    ) -> CowVal<'a, 'a> {
        if self.is_test {
            CowVal::owned(CelBool::from(value.is_some()))
        } else {
            wrap(value.unwrap_or_default())
        }
    }
}
