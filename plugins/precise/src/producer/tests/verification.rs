//! Requests whose blocks the events may not show.

use super::*;

/// Nine estimated tokens, of which the approximate index believes each pod to hold three.
fn request(fields: &str) -> InferenceRequest {
    post("/v1/completions", &format!(r#"{{{fields} "prompt": "{}"}}"#, "four".repeat(9)))
}

impl Fleet {
    /// One whose pods serve the model `base` and tokenize every prompt as 1 to 9, on `path` alone.
    async fn tokenizing_on(path: &'static str) -> Self {
        let mut fleet = Self::start("speculativeIndexing: false", Arc::default()).await;
        fleet.pods = fleet.pods.map(|pod| pod.metrics(|it| it.model = Some("base".into())));
        fleet.world.on_call(move |call| {
            let status = if call.path == path { 200 } else { 403 };
            Ok(PodResponse::new(status, r#"{"tokens": [1, 2, 3, 4, 5, 6, 7, 8, 9]}"#.into()))
        });
        fleet.engines.publish(0, stored(1..3));
        fleet.engines.publish(1, stored(1..3));
        fleet
    }

    async fn held_for(&mut self, request: &InferenceRequest) -> Vec<u64> {
        self.wait(0).await;
        let mut tokens = Harness::in_world(&self.world, "token-producer", "");
        let source = tokens.produce(request, &[]).produced::<RealTokens>().unwrap().0.clone();
        *self.producer.state() = RequestState::default();
        self.producer.plant(RealTokens(source)).plant(PrefixMatch::new(1, 9, vec![3, 3]));
        let prefix = self.producer.produce(request, &self.pods).produced::<PrefixMatch>().unwrap();
        candidates(&self.pods).iter().map(|pod| prefix.tokens(pod)).collect()
    }

    async fn complete_on(&mut self, pod: usize, request: &InferenceRequest) {
        self.held_for(request).await;
        self.producer.pre_request(request, &self.pods, &[pod]);
        let response = InferenceResponse::pending("", self.pods[pod].endpoint());
        let hook = self.producer.role::<dyn PostResponse>();
        hook.on_end(request, self.producer.state(), &response, Outcome::Completed);
    }
}

const RENDER: &str = "/v1/completions/render";

#[tokio::test(start_paused = true)]
async fn the_tokens_of_tokenize_count_for_a_form_once_events_have_borne_them_out() {
    let mut fleet = Fleet::tokenizing_on("/tokenize").await;
    let plain = request(r#""model": "base", "seed": 1, "tool_choice": "auto","#);
    assert_eq!(fleet.held_for(&plain).await, [3, 3]);
    assert_eq!(fleet.count("warmlane_kv_matches_total", "basis", "unconfirmed"), "1");

    // Its events come after its end.
    fleet.complete_on(0, &plain).await;
    fleet.engines.publish(0, stored(3..9));
    fleet.wait(1).await;
    let alike = request(r#""model": "base", "seed": 2, "tool_choice": "auto","#);
    assert_eq!(fleet.held_for(&alike).await, [8, 2]);

    // The engine renders this one otherwise, so the pod never stores what `/tokenize` gave.
    let forced = request(r#""model": "base", "seed": 1, "tool_choice": "required","#);
    fleet.complete_on(1, &forced).await;
    fleet.wait(4).await;
    assert_eq!(fleet.held_for(&forced).await, [3, 3]);
    assert_eq!(fleet.held_for(&plain).await, [8, 2]);
}

#[tokio::test(start_paused = true)]
async fn an_engines_own_tokens_count_until_its_events_keep_lacking_them_and_then_again() {
    let (mut fleet, request) = (Fleet::tokenizing_on(RENDER).await, request(r#""model": "base","#));
    for _ in 0..2 {
        assert_eq!(fleet.held_for(&request).await, [2, 2]);
        fleet.complete_on(0, &request).await;
        fleet.wait(4).await;
    }
    assert_eq!(fleet.held_for(&request).await, [3, 3]);

    fleet.engines.publish(0, stored(3..9));
    fleet.complete_on(0, &request).await;
    assert_eq!(fleet.held_for(&request).await, [8, 2]);
}

#[tokio::test(start_paused = true)]
async fn a_new_name_has_the_base_models_blocks_only_once_it_proves_to_be_no_adapter() {
    let mut fleet = Fleet::tokenizing_on(RENDER).await;
    fleet.engines.publish(0, stored(3..9));
    let [alias, adapter] = ["alias", "sql"].map(|name| request(&format!(r#""model": "{name}","#)));
    assert_eq!(fleet.held_for(&alias).await, [3, 3]);
    assert_eq!(fleet.held_for(&adapter).await, [3, 3]);

    fleet.complete_on(0, &alias).await;
    fleet.engines.publish(1, stored_with(3..5, "GPU", "sql"));
    assert_eq!(fleet.held_for(&alias).await[0], 8);
    assert_eq!(fleet.held_for(&adapter).await[0], 0);
    assert_eq!(fleet.held_for(&request(r#""model": "base:sql","#)).await[0], 0);
}

#[tokio::test(start_paused = true)]
async fn what_sglangs_events_cannot_tell_goes_by_the_approximate_index() {
    let mut fleet = Fleet::tokenizing_on(RENDER).await;
    for (fields, held) in [
        (r#""model": "base", "extra_key": "tenant","#, 3),
        (r#""model": "base", "lora_path": "sql","#, 3),
        (r#""model": "base:sql","#, 3),
        (r#""model": "base", "lora_path": null, "user": "extra_key","#, 2),
    ] {
        assert_eq!(fleet.held_for(&request(fields)).await, [held; 2], "{fields}");
    }
    let ids =
        post("/v1/completions", r#"{"extra_key": "a", "prompt": [1, 2, 3, 4, 5, 6, 7, 8, 9]}"#);
    assert_eq!(fleet.held_for(&ids).await, [3, 3]);
    assert_eq!(fleet.count("warmlane_kv_matches_total", "basis", "unsupported"), "4");
}
