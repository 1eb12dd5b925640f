use warmlane_plugin::{
    Candidate, Error, InferenceRequest, InvalidParameter, Key, Latency, LatencyPrediction, Plugin,
    PredictedTime, PrefixMatch, RequestState, Scorer, Setup, config, register,
};

register!("latency-scorer", LatencyScorer: Scorer);

/// The least score in the best group, so that a weighted random pick can reach all of it.
const LEAST_SCORE: f64 = 0.01;

/// Times that differ by fewer seconds are the same.
const LEAST_RANGE: f64 = 1e-9;

struct LatencyScorer {
    config: Config,
    prediction: Key<LatencyPrediction>,
    prefix_match: Key<PrefixMatch>,
}

/// Prefers the endpoints whose predicted latency best fits the request's goals.
///
/// Only the first of these groups that has endpoints scores above 0: those that meet the request's goals,
/// if it has any; those with nothing in flight; those that miss no goal or only that for each token (TPOT);
/// those that miss only that for the first token (TTFT); the rest. Within the group each time is scaled
/// from the best to the worst, and their weighted mean gives a score from 1 to 0.01. The best time is
/// the nearest to its goal, or the shortest if it has none.
///
/// While there is no prediction, the score is the weighted mean of the free share of the KV cache, the
/// shortness of the queue beside the longest, and the share of the prompt that is cached. Each weight is
/// from 0 to 1000000.
#[config]
struct Config {
    /// The weight of the time to the first token. If both weights are 0, only this time counts.
    #[default(0.8)]
    ttft_weight: f64,
    /// The weight of the time for each later token.
    #[default(0.2)]
    tpot_weight: f64,
    /// Which to prefer among the endpoints that meet the goals.
    #[default(Strategy::Least)]
    headroom_selection_strategy: Strategy,
    /// The weight of the KV cache, without a prediction. If all three are 0, only this counts.
    #[serde(rename = "compositeKVWeight")]
    #[default(1.0)]
    composite_kv_weight: f64,
    /// The weight of the queue, without a prediction.
    #[default(1.0)]
    composite_queue_weight: f64,
    /// The weight of the cached prefix, without a prediction.
    #[default(1.0)]
    composite_prefix_weight: f64,
    /// The producer of the prediction. If unset it is `predicted-latency-producer`, which is added
    /// to a profile that lacks it.
    latency_prediction_info_producer_name: Option<String>,
    /// The producer of the prefix match. If unset it is `approx-prefix-cache-producer`, which is
    /// added to a profile that lacks it.
    prefix_match_info_producer_name: Option<String>,
}

#[config]
#[derive(PartialEq)]
enum Strategy {
    /// The one with the least time to spare, which keeps the others free for stricter requests.
    Least,
    /// The one with the most time to spare.
    Most,
}

/// From the best to the worst.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Group {
    MeetsGoals,
    Idle,
    StartsInTime,
    StartsLate,
    MissesBoth,
}

impl Plugin for LatencyScorer {
    type Config = Config;

    fn build(mut config: Config, setup: &mut Setup<'_>) -> Result<Self, Error> {
        for (name, weight) in [
            ("ttftWeight", config.ttft_weight),
            ("tpotWeight", config.tpot_weight),
            ("compositeKVWeight", config.composite_kv_weight),
            ("compositeQueueWeight", config.composite_queue_weight),
            ("compositePrefixWeight", config.composite_prefix_weight),
        ] {
            let is_weight = (0.0..=1e6).contains(&weight);
            InvalidParameter::check(name, is_weight, "must be from 0 to 1000000")?;
        }
        if config.tpot_weight <= 0.0 {
            config.ttft_weight = 1.0;
        }
        if config.composite_queue_weight + config.composite_prefix_weight <= 0.0 {
            config.composite_kv_weight = 1.0;
        }
        Ok(Self {
            prediction: setup.needs(config.latency_prediction_info_producer_name.as_deref()),
            prefix_match: setup.needs(config.prefix_match_info_producer_name.as_deref()),
            config,
        })
    }
}

