//! What Warmlane needs of RBAC, and whom it lets read its metrics.

use serde_json::{Value, json};

use crate::support::client::{fetch, get};
use crate::support::cluster::{Cluster, GROUP, Namespace, OLD_GROUP, Release};
use crate::support::pods::MockPods;
use crate::support::wait::eventually_eq;

const PROFILE: &str = "
apiVersion: llm-d.ai/v1alpha1
kind: EndpointPickerConfig
plugins: [{type: queue-scorer}, {type: kv-cache-utilization-scorer}, {type: prefix-cache-scorer}]
schedulingProfiles:
  - name: default
    plugins:
      - {pluginRef: queue-scorer, weight: 2}
      - {pluginRef: kv-cache-utilization-scorer, weight: 2}
      - {pluginRef: prefix-cache-scorer, weight: 3}
";

/// What upstream's chart runs for this `pool`, under the service account `epp`.
fn upstream(pool: &str) -> Release {
    let arguments =
        format!("{pool} --zap-encoder json --config-file /config/plugins.yaml --tracing=false");
    Release {
        service_account: "epp".to_owned(),
        arguments: arguments.split(' ').map(str::to_owned).collect(),
        files: json!({"plugins.yaml": PROFILE}),
    }
}

fn rule(groups: &[&str], resources: &str, verbs: &str) -> Value {
    let [resources, verbs] = [resources, verbs].map(|words| words.split(' ').collect::<Vec<_>>());
    json!({"apiGroups": groups, "resources": resources, "verbs": verbs})
}

/// A role of this `kind`, and its binding to the service account `epp` of `namespace`.
fn grant(kind: &str, namespace: &str, rules: &[Value]) -> [Value; 2] {
    let version = "rbac.authorization.k8s.io/v1";
    let metadata = json!({"name": namespace});
    let binding = json!({
        "apiVersion": version,
        "kind": format!("{kind}Binding"),
        "metadata": metadata,
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": kind, "name": namespace},
        "subjects": [{"kind": "ServiceAccount", "namespace": namespace, "name": "epp"}],
    });
    [json!({"apiVersion": version, "kind": kind, "metadata": metadata, "rules": rules}), binding]
}

#[tokio::test]
async fn upstreams_arguments_probes_and_roles_are_enough() {
    if Cluster::is_missing() {
        return;
    }
    let namespace = Namespace::new(Cluster::shared().await, "upstream").await;
    let pods = MockPods::start(1).await;
    let port = pods.addresses[0].port();
    namespace.add_pod("a", "blue", pods.addresses[0]).await;
    namespace.set_pool("blue", &[port]).await;
    namespace.kubectl("create serviceaccount epp").await;
    let read = "get list watch";
    let rules = [
        rule(&[""], "pods", read),
        rule(&[GROUP], "inferencepools", read),
        rule(&["llm-d.ai", OLD_GROUP], "inferenceobjectives inferencemodelrewrites", read),
        rule(&["coordination.k8s.io"], "leases", "get list watch create update patch delete"),
        rule(&[""], "events", "create patch"),
    ];
    let reviews = [
        rule(&["authentication.k8s.io"], "tokenreviews", "create"),
        rule(&["authorization.k8s.io"], "subjectaccessreviews", "create"),
    ];
    let grants = [grant("Role", "upstream", &rules), grant("ClusterRole", "upstream", &reviews)];
    namespace.apply(grants.as_flattened()).await;

    let named = format!("--pool-name chat --pool-namespace upstream --pool-group {GROUP}");
    let selected = format!(
        "--pool-namespace upstream --endpoint-selector app=blue --endpoint-target-ports {port}"
    );
    let elect = |pool| format!("{pool} --ha-enable-leader-election");
    for (pod, pool, probes) in [
        ("epp-5d4f-a", named.clone(), &["inference-extension"][..]),
        ("epp-5d4f-b", selected.clone(), &["inference-extension"]),
        ("epp-5d4f-c", elect(named), &["liveness", "readiness"]),
        ("epp-5d4f-d", elect(selected), &["liveness", "readiness"]),
    ] {
        let picker = namespace.run(&upstream(&pool), pod).await;
        for probe in probes {
            picker.await_passing(probe).await;
        }
        picker.await_endpoints(&["a-rank-0"]).await;
        assert_eq!(picker.scrape(Some("made-up")).await.status, 401);
        assert_eq!(picker.times_logged("RBAC"), 0);
    }
    let leases = namespace.kubectl("get leases --output=jsonpath={.items[*].metadata.name}").await;
    assert_eq!(leases, "epp-upstream-chat.llm-d.ai epp-upstream-epp.llm-d.ai");
}

