//! The scripted plugin.

use super::*;

/// Plays every role, and misbehaves in the one that the request's `fault` header names.
#[derive(Default)]
pub(super) struct Scripted {
    pub(super) is_faulty: bool,
    /// Each request's endpoint, outcome and answer.
    pub(super) ends: Mutex<Vec<(String, Outcome, String)>>,
}

impl Scripted {
    fn run_script(&self, request: &InferenceRequest, hook: &str) -> Result<(), Error> {
        match request
            .headers
            .get("fault")
            .filter(|_| self.is_faulty)
            .and_then(|fault| fault.strip_prefix(hook))
        {
            Some(" panics") => panic!("as scripted"),
            Some(" fails") => Err("as scripted".into()),
            Some(" forbids") => Err(Rejection::new(ErrorCode::Forbidden, "as scripted").into()),
            _ => Ok(()),
        }
    }
}

#[async_trait]
impl DataProducer for Scripted {
    async fn produce(
        &self,
        request: &InferenceRequest,
        _: &mut RequestState,
        _: &[Candidate<'_>],
    ) -> Result<(), Error> {
        if request.headers.get("fault") == Some("produce hangs") {
            std::future::pending::<()>().await;
        }
        self.run_script(request, "produce")
    }
}

impl ProfileHandler for Scripted {
    fn place<'a>(
        &self,
        request: &InferenceRequest,
        _: &RequestState,
        profiles: &mut dyn Profiles<'a>,
    ) -> Result<Placement<'a>, Rejection> {
        self.run_script(request, "place").unwrap();
        let mut placement = Placement::new(profiles.run("default")?);
        if request.headers.get("stage").is_some() {
            placement.add_stage(Stage::Encode, profiles.run("default")?);
        }
        Ok(placement)
    }
}

impl Filter for Scripted {
    fn filter(
        &self,
        request: &InferenceRequest,
        _: &RequestState,
        candidates: &mut Vec<Candidate<'_>>,
    ) {
        if self.run_script(request, "filter").is_err() {
            candidates.clear();
        }
    }
}

/// Prefers the least loaded, and then the first.
impl Scorer for Scripted {
    fn score(
        &self,
        request: &InferenceRequest,
        _: &RequestState,
        candidates: &[Candidate<'_>],
        scores: &mut [f64],
    ) {
        scores[candidates.len() - 1] = 1.0;
        let is_broken = self.run_script(request, "score").is_err();
        for (candidate, score) in candidates.iter().zip(scores) {
            let busy = f64::from(candidate.load().requests) + candidate.index() as f64 / 10.0;
            *score = if is_broken { f64::NAN } else { 1.0 / (1.0 + busy) };
        }
    }
}

impl Picker for Scripted {
    fn pick(&self, request: &InferenceRequest, _: &[Candidate<'_>], scores: &[f64]) -> Vec<usize> {
        let mut positions: Vec<_> = (0..scores.len()).collect();
        positions.sort_by(|&a, &b| scores[b].total_cmp(&scores[a]));
        self.run_script(request, "pick").map_or_else(|_| vec![99], |()| positions)
    }
}

impl PreRequest for Scripted {
    fn pre_request(
        &self,
        request: &InferenceRequest,
        _: &mut RequestState,
        departure: &mut Departure<'_>,
    ) -> Result<(), Error> {
        departure.set_costs(|_| TokenCost::new(100, 7));
        self.run_script(request, "pre_request")
    }
}

impl PostResponse for Scripted {
    fn wants_chunks(&self) -> bool {
        true
    }

    fn wants_answer(&self) -> bool {
        true
    }

    fn on_headers(
        &self,
        request: &InferenceRequest,
        _: &mut RequestState,
        _: &InferenceResponse<'_>,
        _: &mut HeaderEdits,
    ) {
        self.run_script(request, "on_headers").unwrap();
    }

    fn on_chunk(
        &self,
        request: &InferenceRequest,
        _: &mut RequestState,
        _: &InferenceResponse<'_>,
    ) {
        self.run_script(request, "on_chunk").unwrap();
    }

    fn on_end(
        &self,
        request: &InferenceRequest,
        _: &mut RequestState,
        response: &InferenceResponse<'_>,
        outcome: Outcome,
    ) {
        assert!(request.body.is_empty() && request.prompt.sequences().len() == 0);
        self.run_script(request, "on_end").unwrap();
        let answer = response.answer.unwrap().text().to_owned();
        self.ends.lock().push((response.endpoint.id().name().to_owned(), outcome, answer));
    }
}