impl Scorer for LatencyScorer {
    fn score(
        &self,
        _: &InferenceRequest,
        state: &RequestState,
        candidates: &[Candidate<'_>],
        scores: &mut [f64],
    ) {
        let prediction = state.get(self.prediction);
        let predicted = candidates.iter().enumerate().filter_map(|(at, candidate)| {
            let latency = prediction?.on(candidate)?;
            Some((at, Group::of(candidate, &latency), latency))
        });
        let Some(best) = predicted.clone().map(|(_, group, _)| group).min() else {
            return self.score_by_load(state, candidates, scores);
        };
        let costs: Vec<(usize, [f64; 2])> = predicted
            .filter(|&(_, group, _)| group == best)
            .map(|(at, _, it)| (at, [it.first_token, it.per_token].map(|it| self.cost(it, best))))
            .collect();

        // A time that is the same everywhere leaves all the weight to the other.
        let scales =
            [(0, self.config.ttft_weight), (1, self.config.tpot_weight)].map(|(time, weight)| {
                let costs = costs.iter().map(|(_, costs)| costs[time]);
                let least = costs.clone().fold(f64::INFINITY, f64::min);
                let range = costs.fold(least, f64::max) - least;
                (range > LEAST_RANGE && weight > 0.0).then_some((time, weight, least, range))
            });
        let total: f64 = scales.iter().flatten().map(|&(_, weight, ..)| weight).sum();
        scores.fill(0.0);
        for (at, costs) in costs {
            let shortfalls = scales.iter().flatten().map(|&(time, weight, least, range)| {
                weight / total * (costs[time] - least) / range
            });
            scores[at] = 1.0 - (1.0 - LEAST_SCORE) * shortfalls.sum::<f64>();
        }
    }
}

impl LatencyScorer {
    /// What ranks `time` within `group`. Less is better.
    fn cost(&self, time: PredictedTime, group: Group) -> f64 {
        let wants_most = self.config.headroom_selection_strategy == Strategy::Most;
        match time.headroom() {
            None => time.predicted.as_secs_f64(),
            Some(headroom) if wants_most && group == Group::MeetsGoals => -headroom,
            Some(headroom) => headroom.abs(),
        }
    }

    fn score_by_load(
        &self,
        state: &RequestState,
        candidates: &[Candidate<'_>],
        scores: &mut [f64],
    ) {
        let (config, prefix_match) = (&self.config, state.get(self.prefix_match));
        // An endpoint must not look emptier for reporting less.
        let queue = |it: &Candidate<'_>| f64::from(it.waiting().unwrap_or(it.load().requests));
        let usages = candidates.iter().filter_map(Candidate::kv_usage);
        let usual_usage = usages.clone().sum::<f64>() / usages.count().max(1) as f64;
        let longest_queue = candidates.iter().map(queue).fold(1.0, f64::max);
        let total = config.composite_kv_weight
            + config.composite_queue_weight
            + config.composite_prefix_weight;
        for (candidate, score) in candidates.iter().zip(scores) {
            let free = 1.0 - candidate.kv_usage().unwrap_or(usual_usage);
            let cached = prefix_match.map_or(0.0, |it| it.ratio(candidate));
            let sum = config.composite_kv_weight * free
                + config.composite_queue_weight * (1.0 - queue(candidate) / longest_queue)
                + config.composite_prefix_weight * cached;
            *score = sum / total;
        }
    }
}

impl Group {
    fn of(candidate: &Candidate<'_>, latency: &Latency) -> Self {
        if latency.has_goal() && latency.meets_goals() {
            Self::MeetsGoals
        } else if candidate.load().requests == 0 {
            Self::Idle
        } else if !latency.first_token.misses_goal() {
            Self::StartsInTime
        } else if !latency.per_token.misses_goal() {
            Self::StartsLate
        } else {
            Self::MissesBoth
        }
    }
}

#[cfg(test)]
mod tests {
    use warmlane_testkit::{Harness, Pod, request};

