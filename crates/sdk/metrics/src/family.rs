use std::fmt;
use std::sync::Arc;

use crate::{Labels, Registry};

/// How many series a [`Family`] may have. Later values share the label value [`OVERFLOW`].
pub const MAX_SERIES: usize = 1000;

/// The label value of whatever is over a limit on series.
pub const OVERFLOW: &str = "other";

const MAX_LABEL_BYTES: usize = 256;

/// The start of `value` that a label has room for.
pub fn clip(value: &str) -> &str {
    &value[..value.floor_char_boundary(MAX_LABEL_BYTES)]
}

/// A metric with `N` labels of its own, and a series for each combination of their values.
///
/// The values may be a client's text. Each is cut at 256 bytes, and once the metric has 1,000 series,
/// new combinations share the one whose labels are all `other`. Those that name a model which the pods
/// serve have room for 1,000 more.
///
/// ```
/// # let registry = warmlane_metrics::Registry::default();
/// # let tokens = registry.family("tokens", &[], ["model"], |it, labels| it.counter("tokens", "", labels));
/// tokens.with(["llama"]).add(16);
/// assert_eq!(tokens.with(["llama"]).get(), 16);
/// assert_eq!(tokens.with(["qwen"]).get(), 0);
/// ```
#[derive(Clone)]
pub struct Family<T, const N: usize> {
    registry: Registry,
    name: &'static str,
    fixed: Vec<(&'static str, String)>,
    labels: [&'static str; N],
    find: Arc<Find<T>>,
}

type Find<T> = dyn Fn(&Registry, Labels<'_>) -> T + Send + Sync;

impl Registry {
    /// The metric `name` with `fixed` and variable `labels`. `find` asks for one of its series.
    pub fn family<T, const N: usize>(
        &self,
        name: &'static str,
        fixed: Labels<'_>,
        labels: [&'static str; N],
        find: impl Fn(&Registry, Labels<'_>) -> T + Send + Sync + 'static,
    ) -> Family<T, N> {
        let fixed = fixed.iter().map(|&(label, value)| (label, value.to_owned())).collect();
        Family { registry: self.clone(), name, fixed, labels, find: Arc::new(find) }
    }
}

impl<T, const N: usize> Family<T, N> {
    /// The series with these `values`, in the order of the labels.
    ///
    /// This takes a lock. That is cheap once a request; for each chunk, keep what it returns.
    pub fn with(&self, values: [&str; N]) -> T {
        let fixed = self.fixed.iter().map(|(label, value)| (*label, value.as_str()));
        let mut labels: Vec<_> =
            fixed.chain(self.labels.into_iter().zip(values.map(clip))).collect();
        if !self.registry.has_room(self.name, &labels) {
            labels[self.fixed.len()..].iter_mut().for_each(|(_, value)| *value = OVERFLOW);
        }
        (self.find)(&self.registry, &labels)
    }
}

impl<T, const N: usize> fmt::Debug for Family<T, N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Family").field("name", &self.name).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_past_the_limit_share_one_series() {
        let registry = Registry::default();
        let family = || {
            let name = "hits_total";
            registry.family(name, &[("own", "x")], ["model"], |it, all| it.counter(name, "", all))
        };
        for number in 0..MAX_SERIES + 5 {
            family().with([&number.to_string()]).increment();
        }
        assert_eq!(["0", "new", OVERFLOW].map(|model| family().with([model]).get()), [1, 5, 5]);
        assert_eq!(registry.render().matches("own=\"x\"").count(), MAX_SERIES + 1);
        registry.vouch_for("real");
        assert_eq!(family().with(["real"]).get(), 0);
    }

    #[test]
    fn a_long_value_is_cut_between_characters() {
        assert_eq!(clip(&format!("a{}", "é".repeat(200))).len(), 255);
    }
}
