use std::net::SocketAddr;

use warmlane_plugin::{
    Candidate, DataProducer, Departure, Error, Host, InferenceRequest, InvalidParameter, Key,
    Plugin, PreRequest, PrefixMatch, RequestState, Setup, TieredMatch, async_trait, config,
    register,
};

register!("p2p-source-producer", SourceProducer: DataProducer + PreRequest);

/// The header's current name, and its old one. The director removes any that a client sends.
const HEADERS: [&str; 2] = ["x-llm-d-kv-cache-source-host-port", "x-kv-cache-source-host-port"];

struct SourceProducer {
    host: Host,
    min_lead: u64,
    prefill_profile: String,
    cost_model: Option<CostModel>,
    prefix_match: Key<PrefixMatch>,
    source: Key<Source>,
}

/// An endpoint from which some of the prompt can be fetched.
#[derive(Clone, Copy)]
struct Source {
    address: SocketAddr,
    tokens: u64,
    block_tokens: u64,
    waiting: u32,
}

/// Names a peer from which the picked endpoint can fetch the prompt's KV cache, instead of computing it.
///
/// The peer is drawn from the endpoints that are within one block of the longest match, with a weight
/// of 1 / (1 + waiting requests). With `precise-prefix-cache-producer`, only blocks that the peer has
/// reported in CPU memory count. If it has enough more than the endpoint that computes the prompt, it
/// is named to the sidecar in `x-llm-d-kv-cache-source-host-port` and `x-kv-cache-source-host-port`.
/// Where a gauge is unknown, the requests in flight stand in for it.
#[config]
struct Config {
    /// The producer of the prefix match. If unset it is `approx-prefix-cache-producer`, which is
    /// added to a profile that lacks it.
    prefix_match_info_producer_name: Option<String>,
    /// How many more cached tokens the peer must have.
    #[default(1)]
    min_cached_token_delta: u64,
    /// The profile whose pick computes the prompt. If it has not run, that is the prefill stage or else
    /// the primary.
    #[default("prefill")]
    prefill_profile_name: String,
    /// If set, a peer is named only if fetching saves time. It is then drawn evenly from those that
    /// cost least, to within one block.
    cost_model: Option<CostModel>,
}

/// Fetching d tokens gains d × (prefill − transfer + `fleetWeight` × running requests × prefill). That
/// must exceed the fixed time and the waits.
#[config]
struct CostModel {
    /// The time to compute a token. It must be above 0.
    prefill_microseconds_per_token: f64,
    /// The time to fetch a token. It must be below the time to compute one.
    #[default(0.0)]
    transfer_microseconds_per_token: f64,
    /// The time that any fetch takes.
    #[default(0.0)]
    transfer_fixed_ms: f64,
    /// The further wait if the peer is busy.
    #[default(0.0)]
    source_wait_ms: f64,
    /// The further wait if the endpoint that fetches is busy.
    #[default(0.0)]
    requeue_ms: f64,
    /// How much of a prefill's time each request that runs beside it loses.
    #[default(0.0)]
    fleet_weight: f64,
    /// How many waiting requests make an endpoint busy. 0 means 1.
    #[default(1)]
    busy_queue_threshold: u32,
}

impl Plugin for SourceProducer {
    type Config = Config;

    fn build(config: Config, setup: &mut Setup<'_>) -> Result<Self, Error> {
        let min_lead = config.min_cached_token_delta;
        InvalidParameter::check("minCachedTokenDelta", min_lead > 0, "must be at least 1")?;
        config.cost_model.as_ref().map_or(Ok(()), CostModel::check)?;
        Ok(Self {
            host: setup.host().clone(),
            min_lead,
            prefill_profile: config.prefill_profile_name,
            cost_model: config.cost_model,
            prefix_match: setup.needs(config.prefix_match_info_producer_name.as_deref()),
            source: setup.request_state(),
        })
    }
}

