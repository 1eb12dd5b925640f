use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use parking_lot::Mutex;
use warmlane_plugin::{
    Candidate, Counter, DataProducer, Departure, Endpoint, EndpointKey, EndpointMetrics,
    EndpointWatcher, Error, Family, Histogram, InferenceRequest, InferenceResponse,
    InvalidParameter, Key, MediaItem, Outcome, Pick, Plugin, PostResponse, PreRequest,
    RequestState, Setup, Stage, async_trait, config, register,
};

use crate::encoder_cache::EncoderCache;

register!(
    "mm-embeddings-cache-producer",
    EmbeddingsProducer: DataProducer + PreRequest + PostResponse + EndpointWatcher,
    default for MediaMatch
);

const DEFAULT_MIB: u64 = 4096;
const MIB_PER_ITEM: u64 = 2;
const RATIO_BOUNDS: &[f64] = &[0.0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0];

struct EmbeddingsProducer {
    capacity: Capacity,
    caches: Arc<Mutex<BTreeMap<EndpointKey, EncoderCache>>>,
    output: Key<MediaMatch>,
    sent: Key<Sent>,
    queries: Family<Counter, 1>,
    hits: Family<Counter, 2>,
    hit_ratio: Histogram,
}

/// The share of the request's media, by size, that each candidate has encoded, by its index.
pub(crate) struct MediaMatch(pub(crate) Vec<f64>);

#[derive(Clone, Copy, PartialEq)]
enum Capacity {
    Items(u64),
    Embeddings(u64),
}

/// What an attempt has put in the caches.
struct Sent {
    media: Vec<MediaItem>,
    /// The items that an endpoint did not hold before.
    added: Vec<(EndpointKey, u128)>,
    /// The primary, if it is the one to encode.
    encoding_primary: Option<EndpointKey>,
}

/// Remembers which images, sounds and videos each endpoint has encoded, for
/// `mm-embeddings-cache-scorer`.
///
/// An item is known by its URL or data, wherever it stands in a prompt. It counts as cached from
/// the pick, on the encode endpoints or else on the one that computes the prompt, unless that
/// attempt fails. A full cache drops its least recently used items. The first 1,024 items of a
/// request count, each as 224 embeddings unless vLLM's generate API gives its length.
#[config]
struct Config {
    /// The size of each endpoint's encoder cache in MiB, at 2 MiB an item. It is 4096 if neither
    /// size is above 0.
    #[serde(rename = "cacheSizeInMBPerServer")]
    #[default(0)]
    mib: i64,
    /// The same size in embeddings, as vLLM counts it. Set only one of the two.
    #[serde(rename = "cacheSizeInEmbeddingsPerServer")]
    #[default(0)]
    embeddings: i64,
}

impl Plugin for EmbeddingsProducer {
    type Config = Config;

    fn build(config: Config, setup: &mut Setup<'_>) -> Result<Self, Error> {
        let positive = |size: i64| u64::try_from(size).ok().filter(|&size| size > 0);
        let (mib, embeddings) = (positive(config.mib), positive(config.embeddings));
        InvalidParameter::check(
            "cacheSizeInEmbeddingsPerServer",
            mib.is_none() || embeddings.is_none(),
            "cannot be set with cacheSizeInMBPerServer",
        )?;
        let items = (mib.unwrap_or(DEFAULT_MIB) / MIB_PER_ITEM).max(1);
        let capacity = embeddings.map_or(Capacity::Items(items), Capacity::Embeddings);
        Ok(Self {
            capacity,
            caches: setup.lasting_state_for(capacity, Mutex::default),
            output: setup.produces(),
            sent: setup.request_state(),
            queries: setup.counters(
                "llm_d_epp_encoder_cache_queries",
                "Media items that were sent to be encoded.",
                ["modality"],
            ),
            hits: setup.counters(
                "llm_d_epp_encoder_cache_hits",
                "Media items that the picked endpoint was believed to hold.",
                ["pod", "modality"],
            ),
            hit_ratio: setup.histogram(
                "llm_d_epp_encoder_cache_hit_ratio",
                "The share of a request's media items that the picked endpoint was believed to hold.",
                RATIO_BOUNDS,
            ),
        })
    }
}

