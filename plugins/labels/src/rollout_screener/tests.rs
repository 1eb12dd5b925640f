use warmlane_testkit::{Harness, Pod, Reply, RequestBuilder, request};

use super::*;

const TYPE: &str = "disaggregatedset-rollout-screener";
const HEADER: &str = "x-llm-d-disagg-revision";

fn parameters(selector: &str, gating: &str) -> String {
    let labels = "revisionLabelKey: revision, roleLabelKey: role, revisionHeaderName: ''";
    format!("{{scope: {{labelSelector: '{selector}'}}, revisionGating: {{{labels}, {gating}}}}}")
}

fn screener(mode: &str) -> Harness {
    Harness::new(TYPE, &parameters("!other", &format!("requiredRoles: [p, d], mode: {mode}")))
}

fn pod(name: &str, revision: &str, role: &str) -> Pod {
    Pod::new(name).label("revision", revision).label("role", role)
}

/// `old` has 1 prefill pod and 3 decode pods, `new` 3 and 1, and `half` has no decode pod in scope.
fn pods() -> Vec<Pod> {
    let groups = [("old", "pddd"), ("new", "pppd"), ("half", "p")];
    let mut pods: Vec<_> = groups
        .into_iter()
        .flat_map(|(revision, roles)| {
            (0..roles.len())
                .map(move |at| pod(&format!("{revision}-{at}-rank-0"), revision, &roles[at..=at]))
        })
        .collect();
    pods.push(pod("old-0-rank-1", "old", "p"));
    pods.push(pod("stranger", "half", "d").label("other", "set"));
    pods
}

/// The revision on the response, or else the status.
fn serve(screener: &mut Harness, request: InferenceRequest, pods: &[Pod]) -> String {
    let served = screener.serve(request, pods, &Reply::whole("Hi"));
    let stamp = served.response_headers.iter().find(|edit| edit.0 == HEADER).and_then(|it| it.1);
    stamp.map_or_else(|| served.rejection.as_ref().unwrap().code.status().to_string(), Into::into)
}

fn shares(screener: &Harness) -> Vec<f64> {
    let name = "llm_d_epp_disaggregatedset_revision_gating_share";
    ["old", "new", "half"].map(|it| screener.metric(name, &[("revision", it)])).into()
}

#[test]
fn the_mode_says_what_a_whole_revision_weighs() {
    for (mode, expected) in [("sum", [0.5, 0.5, 0.0]), ("max-role", [0.25, 0.75, 0.0])] {
        let mut screener = screener(mode);
        screener.produce(&request(), &pods());
        assert_eq!(shares(&screener), expected);
        screener.produce(&request(), &pods()[..7]);
        assert_eq!(shares(&screener), [1.0, 0.0, 0.0]);
    }
}

#[test]
fn draws_follow_the_shares_and_move_only_to_a_revision_that_grows() {
    let (before, after) = ([("a", 0.25), ("b", 0.75)].into(), [("a", 0.5), ("b", 0.5)].into());
    let seeds = (0..4000_u32).map(|id| xxh3_64(&id.to_le_bytes()));
    let on_a: Vec<_> = seeds.filter(|&seed| shares::draw(&before, seed) == Some("a")).collect();
    assert!((900..1100).contains(&on_a.len()), "{}", on_a.len());
    assert!(on_a.iter().all(|&seed| shares::draw(&after, seed) == Some("a")));
}

#[test]
fn a_named_revision_serves_or_nothing_does() {
    let mut screener = screener("sum");
    for (named, answer) in [("new", "new"), ("old", "old"), ("half", "503"), ("none", "503")] {
        assert_eq!(serve(&mut screener, request().with_header(HEADER, named), &pods()), answer);
    }
    let misses = screener.metric("llm_d_epp_disaggregatedset_strict_revision_no_match_total", &[]);
    assert_eq!(misses.to_string(), "2");

    let mut untrusted = request().with_header(HEADER, "none");
    untrusted.is_untrusted = true;
    assert_eq!(serve(&mut screener, untrusted, &pods()[..4]), "old");
}

#[test]
fn without_a_whole_revision_only_a_stored_response_is_continued() {
    let (mut screener, pods) = (screener("sum"), [pod("a", "old", "d")]);
    assert_eq!(serve(&mut screener, request(), &pods), "503");
    let mut sequel = request();
    sequel.previous_response_id = "stored".into();
    assert_eq!(serve(&mut screener, sequel, &pods), "old");
}

#[test]
fn when_disabled_only_the_header_narrows() {
    let mut screener = screener("disabled");
    assert_eq!(serve(&mut screener, request(), &pods()[8..9]), "half");
    assert_eq!(serve(&mut screener, request().with_header(HEADER, "half"), &pods()), "half");
    assert_eq!(serve(&mut screener, request().with_header(HEADER, "none"), &pods()), "503");
}

#[test]
fn one_decision_id_draws_one_revision() {
    let revisions = |mode| {
        let mut screener = screener(mode);
        let send = |_| serve(&mut screener, request().with_header(DECISION_HEADER, "7"), &pods());
        (0..16).map(send).collect::<std::collections::BTreeSet<_>>().len()
    };
    assert_eq!((revisions("sum"), revisions("sum, disableCoordination: true")), (1, 2));

    let request = request().with_header(DECISION_HEADER, "7");
    let served = screener("sum").serve(request, &pods(), &Reply::whole("Hi"));
    assert!(served.request_headers.iter().any(|edit| edit == (DECISION_HEADER, None)));
}

#[test]
fn refuses_a_bad_scope_or_bad_roles() {
    let refusal = |selector, gating| Harness::refusal(TYPE, &parameters(selector, gating));
    assert!(refusal("", "mode: disabled").starts_with("scope.labelSelector: "));
    for gating in ["mode: sum", "mode: sum, requiredRoles: [p, p]"] {
        assert!(refusal("a", gating).starts_with("revisionGating.requiredRoles: "));
    }
}