#[async_trait]
impl DataProducer for SourceProducer {
    async fn produce(
        &self,
        _: &InferenceRequest,
        state: &mut RequestState,
        candidates: &[Candidate<'_>],
    ) -> Result<(), Error> {
        // The source of an earlier pick may have failed since.
        state.remove(self.source);
        let Some(prefix) = state.get(self.prefix_match) else { return Ok(()) };
        let source = |candidate: &Candidate<'_>| {
            let TieredMatch { block_tokens, cpu_tokens: tokens, .. } = held(prefix, candidate);
            let (address, waiting) = (candidate.endpoint().address(), waiting(candidate));
            (tokens > 0).then_some(Source { address, tokens, block_tokens, waiting })
        };
        let sources: Vec<_> = candidates.iter().filter_map(source).collect();
        if let Some(source) = self.draw(&self.shortlist(&sources)) {
            state.insert(self.source, source);
        }
        Ok(())
    }
}

impl PreRequest for SourceProducer {
    fn pre_request(
        &self,
        _: &InferenceRequest,
        state: &mut RequestState,
        departure: &mut Departure<'_>,
    ) -> Result<(), Error> {
        let Some((source, prefix)) = state.get(self.source).zip(state.get(self.prefix_match))
        else {
            return Ok(());
        };
        let named = departure.picks().find(|pick| pick.profile() == self.prefill_profile);
        let computer = *named.unwrap_or_else(|| departure.prefiller()).first();
        // An endpoint has no lead over itself, so it is never its own source.
        let lead = source.tokens.saturating_sub(held(prefix, &computer).tokens);
        let pays = |model: &CostModel| model.saves_time(lead, source, &computer);
        if lead >= self.min_lead && self.cost_model.as_ref().is_none_or(pays) {
            for name in HEADERS {
                departure.headers_mut().set(name, source.address.to_string());
            }
        }
        Ok(())
    }
}

impl SourceProducer {
    /// The best `sources`, each with its weight. Taking the very best would send all fetches to one.
    fn shortlist(&self, sources: &[Source]) -> Vec<(Source, f64)> {
        let most = sources.iter().map(|source| source.tokens).max().unwrap_or(0);
        let Some(model) = &self.cost_model else {
            let close = sources.iter().filter(|it| most - it.tokens <= it.block_tokens);
            return close.map(|&it| (it, 1.0 / (1.0 + f64::from(it.waiting)))).collect();
        };
        let cost = |source: &Source| {
            model.saved_ms(most - source.tokens)
                + model.if_busy(source.waiting, model.source_wait_ms)
        };
        let least = sources.iter().map(cost).fold(f64::INFINITY, f64::min);
        let is_close = |it: &&Source| cost(it) - least <= model.saved_ms(it.block_tokens);
        sources.iter().filter(is_close).map(|&it| (it, 1.0)).collect()
    }

    fn draw(&self, weighted: &[(Source, f64)]) -> Option<Source> {
        let (last, others) = weighted.split_last()?;
        let mut rest = self.host.rng().fraction() * weighted.iter().map(|it| it.1).sum::<f64>();
        let drawn = others.iter().find(|(_, weight)| {
            rest -= weight;
            rest < 0.0
        });
        Some(drawn.unwrap_or(last).0)
    }
}

impl CostModel {
    fn check(&self) -> Result<(), InvalidParameter> {
        let prefill = self.prefill_microseconds_per_token;
        let is_time = prefill > 0.0 && prefill.is_finite();
        InvalidParameter::check(
            "costModel.prefillMicrosecondsPerToken",
            is_time,
            "must be above 0",
        )?;
        InvalidParameter::check(
            "costModel.transferMicrosecondsPerToken",
            (0.0..prefill).contains(&self.transfer_microseconds_per_token),
            "must be at least 0, and below prefillMicrosecondsPerToken",
        )?;
        for (name, value) in [
            ("costModel.transferFixedMs", self.transfer_fixed_ms),
            ("costModel.sourceWaitMs", self.source_wait_ms),
            ("costModel.requeueMs", self.requeue_ms),
            ("costModel.fleetWeight", self.fleet_weight),
        ] {
            InvalidParameter::check(name, value >= 0.0 && value.is_finite(), "must be at least 0")?;
        }
        Ok(())
    }

    /// How much sooner `tokens` are fetched than computed.
    fn saved_ms(&self, tokens: u64) -> f64 {
        tokens as f64 * (self.prefill_microseconds_per_token - self.transfer_microseconds_per_token)
            / 1e3
    }