#[async_trait]
impl DataProducer for EmbeddingsProducer {
    async fn produce(
        &self,
        request: &InferenceRequest,
        state: &mut RequestState,
        candidates: &[Candidate<'_>],
    ) -> Result<(), Error> {
        let media = distinct_media(request);
        if media.is_empty() {
            return Ok(());
        }
        let size = |item: &MediaItem| f64::from(item.tokens);
        let total: f64 = media.iter().map(size).sum();
        let caches = self.caches.lock();
        let share = |candidate: &Candidate<'_>| {
            let Some(cache) = caches.get(&candidate.endpoint().key()) else { return 0.0 };
            let held = media.iter().filter(|item| cache.contains(item.hash));
            held.fold(0.0, |sum, item| sum + size(item)) / total
        };
        state.insert(self.output, MediaMatch(candidates.iter().map(share).collect()));
        Ok(())
    }
}

impl PreRequest for EmbeddingsProducer {
    fn pre_request(
        &self,
        request: &InferenceRequest,
        state: &mut RequestState,
        departure: &mut Departure<'_>,
    ) -> Result<(), Error> {
        let media = distinct_media(request);
        if media.is_empty() {
            return Ok(());
        }
        let is_encoder = |pick: &&Pick<'_>| pick.stage() == Some(Stage::Encode);
        let mut encoders: Vec<_> = departure.picks().filter(is_encoder).collect();
        let first = encoders.first().copied().unwrap_or_else(|| departure.prefiller());
        if encoders.is_empty() {
            encoders.push(first);
        }
        if !departure.is_retry() {
            self.count(&media, first.first().endpoint());
        }
        let keys = encoders.iter().map(|pick| pick.first().endpoint().key());
        let added = keys.flat_map(|key| self.record(&media, key)).collect();
        let encoding_primary = first.stage().is_none().then(|| first.first().endpoint().key());
        state.insert(self.sent, Sent { media, added, encoding_primary });
        Ok(())
    }

    fn on_attempt_failed(&self, _: &InferenceRequest, state: &mut RequestState, _: &Endpoint) {
        if let Some(sent) = state.remove(self.sent) {
            self.retract(&sent);
        }
    }
}

impl PostResponse for EmbeddingsProducer {
    fn on_end(
        &self,
        _: &InferenceRequest,
        state: &mut RequestState,
        response: &InferenceResponse<'_>,
        outcome: Outcome,
    ) {
        let Some(sent) = state.remove(self.sent) else { return };
        let server = response.endpoint.key();
        // A request that is cancelled before its headers has most likely been encoded.
        let was_served =
            response.is_success() || (response.status.is_none() && outcome == Outcome::Cancelled);
        if !was_served {
            self.retract(&sent);
        } else if sent.encoding_primary.is_some_and(|picked| picked != server) {
            // The proxy went to a fallback.
            self.retract(&sent);
            self.record(&sent.media, server);
        }
    }
}

impl EndpointWatcher for EmbeddingsProducer {
    fn on_added(&self, endpoint: &Endpoint, _: &EndpointMetrics) {
        self.caches.lock().entry(endpoint.key()).or_insert_with(|| self.empty_cache());
    }

    fn on_restarted(&self, endpoint: &Endpoint) {
        self.caches.lock().entry(endpoint.key()).and_modify(|cache| *cache = self.empty_cache());
    }

    fn on_removed(&self, endpoint: &Endpoint) {
        self.caches.lock().remove(&endpoint.key());
    }
}

impl EmbeddingsProducer {
    fn empty_cache(&self) -> EncoderCache {
        let (Capacity::Items(capacity) | Capacity::Embeddings(capacity)) = self.capacity;
        EncoderCache::new(capacity)
    }

    /// Puts `media` in the cache of `endpoint`, and returns those that are new there.
    fn record(&self, media: &[MediaItem], endpoint: EndpointKey) -> Vec<(EndpointKey, u128)> {
        let mut caches = self.caches.lock();
        let Some(cache) = caches.get_mut(&endpoint) else { return Vec::new() };
        // The hits go first, so that the request's new items do not evict them.
        let (hits, misses): (Vec<&MediaItem>, Vec<_>) =
            media.iter().partition(|item| cache.contains(item.hash));
        for item in hits.iter().chain(&misses) {
            let size = match self.capacity {
                Capacity::Items(_) => 1,
                Capacity::Embeddings(_) => item.tokens.into(),
            };
            cache.insert(item.hash, size);
        }
        misses.iter().map(|item| (endpoint, item.hash)).collect()
    }

