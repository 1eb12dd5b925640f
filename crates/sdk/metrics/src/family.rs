use crate::metric::Metric;
use crate::registry::{Labels, Registry};
use crate::series::Kind;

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
/// # use warmlane_metrics::{Counter, Metric, Registry};
/// # let tokens = Registry::default().family(Metric::<Counter, 1>::new("tokens", "", ["model"]), &[]);
/// tokens.with(["llama"]).add(16);
/// assert_eq!(tokens.with(["llama"]).get(), 16);
/// assert_eq!(tokens.with(["qwen"]).get(), 0);
/// ```
#[derive(Clone, Debug)]
pub struct Family<T, const N: usize> {
    registry: Registry,
    metric: Metric<T, N>,
    fixed: Vec<(&'static str, String)>,
}

impl Registry {
    /// The series of `metric` that have the `fixed` labels before its own.
    pub fn family<T: Kind, const N: usize>(
        &self,
        metric: Metric<T, N>,
        fixed: Labels<'_>,
    ) -> Family<T, N> {
        let names: Vec<_> = fixed.iter().map(|&(name, _)| name).collect();
        self.describe(metric.description(&names));
        let fixed = fixed.iter().map(|&(name, value)| (name, value.to_owned())).collect();
        Family { registry: self.clone(), metric, fixed }
    }
}

impl<T: Kind, const N: usize> Family<T, N> {
    /// The series with these `values`, in the order of the labels.
    ///
    /// This takes a lock. That is cheap once a request; for each chunk, keep what it returns.
    pub fn with(&self, values: [&str; N]) -> T {
        let own = self.metric.labels.into_iter().zip(values.map(|value| clip(value).to_owned()));
        let mut labels: Vec<_> = self.fixed.iter().cloned().chain(own).collect();
        if !self.registry.has_room(self.metric.base_name(), &labels) {
            for (_, value) in &mut labels[self.fixed.len()..] {
                OVERFLOW.clone_into(value);
            }
        }
        self.registry.get_or_create(&self.metric, labels)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Counter, MAX_SERIES};

    #[test]
    fn values_past_the_limit_share_one_series() {
        let registry = Registry::default();
        let hits = || Metric::<Counter, 1>::new("hits_total", "", ["model"]);
        let family = || registry.family(hits(), &[("own", "x")]);
        for number in 0..MAX_SERIES + 5 {
            family().with([&number.to_string()]).increment();
        }
        assert_eq!(["0", "new", OVERFLOW].map(|model| family().with([model]).get()), [1, 5, 5]);
        assert_eq!(registry.render().matches("own=\"x\"").count(), MAX_SERIES + 1);
        registry.add_served_model("real");
        assert_eq!(family().with(["real"]).get(), 0);
    }

    #[test]
    fn a_long_value_is_cut_between_characters() {
        assert_eq!(clip(&format!("a{}", "é".repeat(200))).len(), 255);
    }
}
