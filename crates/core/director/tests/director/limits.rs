//! Flow control's limits hold on each pod, and count only the pods that a request may use.

use super::router::{Ask, Router, ask, settle};

fn limited(limit: u32, plugins: &str, listed: &str, roles: &[&str]) -> Router {
    let profile = format!(
        "featureGates: [flowControl], flowControl: {{saturationDetector: {{pluginRef: concurrency-detector}}}},
         plugins: [{{type: concurrency-detector, parameters: {{maxConcurrency: {limit}}}}}, {plugins}],
         schedulingProfiles: {listed}"
    );
    Router::new(&profile, roles)
}

#[tokio::test(start_paused = true)]
async fn a_warm_pod_takes_its_limit_and_the_others_take_the_rest() {
    for plugin in ["prefix-cache-scorer", "prefix-cache-affinity-filter"] {
        let listed = format!("[{{name: default, plugins: [{{pluginRef: {plugin}}}]}}]");
        let router = limited(2, &format!("{{type: {plugin}}}"), &listed, &["both"; 4]);
        let mut clients = Vec::new();
        for _ in 0..9 {
            clients.push(router.send(ask('a', 1000)).await);
        }
        assert_eq!((router.loads(), clients[8].pod().await), (vec![2; 4], None), "{plugin}");
        let freed = clients.remove(7).pod().await;
        assert_eq!(clients[7].pod().await, freed, "{plugin}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_waits_for_the_pods_that_its_filters_keep_and_goes_by_priority() {
    for filters in [
        "{pluginRef: decode-filter}",
        "{pluginRef: decode-filter}, {pluginRef: concurrency-detector}",
        "{pluginRef: concurrency-detector}, {pluginRef: decode-filter}",
    ] {
        let listed = format!("[{{name: default, plugins: [{filters}]}}]");
        let router = limited(
            1,
            "{type: decode-filter}",
            &listed,
            &["decode", "decode", "prefill", "prefill"],
        );
        let batch = Ask { objective: "batch", ..ask('a', 10) };
        let (mut first, _second, mut third) =
            (router.send(batch).await, router.send(batch).await, router.send(batch).await);
        let mut high = router.send(Ask { objective: "high", ..batch }).await;
        assert_eq!((router.loads(), high.pod().await), (vec![1, 1, 0, 0], None), "{filters}");
        let freed = first.pod().await;
        drop(first);
        assert_eq!((high.pod().await, third.pod().await), (freed, None), "{filters}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_that_waits_for_its_subset_holds_up_no_other() {
    let router = limited(1, "", "[{name: default}]", &["both"; 2]);
    let only_first =
        |request: &mut super::Request| request.restrict_to(["127.0.0.1:1"].into_iter().collect());
    let high = Ask { objective: "high", ..ask('a', 10) };
    let (_running, mut waiting) =
        (router.send_with(high, only_first).await, router.send_with(high, only_first).await);
    assert_eq!((router.send(ask('a', 10)).await.pod().await, waiting.pod().await), (Some(2), None));
}

#[tokio::test(start_paused = true)]
async fn a_request_waits_while_its_prefill_pods_are_full() {
    let plugins = "{type: prefill-filter}, {type: decode-filter}, {type: always-disagg-pd-decider},
        {type: disagg-profile-handler, parameters: {deciders: {prefill: always-disagg-pd-decider}}}";
    let listed = "[{name: prefill, plugins: [{pluginRef: prefill-filter}]}, {name: decode, plugins: [{pluginRef: decode-filter}]}]";
    let router = limited(1, plugins, listed, &["prefill", "decode", "decode"]);
    let (mut first, mut second) =
        (router.send(ask('a', 1000)).await, router.send(ask('b', 1000)).await);
    assert_eq!(second.pod().await, None);
    first.first_token().await;
    settle().await;
    assert!(second.sent().await.dispatch.has_stages);
    assert_eq!(router.loads(), [1, 1, 1]);
}

#[tokio::test(start_paused = true)]
async fn a_filter_that_leaves_nothing_refuses_at_once() {
    let listed = "[{name: default, plugins: [{pluginRef: prefill-filter}]}]";
    let router = limited(1, "{type: prefill-filter}", listed, &["decode"]);
    let start = router.host.now();
    assert_eq!((router.send(ask('a', 10)).await.refusal().await, router.host.now()), (429, start));
}

#[tokio::test(start_paused = true)]
async fn idle_pods_of_another_stage_do_not_release_a_request_in_vain() {
    let plugins = "{name: first, type: by-label, parameters: {label: llm-d.ai/role, validValues: [first]}},
        {name: second, type: by-label, parameters: {label: llm-d.ai/role, validValues: [second]}},
        {type: always-disagg-pd-decider},
        {type: disagg-profile-handler, parameters: {deciders: {prefill: always-disagg-pd-decider}}}";
    let listed = "[{name: prefill, plugins: [{pluginRef: first}]}, {name: decode, plugins: [{pluginRef: second}]}]";
    let router = limited(1, plugins, listed, &["first", "first", "first", "second"]);
    let (running, mut waiting) =
        (router.send(ask('a', 1000)).await, router.send(ask('b', 1000)).await);
    let page = router.host.metrics().render();
    assert!(page.contains("llm_d_epp_scheduler_e2e_duration_seconds_count 2\n"), "{page}");
    drop(running);
    assert_eq!(waiting.pod().await, Some(4));
}

#[tokio::test(start_paused = true)]
async fn round_robin_skips_no_pod_for_requests_that_wait() {
    let profile = "featureGates: [flowControl],
        flowControl: {saturationDetector: {pluginRef: concurrency-detector}, usageLimitPolicyPluginRef: half},
        plugins: [{type: concurrency-detector, parameters: {maxConcurrency: 1}}, {type: round-robin-picker},
          {name: half, type: static-usage-limit-policy, parameters: {threshold: 0.5}}],
        schedulingProfiles: [{name: default, plugins: [{pluginRef: round-robin-picker}]}]";
    let router = Router::new(profile, &["both"; 2]);
    let (mut running, mut pods) = (router.send(ask('a', 10)).await, Vec::new());
    for _ in 0..4 {
        running = router.send(ask('a', 10)).await;
        pods.extend(running.pod().await);
    }
    assert!(pods == [1, 2, 1, 2] && running.pod().await.is_some(), "{pods:?}");
}

#[tokio::test(start_paused = true)]
async fn tenants_take_turns_on_one_pod_whoever_is_served_on_another() {
    let profile = "featureGates: [flowControl], schedulingProfiles: [{name: default}],
        plugins: [{type: concurrency-detector, parameters: {maxConcurrency: 1}}],
        flowControl: {saturationDetector: {pluginRef: concurrency-detector},
          defaultPriorityBand: {fairnessPolicyRef: round-robin-fairness-policy}}";
    let router = Router::new(profile, &["both"; 2]);
    let mut clients = Vec::new();
    for (tenant, port) in [("x", 1), ("y", 1), ("z", 2), ("z", 2)].repeat(6) {
        let only = |it: &mut super::Request| {
            it.restrict_to([&*format!("127.0.0.1:{port}")].into_iter().collect());
        };
        clients.push((tenant, router.send_with(Ask { tenant, ..ask('a', 10) }, only).await));
    }
    let mut served = String::new();
    for port in [1, 2].repeat(8) {
        let mut position = 0;
        while clients[position].1.pod().await != Some(port) {
            position += 1;
        }
        served += clients.remove(position).0;
    }
    assert!(served.matches('x').count() >= 3 && served.matches('y').count() >= 3, "{served}");
}
