use warmlane_plugin::{Pick, TokenCost};
use warmlane_testkit::{Harness, Pod, TestWorld, request, request_of_tokens};

use super::*;

const ALL: &[&str] = &["encode", "prefill", "decode"];
const PICKS: &[(&str, &[usize])] = &[("encode", &[0, 1]), ("prefill", &[2, 1]), ("decode", &[3])];
const BOTH_DECIDERS: &str = "deciders: {prefill: decider, encode: decider}";

fn build(parameters: &str, profiles: &[&str]) -> Result<Harness, String> {
    Harness::build(&TestWorld::new(), "disagg-profile-handler", parameters, profiles)
}

/// The stages that a prompt gets when the decider gives this `advice` for the decode pod.
fn stages(advice: bool, picks: &[(&str, &[usize])]) -> Vec<(Stage, usize)> {
    let (mut handler, pods) = (build(BOTH_DECIDERS, ALL).unwrap(), Pod::many(4));
    handler.plant(StageAdvice::from_iter([!advice, !advice, !advice, advice]));
    let placement = handler.place(&request_of_tokens(9), &pods, picks).unwrap();
    placement.stages().iter().map(|pick| (pick.stage().unwrap(), pick.first().index())).collect()
}

#[test]
fn every_encoder_and_the_first_prefiller_get_a_stage_if_the_decider_agrees() {
    assert_eq!(stages(true, PICKS), [(Stage::Encode, 0), (Stage::Encode, 1), (Stage::Prefill, 2)]);
    assert_eq!(stages(false, PICKS), []);
}

#[test]
fn decode_serves_alone_if_a_stage_finds_no_other_pod() {
    assert_eq!(stages(true, &[("decode", &[3])]), []);
    assert_eq!(stages(true, &[("prefill", &[3]), ("encode", &[3]), ("decode", &[3])]), []);
}

#[test]
fn without_a_decode_pod_the_request_is_refused() {
    let (handler, pods) = (build(BOTH_DECIDERS, ALL).unwrap(), Pod::many(4));
    assert!(handler.place(&request(), &pods, &PICKS[..2]).is_err());
}

#[test]
fn prefill_first_hands_over_every_prompt_with_its_tokens_and_counts_that() {
    let (mut handler, pods) =
        (build("stageOrder: prefill-first", &ALL[1..]).unwrap(), Pod::many(4));
    for (tokens, costs, decision) in [(9, &[0, 9][..], "prefill-decode"), (0, &[0], "decode-only")]
    {
        let request = request_of_tokens(tokens);
        let mut departure = Departure::new(handler.place(&request, &pods, PICKS).unwrap());
        let booked = departure.picks().map(Pick::cost).map(TokenCost::total);
        assert_eq!(booked.collect::<Vec<_>>(), costs);

        let hook = handler.role::<dyn PreRequest>();
        hook.pre_request(&request, handler.state(), &mut departure).unwrap();
        let labels = [("decision_type", decision)];
        assert!(handler.metric("llm_d_epp_disagg_decision_total", &labels) > 0.0);
    }
}

#[test]
fn a_stage_that_can_never_run_gets_a_warning() {
    assert_eq!(
        build("deciders: {encode: media}", &ALL[1..]).unwrap().warnings(),
        [
            "no request gets the encode stage, since there is no scheduling profile named \"encode\"",
            "`prefill` never runs, since deciders.prefill is not set",
        ]
    );
}

#[test]
fn contradictions_are_refused() {
    assert_eq!(
        build("", &["a", "b"]).unwrap_err(),
        "profiles.decode: there is no scheduling profile named \"decode\", only a, b"
    );
    assert_eq!(
        build("{stageOrder: prefill-first, deciders: {prefill: a}}", ALL).unwrap_err(),
        "stageOrder: prefill-first always prefills, so it takes no prefill decider"
    );
}

#[test]
fn the_stage_order_is_read_in_each_of_upstreams_spellings() {
    for (order, stages) in [("PrefillFirst", 1), ("prefill", 1), ("DECODE_FIRST", 0), ("''", 0)] {
        let (handler, pods) =
            (build(&format!("stageOrder: {order}"), &ALL[1..]).unwrap(), Pod::many(4));
        let placement = handler.place(&request_of_tokens(9), &pods, PICKS).unwrap();
        assert_eq!(placement.stages().len(), stages, "{order}");
    }
    assert!(build("stageOrder: encode", ALL).unwrap_err().contains("prefill-first"));
}