    fn if_busy(&self, waiting: u32, wait_ms: f64) -> f64 {
        if waiting >= self.busy_queue_threshold.max(1) { wait_ms } else { 0.0 }
    }

    fn saves_time(&self, tokens: u64, source: &Source, computer: &Candidate<'_>) -> bool {
        let running = f64::from(computer.running().unwrap_or(computer.load().requests));
        let prefill_ms = tokens as f64 * self.prefill_microseconds_per_token / 1e3;
        let gain = self.saved_ms(tokens) + self.fleet_weight * running * prefill_ms;
        let waits = self.if_busy(source.waiting, self.source_wait_ms)
            + self.if_busy(waiting(computer), self.requeue_ms);
        gain > self.transfer_fixed_ms + waits
    }
}

/// A producer that does not tell tiers apart is taken to describe what can be fetched.
fn held(prefix: &PrefixMatch, candidate: &Candidate<'_>) -> TieredMatch {
    let tokens = prefix.tokens(candidate);
    prefix.tiers(candidate).unwrap_or(TieredMatch::new(
        prefix.block_tokens().into(),
        tokens,
        tokens,
    ))
}

fn waiting(candidate: &Candidate<'_>) -> u32 {
    candidate.waiting().unwrap_or(candidate.load().requests)
}

#[cfg(test)]
mod tests {
    use warmlane_testkit::{Harness, Pod, Reply, RequestBuilder, request};

    use super::*;

    const TYPE: &str = "p2p-source-producer";

    /// Pods with these queues, each with its position as its port.
    fn pods(queues: &[u32]) -> Vec<Pod> {
        let pod = |(port, &queue): (u16, &u32)| Pod::new("a").port(port).waiting(queue);
        (0..).zip(queues).map(pod).collect()
    }

    fn blocks(matched: &[u32]) -> PrefixMatch {
        PrefixMatch::new(100, 50, matched.to_vec())
    }

    /// The port of the peer that is named.
    fn source(
        producer: &mut Harness,
        prefix: PrefixMatch,
        pods: &[Pod],
        picks: &[usize],
    ) -> Option<u16> {
        let mut departure =
            producer.plant(prefix).produce(&request(), pods).pre_request(&request(), pods, picks);
        let (_, address) = departure.headers_mut().iter().next()?;
        Some(address?.parse::<SocketAddr>().unwrap().port())
    }

    /// How often, in tenths, each pod is the source for the first.
    fn tenths(parameters: &str, matched: &[u32], pods: &[Pod]) -> Vec<usize> {
        let (mut producer, mut counts) = (Harness::new(TYPE, parameters), vec![0; pods.len()]);
        for _ in 0..2000 {
            counts[usize::from(source(&mut producer, blocks(matched), pods, &[0]).unwrap())] += 1;
        }
        counts.iter().map(|count| (count + 100) / 200).collect()
    }

    #[test]
    fn a_peer_needs_a_lead_over_the_pod_that_computes() {
        let (mut producer, pods) = (Harness::new(TYPE, "minCachedTokenDelta: 300"), pods(&[0; 3]));
        assert_eq!(source(&mut producer, blocks(&[2, 5, 0]), &pods, &[0]), Some(1));
        assert_eq!(source(&mut producer, blocks(&[0, 0, 0]), &pods, &[0]), None);
        assert_eq!(source(&mut producer, blocks(&[3, 5, 0]), &pods, &[0]), None);
        assert_eq!(source(&mut producer, blocks(&[3, 5, 0]), &pods, &[1]), None);
        assert_eq!(source(&mut producer, blocks(&[5, 0, 0]), &pods, &[0, 2]), Some(0));
        let mut primary = Harness::new(TYPE, "prefillProfileName: default");
        assert_eq!(source(&mut primary, blocks(&[5, 0, 0]), &pods, &[0, 2]), None);
    }