    use super::*;
    use crate::predictions::prediction;

    const TYPE: &str = "latency-scorer";
    const GOALS: [Option<u64>; 2] = [Some(500), Some(50)];

    fn rounded(scores: Vec<f64>) -> Vec<f64> {
        scores.into_iter().map(|score| (score * 1000.0).round() / 1000.0).collect()
    }

    /// The scores of busy pods with these `times`.
    fn scores(parameters: &str, goals: [Option<u64>; 2], times: &[[u64; 2]]) -> Vec<f64> {
        let pods: Vec<Pod> = Pod::many(times.len()).into_iter().map(|it| it.load(1, 0)).collect();
        let mut scorer = Harness::new(TYPE, parameters);
        rounded(scorer.plant(prediction(goals, times)).score(&request(), &pods))
    }

    #[test]
    fn the_strategy_chooses_among_those_that_meet_the_goals() {
        let (times, most) =
            ([[100, 10], [300, 10], [500, 10], [501, 10]], "headroomSelectionStrategy: most");
        assert_eq!(scores("", GOALS, &times), [0.01, 0.505, 1.0, 0.0]);
        assert_eq!(scores(most, GOALS, &times), [1.0, 0.505, 0.01, 0.0]);
        assert_eq!(scores(most, GOALS, &[[600, 10], [900, 10]]), [1.0, 0.01]);
    }

    #[test]
    fn a_time_without_a_goal_is_best_when_shortest() {
        let times = [[100, 30], [300, 10]];
        assert_eq!(scores("", [None, None], &times), [0.802, 0.208]);
        assert_eq!(scores("", [Some(500), None], &times), [0.01, 1.0]);
        assert_eq!(scores("ttftWeight: 0", [None, None], &times), [0.01, 1.0]);
        assert_eq!(scores("{ttftWeight: 0, tpotWeight: 0}", [None, None], &times), [1.0, 0.01]);
    }

    #[test]
    fn a_late_first_token_is_worse_than_slow_later_ones() {
        let times = [[600, 60], [900, 10], [100, 90]];
        assert_eq!(scores("", GOALS, &times), [0.0, 0.0, 1.0]);
        assert_eq!(scores("", GOALS, &times[..2]), [0.0, 1.0]);
    }

    #[test]
    fn an_idle_endpoint_comes_first_unless_another_meets_the_goals() {
        let pods = [Pod::new("busy").load(1, 0), Pod::new("idle"), Pod::new("unpredicted")];
        for (goal, expected) in
            [(None, [0.0, 1.0, 0.0]), (Some(50), [0.0, 1.0, 0.0]), (Some(200), [1.0, 0.0, 0.0])]
        {
            let mut scorer = Harness::new(TYPE, "");
            scorer.plant(prediction([goal, None], &[[100, 10], [300, 10]]));
            assert_eq!(scorer.score(&request(), &pods), expected, "{goal:?}");
        }
    }

    #[test]
    fn without_a_prediction_it_scores_by_load_and_prefix() {
        let pods = [
            Pod::new("a").waiting(0).kv_usage(0.2),
            Pod::new("b").waiting(4).kv_usage(0.6),
            Pod::new("unscraped").load(2, 0),
        ];
        let scores = |parameters| {
            let mut scorer = Harness::new(TYPE, parameters);
            rounded(scorer.plant(PrefixMatch::new(64, 10, vec![0, 5, 1])).score(&request(), &pods))
        };
        assert_eq!(scores(""), [0.6, 0.3, 0.4]);
        let zeros = "{compositeKVWeight: 0, compositeQueueWeight: 0, compositePrefixWeight: 0}";
        assert_eq!(scores(zeros), [0.8, 0.4, 0.6]);
    }

    #[test]
    fn checks_its_parameters() {
        let refusal = Harness::refusal(TYPE, "tpotWeight: -1");
        assert_eq!(refusal, "tpotWeight: must be from 0 to 1000000");
    }
}
