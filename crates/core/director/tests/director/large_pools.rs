//! In a large pool a pick considers a shortlist first.

use super::router::{Router, ask};

const PODS: usize = 400;

fn router(plugins: &str, roles: &[&str]) -> Router {
    Router::new(&format!("plugins: [{plugins} {{type: time-cost-scorer}}]"), roles)
}

#[tokio::test(start_paused = true)]
async fn a_prompt_finds_the_one_pod_that_has_it() {
    let router = router("", &["both"; PODS]);
    for letter in 'a'..='t' {
        let mut first = router.send(ask(letter, 4000)).await;
        first.first_token().await;
        let pod = first.pod().await;
        drop(first);
        assert_eq!(router.send(ask(letter, 5000)).await.pod().await, pod);
    }
}

#[tokio::test(start_paused = true)]
async fn nothing_waits_until_the_last_pod_is_busy() {
    let (router, mut running) = (router("", &["both"; PODS]), Vec::new());
    for letter in ('\u{100}'..).take(PODS) {
        running.push(router.send(ask(letter, 10_000)).await);
    }
    assert_eq!(router.loads(), [1; PODS]);
    assert_eq!(router.send(ask('a', 10_000)).await.pod().await, None);
}

#[tokio::test(start_paused = true)]
async fn a_plugin_that_has_not_agreed_to_a_shortlist_sees_every_pod() {
    let mut roles = ["decode"; PODS];
    roles[76] = "prefill";
    let router = router("{type: prefill-filter},", &roles);
    assert_eq!(router.send(ask('a', 10)).await.pod().await, Some(77));

    for (plugins, is_shortlisted) in
        [("", true), ("{type: decode-filter},", false), ("{type: queue-scorer},", false)]
    {
        let router = self::router(plugins, &["both"; PODS]);
        let mut client = router.send(ask('a', 10)).await;
        let scored = client.sent().await.dispatch.scores.len();
        assert!(
            if is_shortlisted { (1..100).contains(&scored) } else { scored == PODS },
            "{plugins} {scored}"
        );
    }
}