    #[test]
    fn only_cpu_memory_is_a_source_but_any_tier_spares_a_fetch() {
        let (mut producer, pods) = (Harness::new(TYPE, ""), pods(&[0; 3]));
        let tiers = |local| {
            let tiers =
                [(local, 0), (900, 0), (400, 400)].map(|(any, cpu)| TieredMatch::new(16, any, cpu));
            blocks(&[9, 9, 1]).with_tiers(tiers.into())
        };
        assert_eq!(source(&mut producer, tiers(399), &pods, &[0]), Some(2));
        assert_eq!(source(&mut producer, tiers(400), &pods, &[0]), None);
        assert_eq!(source(&mut producer, blocks(&[0, 9, 9]).with_tiers(vec![]), &pods, &[0]), None);
    }

    #[test]
    fn fetches_spread_over_the_close_peers_by_their_queues() {
        assert_eq!(tenths("", &[0, 9, 8, 7], &pods(&[0, 3, 0, 0])), [0, 2, 8, 0]);
        let unknown =
            [Pod::new("a").port(0), Pod::new("b").port(1).load(8, 0), Pod::new("c").port(2)];
        assert_eq!(tenths("", &[0, 9, 9], &unknown), [0, 1, 9]);
    }

    #[test]
    fn a_cost_model_prefers_an_idle_peer_unless_it_has_too_little() {
        let model = "costModel: {prefillMicrosecondsPerToken: 100, sourceWaitMs: 50}";
        assert_eq!(tenths(model, &[0, 20, 18, 17], &pods(&[0, 1, 0, 0])), [0, 0, 5, 5]);
        assert_eq!(tenths(model, &[0, 20, 10], &pods(&[0, 1, 0])), [0, 10, 0]);
    }

    #[test]
    fn a_cost_model_fetches_only_what_saves_time() {
        // Fetching the 1,000 tokens saves 80 ms.
        for (costs, is_fetched) in [
            ("transferFixedMs: 79", true),
            ("transferFixedMs: 80", false),
            ("transferFixedMs: 40, requeueMs: 40", false),
            ("transferFixedMs: 40, sourceWaitMs: 40, busyQueueThreshold: 0", false),
            ("requeueMs: 90, sourceWaitMs: 90, busyQueueThreshold: 3", true),
            ("transferFixedMs: 179, fleetWeight: 0.25", true),
            ("transferFixedMs: 180, fleetWeight: 0.25", false),
        ] {
            let rates = "prefillMicrosecondsPerToken: 100, transferMicrosecondsPerToken: 20";
            let mut producer = Harness::new(TYPE, &format!("costModel: {{{rates}, {costs}}}"));
            let pods = [Pod::new("a").waiting(2).running(4), Pod::new("b").port(1).waiting(1)];
            let source = source(&mut producer, blocks(&[0, 10]), &pods, &[0]);
            assert_eq!(source.is_some(), is_fetched, "{costs}");
        }
    }

    #[test]
    fn a_clients_headers_are_overwritten_or_removed() {
        for (matched, value) in [([0, 5], Some("127.0.0.1:2")), ([0, 0], None)] {
            let request = HEADERS.iter().fold(request(), |it, name| it.with_header(name, "peer:1"));
            let (mut producer, pods) =
                (Harness::new(TYPE, ""), [1, 2].map(|it| Pod::new("a").port(it)));
            let served =
                producer.plant(blocks(&matched)).serve(request, &pods, &Reply::whole("Hi"));
            for name in HEADERS {
                let edit = served.request_headers.iter().find(|edit| edit.0 == name);
                assert_eq!(edit, Some((name, value)));
            }
        }
    }

    #[test]
    fn refuses_parameters_out_of_range() {
        let refusal = |parameters: &str| Harness::refusal(TYPE, parameters);
        assert_eq!(refusal("minCachedTokenDelta: 0"), "minCachedTokenDelta: must be at least 1");
        for (model, problem) in [
            ("0", "prefillMicrosecondsPerToken: must be above 0"),
            ("5, transferMicrosecondsPerToken: 5", "and below prefillMicrosecondsPerToken"),
            ("5, requeueMs: -1", "requeueMs: must be at least 0"),
        ] {
            let refusal = refusal(&format!("costModel: {{prefillMicrosecondsPerToken: {model}}}"));
            assert!(refusal.ends_with(problem), "{refusal}");
        }
    }
}
