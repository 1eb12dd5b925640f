use warmlane_plugin::{
    Candidate, Error, Filter, InferenceRequest, InvalidParameter, Plugin, RequestState, Setup,
    config, register,
};

register!("by-label", ByLabel: Filter);

/// Keeps the endpoints whose label has a listed value. Upstream has deprecated it for
/// `label-selector-filter`.
#[config]
struct ByLabel {
    /// The label's key.
    label: String,
    /// The values to keep.
    #[default]
    valid_values: Vec<String>,
    /// Whether to keep the endpoints that lack the label.
    #[default(false)]
    allows_no_label: bool,
}

impl Plugin for ByLabel {
    type Config = Self;

    fn build(config: Self, setup: &mut Setup<'_>) -> Result<Self, Error> {
        InvalidParameter::check("label", !config.label.is_empty(), "must not be empty")?;
        let keeps_some = config.allows_no_label || !config.valid_values.is_empty();
        InvalidParameter::check("validValues", keeps_some, "needs a value, or `allowsNoLabel`")?;
        setup.warn("this type is deprecated for `label-selector-filter`");
        Ok(config)
    }
}

impl Filter for ByLabel {
    fn filter(&self, _: &InferenceRequest, _: &RequestState, candidates: &mut Vec<Candidate<'_>>) {
        candidates.retain(|candidate| match candidate.endpoint().label(&self.label) {
            Some(value) => self.valid_values.iter().any(|valid| valid == value),
            None => self.allows_no_label,
        });
    }
}

#[cfg(test)]
mod tests {
    use warmlane_testkit::{Harness, Pod, request};

    #[test]
    fn keeps_listed_values_and_the_unlabelled_if_allowed() {
        let pods =
            [Pod::new("a").label("gpu", "a"), Pod::new("b").label("gpu", "b"), Pod::new("c")];
        let kept = |parameters| Harness::new("by-label", parameters).filter(&request(), &pods);
        assert_eq!(kept("{label: gpu, validValues: [b]}"), [1]);
        assert_eq!(kept("{label: gpu, validValues: [a], allowsNoLabel: true}"), [0, 2]);
        assert!(Harness::refusal("by-label", "label: gpu").starts_with("validValues: "));
    }
}
