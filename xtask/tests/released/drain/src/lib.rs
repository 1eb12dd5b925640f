//! A filter for Warmlane.

use warmlane_plugin::{
    Candidate, Error, Filter, InferenceRequest, InvalidParameter, Plugin, RequestState, Setup,
    config, register,
};

register!("drain", DrainFilter: Filter);

/// Sends no new requests to some pods, as before maintenance, unless no others are left.
#[config]
struct DrainFilter {
    /// The names of the pods to drain.
    pods: Vec<String>,
}

impl Plugin for DrainFilter {
    type Config = Self;

    fn build(config: Self, _: &mut Setup<'_>) -> Result<Self, Error> {
        let are_names = config.pods.iter().all(|name| !name.contains('/'));
        InvalidParameter::check("pods", are_names, "must be names without a namespace")?;
        Ok(config)
    }
}

impl Filter for DrainFilter {
    fn filter(&self, _: &InferenceRequest, _: &RequestState, pods: &mut Vec<Candidate<'_>>) {
        let is_open =
            |pod: &Candidate<'_>| self.pods.iter().all(|name| name != pod.endpoint().id().name());
        // A filter that leaves no pod refuses the request.
        if pods.iter().any(is_open) {
            pods.retain(is_open);
        }
    }
}

#[cfg(test)]
mod tests {
    use warmlane_testkit::{Harness, Pod, chat};

    const TYPE: &str = "drain";

    #[test]
    fn a_drained_pod_is_the_last_resort() {
        let filter = Harness::new(TYPE, "pods: [old]");
        assert_eq!(filter.filter(&chat("Hello"), &[Pod::new("old"), Pod::new("new")]), [1]);
        assert_eq!(filter.filter(&chat("Hello"), &[Pod::new("old")]), [0]);
    }

    #[test]
    fn a_namespace_is_refused() {
        assert!(Harness::refusal(TYPE, "pods: [default/old]").contains("without a namespace"));
    }
}