#[tokio::test]
async fn each_missing_permission_is_named_once_and_retried() {
    if Cluster::is_missing() {
        return;
    }
    let namespace = Namespace::new(Cluster::shared().await, "denied").await;
    namespace.set_pool("blue", &[8000]).await;
    namespace.kubectl("create serviceaccount epp").await;
    let release = upstream("--pool-name chat --pool-namespace denied --ha-enable-leader-election");
    let picker = namespace.run(&release, "picker").await;

    let (pools, leases) = (format!("the API group {GROUP}"), "the API group coordination.k8s.io");
    let steps = [
        (format!("list inferencepools of {pools}"), rule(&[GROUP], "inferencepools", "list")),
        (format!("watch inferencepools of {pools}"), rule(&[GROUP], "inferencepools", "watch")),
        ("list pods of the core API group".to_owned(), rule(&[""], "pods", "list watch")),
        (
            format!("get leases of {leases}"),
            rule(&["coordination.k8s.io"], "leases", "get create update"),
        ),
    ];
    let mut rules = Vec::new();
    for (lack, rule) in &steps {
        picker.process.line_with(&format!("{lack} in the namespace denied")).await;
        assert!(picker.passes("liveness").await && !picker.passes("readiness").await);
        // It stands for election only once it knows the pods.
        assert_eq!(picker.times_logged(leases) > 0, lack.contains(leases));
        rules.push(rule.clone());
        namespace.apply(&grant("Role", "denied", &rules)).await;
    }
    // The objectives and rewrites are still forbidden, and do not hold it up.
    picker.await_passing("readiness").await;
    for (lack, _) in &steps {
        assert_eq!(picker.times_logged(lack), 1, "{lack}");
    }
    assert_eq!(picker.times_logged("list inferenceobjectives of the API group llm-d.ai"), 1);

    assert_eq!(picker.scrape(Some("a-token")).await.status, 503);
    picker.process.line_with("create tokenreviews of the API group authentication.k8s.io").await;
}

#[tokio::test]
async fn metrics_need_the_token_of_a_reader() {
    if Cluster::is_missing() {
        return;
    }
    let namespace = Namespace::new(Cluster::shared().await, "metrics").await;
    let reader = "--set=metrics.readers[0].namespace=metrics,metrics.readers[0].name=reader";
    let picker = namespace.run(&namespace.install(reader).await, "picker").await;
    let token = async |account| {
        namespace.kubectl(&format!("create serviceaccount {account}")).await;
        namespace.token(account).await
    };
    let (reader, stranger) = (token("reader").await, token("stranger").await);

    eventually_eq(200, async || picker.scrape(Some(&reader)).await.status).await;
    assert!(picker.scrape(Some(&reader)).await.text().await.contains("# TYPE"));
    assert_eq!(picker.scrape(Some(&stranger)).await.status, 403);
    assert_eq!(picker.scrape(Some("made-up")).await.status, 401);
    assert_eq!(picker.scrape(None).await.status, 401);
    assert_eq!(fetch(picker.metrics, get("/healthz")).await.status, 200);
    assert_eq!(picker.times_logged(&reader), 0);
}