    fn retract(&self, sent: &Sent) {
        let mut caches = self.caches.lock();
        for (endpoint, hash) in &sent.added {
            if let Some(cache) = caches.get_mut(endpoint) {
                cache.remove(*hash);
            }
        }
    }

    fn count(&self, media: &[MediaItem], encoder: &Endpoint) {
        let hits: Vec<_> = self.caches.lock().get(&encoder.key()).map_or_else(Vec::new, |cache| {
            media.iter().filter(|item| cache.contains(item.hash)).collect()
        });
        for item in media {
            self.queries.with([item.modality.as_str()]).increment();
        }
        let pod = encoder.id().to_string();
        for item in &hits {
            self.hits.with([&pod, item.modality.as_str()]).increment();
        }
        self.hit_ratio.observe(hits.len() as f64 / media.len() as f64);
    }
}

fn distinct_media(request: &InferenceRequest) -> Vec<MediaItem> {
    let mut seen = BTreeSet::new();
    request.prompt.media().iter().copied().filter(|item| seen.insert(item.hash)).collect()
}

#[cfg(test)]
mod tests {
    use warmlane_plugin::{Placement, TokenCost};
    use warmlane_testkit::{Harness, Pod, Reply, chat, post};

    use super::*;

    const TYPE: &str = "mm-embeddings-cache-producer";

