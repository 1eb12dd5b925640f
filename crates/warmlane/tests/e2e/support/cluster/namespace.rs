use std::fs;
use std::net::SocketAddr;
use std::sync::Arc;

use serde_json::{Value, json};

use super::{Cluster, GROUP, HELM, Picker, list};
use crate::support::warmlane::command;

const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/chart");

/// One test's part of a cluster. Its pool, and its release of the chart, are called `chat`.
pub(crate) struct Namespace {
    pub(crate) cluster: Arc<Cluster>,
    name: &'static str,
}

/// What a kubelet would need to run Warmlane.
pub(crate) struct Release {
    pub(crate) service_account: String,
    pub(crate) arguments: Vec<String>,
    /// The text of each file in `/config` and `/state`.
    pub(crate) files: Value,
}

impl Namespace {
    pub(crate) async fn new(cluster: Arc<Cluster>, name: &'static str) -> Self {
        cluster.kubectl(&format!("create namespace {name}"), "").await.unwrap();
        Self { cluster, name }
    }

    pub(crate) async fn kubectl(&self, arguments: &str) -> String {
        self.kubectl_with(arguments, "").await
    }

    pub(crate) async fn kubectl_with(&self, arguments: &str, input: &str) -> String {
        self.cluster
            .kubectl(&format!("--namespace={} {arguments}", self.name), input)
            .await
            .unwrap()
    }

    pub(crate) async fn get(&self, object: &str) -> Value {
        serde_json::from_str(&self.kubectl(&format!("get {object} --output=json")).await).unwrap()
    }

    pub(crate) async fn apply(&self, objects: &[Value]) {
        self.kubectl_with("apply --validate=false --filename=-", &list(objects)).await;
    }

    /// Has the pool select the pods of `app`.
    pub(crate) async fn set_pool(&self, app: &str, ports: &[u16]) {
        self.set_named_pool("chat", app, ports).await;
    }

    pub(crate) async fn set_named_pool(&self, name: &str, app: &str, ports: &[u16]) {
        let ports: Vec<_> = ports.iter().map(|port| json!({"number": port})).collect();
        let pool = json!({
            "apiVersion": format!("{GROUP}/v1"),
            "kind": "InferencePool",
            "metadata": {"name": name},
            "spec": {"selector": {"matchLabels": {"app": app}}, "targetPorts": ports},
        });
        self.apply(&[pool]).await;
    }

    /// Adds a ready pod. It has a node, so once deleted it stays until it is deleted by force.
    pub(crate) async fn add_pod(&self, name: &str, app: &str, address: SocketAddr) {
        let pod = json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": name, "labels": {"app": app}},
            "spec": {"nodeName": "node", "containers": [{"name": "engine", "image": "engine"}]},
        });
        self.apply(&[pod]).await;
        let status =
            json!({"phase": "Running", "podIP": address.ip(), "conditions": ready("True")});
        self.patch_status(name, &status).await;
    }

    /// Sets the pod's condition `Ready` to `status`.
    pub(crate) async fn set_ready(&self, pod: &str, status: &str) {
        self.patch_status(pod, &json!({"conditions": ready(status)})).await;
    }

    async fn patch_status(&self, pod: &str, status: &Value) {
        let patch = json!({"status": status});
        self.kubectl(&format!("patch pod {pod} --subresource=status --type=merge --patch={patch}"))
            .await;
    }

    pub(crate) async fn token(&self, service_account: &str) -> String {
        self.kubectl(&format!("create token {service_account}")).await.trim().to_owned()
    }

    /// The chart's manifests, with these `flags` for Helm. Their paths are relative to the chart.
    pub(crate) async fn render(&self, flags: &str) -> String {
        let mut helm = HELM.command();
        helm.current_dir(CHART);
        let arguments = format!("template chat . --namespace={} {flags}", self.name);
        self.cluster.run(helm, arguments.trim_end(), "").await.unwrap()
    }

    /// Applies the chart, and reads back what its Deployment would run.
    pub(crate) async fn install(&self, flags: &str) -> Release {
        self.kubectl_with("apply --validate=false --filename=-", &self.render(flags).await).await;
        let objects = self.get("deployment,configmap chat-warmlane").await;
        let pod = &objects["items"][0]["spec"]["template"]["spec"];
        Release {
            service_account: pod["serviceAccountName"].as_str().unwrap().to_owned(),
            arguments: serde_json::from_value(pod["containers"][0]["args"].clone()).unwrap(),
            files: objects["items"][1]["data"].clone(),
        }
    }

    /// Runs one replica of `release`, under its service account.
    pub(crate) async fn run(&self, release: &Release, pod: &str) -> Picker {
        let name = format!("{}.{pod}", self.name);
        let config = self.cluster.path(&format!("{name}.config/"));
        fs::create_dir(&config).unwrap();
        for (file, text) in release.files.as_object().unwrap() {
            fs::write(config.join(file), text.as_str().unwrap()).unwrap();
        }
        let folder = config.to_str().unwrap();
        let mounted = |argument: &String| {
            argument.replace("/config/", folder).replace("=/state/", &format!("={folder}"))
        };
        let token = self.token(&release.service_account).await;
        let mut command = command(&[]);
        command.args(release.arguments.iter().map(mounted)).env("POD_NAME", pod);
        command.env("KUBECONFIG", self.cluster.write_kubeconfig(&name, &token));
        command.env_remove("HTTPS_PROXY").env_remove("https_proxy");
        Picker::start(command).await
    }
}

fn ready(status: &str) -> Value {
    json!([{"type": "Ready", "status": status}])
}
