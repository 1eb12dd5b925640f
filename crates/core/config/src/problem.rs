use std::fmt;
use std::sync::Arc;

use warmlane_yaml::{Error, Node};

/// An error or a warning about a profile. It displays as `FILE:LINE:COLUMN: path: cause`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    source_name: Arc<str>,
    finding: Error,
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { source_name, finding } = self;
        write!(f, "{source_name}:{}:{}: ", finding.line(), finding.column())?;
        if !finding.path().is_empty() {
            write!(f, "{}: ", finding.path())?;
        }
        f.write_str(finding.cause())
    }
}

/// Why a profile did not load: every error found, in the order of the text. It displays one a line.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}", .0.iter().map(Problem::to_string).collect::<Vec<_>>().join("\n"))]
pub struct Problems(pub(crate) Vec<Problem>);

impl Problems {
    /// The errors, of which there is at least one.
    pub fn as_slice(&self) -> &[Problem] {
        &self.0
    }
}

/// Gathers what is wrong, so that loading can go on and find the rest.
#[derive(Debug, Default)]
pub(crate) struct Report {
    pub(crate) errors: Vec<Error>,
    pub(crate) warnings: Vec<Error>,
}

impl Report {
    pub(crate) fn error(&mut self, node: &Node, cause: impl Into<String>) {
        self.errors.push(node.error(cause));
    }

    pub(crate) fn warn(&mut self, node: &Node, cause: impl Into<String>) {
        self.warnings.push(node.error(cause));
    }

    /// As [`Result::ok`], but the error is kept.
    pub(crate) fn ok<T>(&mut self, result: Result<T, Error>) -> Option<T> {
        result.map_err(|error| self.errors.push(error)).ok()
    }
}

/// Puts `findings` in the order of the text, under the name of their source.
pub(crate) fn problems(source_name: &str, mut findings: Vec<Error>) -> Vec<Problem> {
    let source_name: Arc<str> = source_name.into();
    findings.sort_by_key(Error::position);
    findings
        .into_iter()
        .map(|finding| Problem { source_name: source_name.clone(), finding })
        .collect()
}
