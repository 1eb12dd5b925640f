use std::collections::BTreeMap;
use std::net::SocketAddr;

use super::client::{self, get};

/// One reading of `/metrics`.
pub(crate) struct Metrics(pub(crate) String);

impl Metrics {
    pub(crate) async fn read(address: SocketAddr) -> Self {
        Self(client::fetch(address, get("/metrics")).await.text().await)
    }

    /// The sum of all series of `name`, which is 0 if there are none.
    pub(crate) fn sum(&self, name: &str) -> u64 {
        self.series(name).map(|(_, value)| value).sum()
    }

    /// The series of `name` that are above zero, by their value of `label`.
    pub(crate) fn above_zero(&self, name: &str, label: &str) -> BTreeMap<String, u64> {
        let mut sums = BTreeMap::new();
        for (labels, value) in self.series(name).filter(|&(_, value)| value > 0) {
            let (_, rest) = labels.split_once(&format!("{label}=\"")).unwrap();
            *sums.entry(rest.split('"').next().unwrap().to_owned()).or_default() += value;
        }
        sums
    }

    /// The labels and the value of each series. A value that is not a count fails the test.
    fn series(&self, name: &str) -> impl Iterator<Item = (&str, u64)> {
        self.0.lines().filter_map(move |line| {
            let rest = line.strip_prefix(name).filter(|rest| rest.starts_with(['{', ' ']))?;
            let (labels, value) = rest.rsplit_once(' ')?;
            let count = value.strip_suffix(".0").unwrap_or(value).parse();
            Some((labels, count.unwrap_or_else(|_| panic!("{line:?} is not a count"))))
        })
    }
}