    /// A chat with an image for each of the `letters`.
    fn images(letters: &str) -> InferenceRequest {
        let parts: Vec<_> =
            letters.chars().map(|it| format!(r#"{{"image_url":"{it}"}}"#)).collect();
        let body = format!(r#"{{"messages":[{{"role":"user","content":[{}]}}]}}"#, parts.join(","));
        post("/v1/chat/completions", &body)
    }

    fn watching(parameters: &str, pods: &[Pod]) -> Harness {
        let producer = Harness::new(TYPE, parameters);
        for pod in pods {
            let watcher = producer.role::<dyn EndpointWatcher>();
            watcher.on_added(pod.endpoint(), &EndpointMetrics::default());
        }
        producer
    }

    fn shares(producer: &mut Harness, request: &InferenceRequest, pods: &[Pod]) -> Vec<f64> {
        producer.produce(request, pods).produced::<MediaMatch>().unwrap().0.clone()
    }

    #[test]
    fn each_distinct_item_matches_wherever_it_stands() {
        let pods = Pod::many(3);
        let mut producer = watching("", &pods);
        producer.pre_request(&images("abc"), &pods, &[0]);
        producer.pre_request(&images("d"), &pods, &[1]);
        assert_eq!(shares(&mut producer, &images("dcccba"), &pods), [0.75, 0.25, 0.0]);
    }

    #[test]
    fn text_gets_no_match_and_counts_for_nothing() {
        let mut producer = Harness::new(TYPE, "");
        assert!(producer.produce(&chat("Hi"), &Pod::many(1)).produced::<MediaMatch>().is_none());
        producer.serve(chat("Hi"), &Pod::many(1), &Reply::whole("Hello"));
        assert_eq!(
            producer.metric("llm_d_epp_encoder_cache_hit_ratio_count", &[]).to_string(),
            "0"
        );
    }

    #[test]
    fn the_capacity_is_in_items_or_in_embeddings() {
        for (parameters, share) in [
            ("cacheSizeInMBPerServer: 1", 0.25),
            ("cacheSizeInMBPerServer: 4", 0.5),
            ("cacheSizeInMBPerServer: -1", 1.0),
            ("cacheSizeInEmbeddingsPerServer: 700", 0.75),
        ] {
            let pods = Pod::many(1);
            let mut producer = watching(parameters, &pods);
            producer.pre_request(&images("abcd"), &pods, &[0]);
            assert_eq!(shares(&mut producer, &images("abcd"), &pods), [share], "{parameters}");
        }
        assert_eq!(
            Harness::refusal(
                TYPE,
                "{cacheSizeInMBPerServer: 1, cacheSizeInEmbeddingsPerServer: 1}"
            ),
            "cacheSizeInEmbeddingsPerServer: cannot be set with cacheSizeInMBPerServer"
        );
    }

    #[test]
    fn a_larger_item_weighs_more() {
        let generate = |features: &str| {
            post("/inference/v1/generate", &format!(r#"{{"token_ids":[1],"features":{features}}}"#))
        };
        let pods = Pod::many(1);
        let mut producer = watching("", &pods);
        producer.pre_request(&generate(r#"{"mm_hashes":{"image":["a"]}}"#), &pods, &[0]);
        let both = generate(
            r#"{"mm_hashes":{"image":["a","b"]},
                "mm_placeholders":{"image":[{"length":700},{"length":100}]}}"#,
        );
        assert_eq!(shares(&mut producer, &both, &pods), [0.875]);
    }

    #[test]
    fn the_encoders_hold_an_item_or_else_the_prefiller() {
        let pods = Pod::many(4);
        let mut producer = watching("", &pods);
        producer.pre_request(&images("a"), &pods, &[0, 1]);
        assert_eq!(shares(&mut producer, &images("a"), &pods), [0.0, 1.0, 0.0, 0.0]);

        let pick =
            |at: usize, rest| Pick::new("", pods[at].candidate(at), rest, TokenCost::default());
        let mut placement = Placement::new(pick(0, Vec::new()));
        placement.add_stage(Stage::Prefill, pick(1, Vec::new()));
        placement.add_stage(Stage::Encode, pick(2, vec![pods[3].candidate(3)]));
        let hook = producer.role::<dyn PreRequest>();
        hook.pre_request(&images("b"), producer.state(), &mut Departure::new(placement)).unwrap();
        assert_eq!(shares(&mut producer, &images("b"), &pods), [0.0, 0.0, 1.0, 1.0]);
    }

    #[test]
    fn a_failure_takes_back_only_what_it_added() {
        for (reply, share) in [
            (Reply::error(400), 0.5),
            (Reply::unreachable(), 0.5),
            (Reply::streamed(["Hel"]).abandoned(), 1.0),
        ] {
            let (mut producer, pods) = (Harness::new(TYPE, ""), Pod::many(1));
            producer.serve(images("a"), &pods, &Reply::whole("Hello"));
            producer.serve(images("ab"), &pods, &reply);
            assert_eq!(shares(&mut producer, &images("ab"), &pods), [share]);
            let counts = ["queries_total", "hits_total", "hit_ratio_sum"]
                .map(|name| producer.metric(&format!("llm_d_epp_encoder_cache_{name}"), &[]));
            assert_eq!(counts.to_vec(), [3.0, 1.0, 0.5]);
        }
    }

    #[test]
    fn items_follow_a_retry_and_a_fallback() {
        let (pods, request) = (Pod::many(3), images("a"));
        let mut producer = watching("", &pods);
        producer.pre_request(&request, &pods, &[0]);
        let hook = producer.role::<dyn PreRequest>();
        hook.on_attempt_failed(&request, producer.state(), pods[0].endpoint());
        producer.pre_request(&request, &pods, &[1]);
        let mut response = InferenceResponse::pending("", pods[2].endpoint());
        response.status = Some(200);
        let hook = producer.role::<dyn PostResponse>();
        hook.on_end(&request, producer.state(), &response, Outcome::Completed);
        assert_eq!(shares(&mut producer, &request, &pods), [0.0, 0.0, 1.0]);
    }

    #[test]
    fn a_cache_outlives_a_reload_but_not_its_engine() {
        let pods = Pod::many(3);
        let mut producer = watching("", &pods);
        for at in 0..3 {
            producer.pre_request(&images("a"), &pods, &[at]);
        }
        let mut producer = producer.reload("");
        producer.role::<dyn EndpointWatcher>().on_restarted(pods[1].endpoint());
        producer.role::<dyn EndpointWatcher>().on_removed(pods[2].endpoint());
        producer.pre_request(&images("a"), &pods, &[2]);
        assert_eq!(shares(&mut producer, &images("a"), &pods), [1.0, 0.0, 0.0]);
    }
}
