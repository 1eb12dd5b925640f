use bytes::Bytes;
use warmlane_pool::{Pool, PoolSettings};
use warmlane_testkit::TestWorld;
use warmlane_types::{Endpoint, EndpointId};
use {warmlane_labels as _, warmlane_pickers as _, warmlane_profiles as _};

use crate::{Director, DirectorSettings, Trust};

const PROFILES: &str = "
schedulingProfiles:
- {name: decode, plugins: [{pluginRef: decode-filter}]}
- {name: prefill, plugins: [{pluginRef: prefill-filter}, {pluginRef: topology-affinity-filter}]}";

const SPLIT: &str = "{type: disagg-profile-handler, parameters: {stageOrder: prefill-first}}";

/// Pods 1 and 2 decode, and 3 and 4 prefill. 1 and 4 share a node, and 1 and 3 a revision.
fn director(plugins: &str) -> Director {
    let text = format!(
        "apiVersion: llm-d.ai/v1\nkind: EndpointPickerConfig\nplugins: [{{type: decode-filter}}, \
         {{type: prefill-filter}}, {{type: topology-affinity-filter}}, {plugins}]{PROFILES}"
    );
    let host = TestWorld::new().host();
    let pipeline = warmlane_config::load("test", text.as_bytes(), &host).unwrap().pipeline;
    let pool = Pool::new(&host, &pipeline.data_layer, PoolSettings::default());
    let pods = [
        (1, "decode", "x", "old"),
        (2, "decode", "y", "new"),
        (3, "prefill", "y", "old"),
        (4, "prefill", "x", "new"),
    ];
    pool.set_endpoints(pods.map(|(port, role, node, revision)| {
        let labels = [("llm-d.ai/role", role), ("disaggregatedset.x-k8s.io/revision", revision)];
        let labels = labels.map(|(key, value)| (key.to_owned(), value.to_owned())).into();
        let id = EndpointId::new("test", format!("pod-{port}"));
        Endpoint::new(id, ([127, 0, 0, 1], port).into(), labels).on_node(node, None)
    }));
    Director::new(&host, pipeline, pool, DirectorSettings::default())
}

/// The ports of the primary pick and of the stages.
async fn ports(director: &Director, headers: &[(&str, &str)], trust: Trust) -> Vec<u16> {
    let mut request =
        director.begin("/v1/completions".to_owned(), headers.iter().copied().collect(), trust);
    request.push(Bytes::from_static(br#"{"model": "m", "prompt": "Hello there"}"#)).unwrap();
    let _dispatch = request.dispatch().await.unwrap();
    let members = request.0.attempt.as_ref().unwrap().members();
    members.map(|member| member.endpoint().address().port()).collect()
}

async fn distinct_picks(director: &Director) -> Vec<Vec<u16>> {
    let mut picks = Vec::new();
    for _ in 0..32 {
        picks.push(ports(director, &[], Trust::Trusted).await);
    }
    picks.sort();
    picks.dedup();
    picks
}

#[tokio::test]
async fn a_stage_knows_the_primary_pick() {
    assert_eq!(distinct_picks(&director(SPLIT)).await, [[1, 4], [2, 3]]);
}

#[tokio::test]
async fn screening_binds_every_profile() {
    let screener = "{type: disaggregatedset-rollout-screener, parameters: {scope: {labelSelector: \
                    llm-d.ai/role}, revisionGating: {mode: sum, roleLabelKey: llm-d.ai/role, \
                    requiredRoles: [prefill, decode]}}}";
    let director = director(&format!("{SPLIT}, {screener}"));
    assert_eq!(distinct_picks(&director).await, [[1, 3], [2, 4]]);
}

#[tokio::test]
async fn only_a_trusted_hop_chooses_the_profile() {
    for name in ["x-llm-d-epp-profile", "x-phase"] {
        let director = director(&format!(
            "{{type: header-profile-handler, parameters: {{headerName: {name}}}}}"
        ));
        let headers = [(name, "prefill")];
        assert!(matches!(ports(&director, &headers, Trust::Trusted).await[..], [3 | 4]));
        assert!(matches!(ports(&director, &headers, Trust::Untrusted).await[..], [1 | 2]));
    }
}
