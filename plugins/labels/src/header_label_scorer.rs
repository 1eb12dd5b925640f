use warmlane_plugin::{
    Candidate, Error, HeaderEdits, InferenceRequest, InferenceResponse, InvalidParameter, Plugin,
    PostResponse, RequestState, Scorer, Setup, config, register,
};

register!("header-label-affinity-scorer", HeaderLabelScorer: Scorer + PostResponse);

/// Scores 1 for the endpoints whose label equals a header of the request, and 0 for the others.
///
/// The header counts only from a trusted hop.
#[config]
struct HeaderLabelScorer {
    /// The header.
    header_name: String,
    /// The label's key.
    label_key: String,
    /// Sets the same header on the response, to the label of the endpoint that answered.
    #[default(true)]
    stamp_response_header: bool,
}

impl Plugin for HeaderLabelScorer {
    type Config = Self;

    fn build(config: Self, _: &mut Setup<'_>) -> Result<Self, Error> {
        let is_name = HeaderEdits::is_valid_name(&config.header_name);
        InvalidParameter::check("headerName", is_name, "must be the name of a header")?;
        InvalidParameter::check("labelKey", !config.label_key.is_empty(), "must not be empty")?;
        Ok(config)
    }
}

impl Scorer for HeaderLabelScorer {
    fn score(
        &self,
        request: &InferenceRequest,
        _: &RequestState,
        candidates: &[Candidate<'_>],
        scores: &mut [f64],
    ) {
        let Some(wanted) = request.trusted_header(&self.header_name) else { return };
        for (candidate, score) in candidates.iter().zip(scores) {
            *score = f64::from(candidate.endpoint().label(&self.label_key) == Some(wanted));
        }
    }
}

impl PostResponse for HeaderLabelScorer {
    fn on_headers(
        &self,
        _: &InferenceRequest,
        _: &mut RequestState,
        response: &InferenceResponse<'_>,
        edits: &mut HeaderEdits,
    ) {
        let label = response.endpoint.label(&self.label_key).filter(|label| !label.is_empty());
        if let Some(label) = label.filter(|_| self.stamp_response_header) {
            edits.set(&self.header_name, label);
        }
    }
}

#[cfg(test)]
mod tests {
    use warmlane_testkit::{Harness, Pod, Reply, RequestBuilder, request};

    const TYPE: &str = "header-label-affinity-scorer";
    const PARAMETERS: &str = "headerName: X-Slice\nlabelKey: slice\n";

    fn pods() -> [Pod; 3] {
        [Pod::new("a").label("slice", "1"), Pod::new("b").label("slice", ""), Pod::new("c")]
    }

    #[test]
    fn prefers_the_label_that_a_trusted_header_names() {
        let scorer = Harness::new(TYPE, PARAMETERS);
        assert_eq!(scorer.score(&request().with_header("x-slice", ""), &pods()), [0.0; 3]);
        let mut request = request().with_header("x-slice", "1");
        assert_eq!(scorer.score(&request, &pods()), [1.0, 0.0, 0.0]);
        request.is_untrusted = true;
        assert_eq!(scorer.score(&request, &pods()), [0.0; 3]);
    }

    #[test]
    fn stamps_the_response_unless_told_not_to() {
        let stamps = |more: &str| {
            let mut scorer = Harness::new(TYPE, &format!("{PARAMETERS}{more}"));
            let served = scorer.serve(request(), &pods(), &Reply::whole("Hi"));
            served.response_headers.iter().any(|edit| edit == ("x-slice", Some("1")))
        };
        assert!(stamps("") && !stamps("stampResponseHeader: false"));
    }
}
