//! A real kube-apiserver and etcd. There are no nodes and no controllers.

mod namespace;
mod network;
mod picker;

use std::fs;
use std::io::{Seek, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, Weak};
use std::time::Duration;

use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::sync::Mutex;
use tokio::time::sleep;

pub(crate) use self::namespace::{Namespace, Release};
pub(crate) use self::network::PodNetwork;
pub(crate) use self::picker::Picker;
use super::process::Process;
use super::tool::Tool;
use super::wait::{bounded, eventually};

const API_SERVER: Tool = Tool { program: "kube-apiserver", variable: "WARMLANE_KUBE_APISERVER" };
const ETCD: Tool = Tool { program: "etcd", variable: "WARMLANE_ETCD" };
const KUBECTL: Tool = Tool { program: "kubectl", variable: "WARMLANE_KUBECTL" };
const HELM: Tool = Tool { program: "helm", variable: "WARMLANE_HELM" };

/// No other test takes ports here, so one that was free stays free until a server binds it.
const HOST: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 2);

pub(crate) const GROUP: &str = "inference.networking.k8s.io";
pub(crate) const OLD_GROUP: &str = "inference.networking.x-k8s.io";

/// Group, version and kind. The old group's rewrite is left out, as an optional CRD may be.
const CRDS: [(&str, &str, &str); 6] = [
    (GROUP, "v1", "InferencePool"),
    (OLD_GROUP, "v1alpha2", "InferencePool"),
    (OLD_GROUP, "v1alpha2", "InferenceObjective"),
    ("llm-d.ai", "v1alpha2", "InferenceObjective"),
    ("llm-d.ai", "v1alpha2", "InferenceModelRewrite"),
    ("monitoring.coreos.com", "v1", "ServiceMonitor"),
];

pub(crate) struct Cluster {
    api_server: Mutex<Option<Process>>,
    _etcd: Process,
    address: SocketAddr,
    etcd_url: String,
    folder: TempDir,
}

impl Cluster {
    /// Whether the calling test must be skipped for lack of a tool. In CI it fails instead.
    pub(crate) fn is_missing() -> bool {
        [API_SERVER, ETCD, KUBECTL, HELM].iter().any(Tool::is_missing)
    }

    /// The cluster of the tests that are running now. The last of them to end stops it.
    pub(crate) async fn shared() -> Arc<Self> {
        static SHARED: Mutex<Weak<Cluster>> = Mutex::const_new(Weak::new());
        let mut shared = SHARED.lock().await;
        let cluster = match shared.upgrade() {
            Some(cluster) => cluster,
            None => Self::start().await,
        };
        *shared = Arc::downgrade(&cluster);
        cluster
    }

    /// A cluster for the caller alone.
    pub(crate) async fn start() -> Arc<Self> {
        let folder = tempfile::tempdir().unwrap();
        let listeners = [(); 3].map(|()| TcpListener::bind((HOST, 0)).unwrap());
        let [address, etcd, peer] = listeners.map(|listener| listener.local_addr().unwrap());
        let (etcd_url, peer_url) = (format!("http://{etcd}"), format!("http://{peer}"));
        let mut etcd = ETCD.command();
        etcd.current_dir(&folder).args([
            format!("--listen-client-urls={etcd_url}"),
            format!("--advertise-client-urls={etcd_url}"),
            format!("--listen-peer-urls={peer_url}"),
            format!("--initial-advertise-peer-urls={peer_url}"),
            format!("--initial-cluster=default={peer_url}"),
        ]);
        let cluster = Self {
            api_server: Mutex::default(),
            _etcd: Process::spawn(etcd),
            address,
            etcd_url,
            folder,
        };
        cluster.write_credentials();
        cluster.start_api_server().await;
        cluster.kubectl("create --filename=-", &list(&CRDS.map(crd))).await.unwrap();
        cluster.kubectl("wait --for=condition=Established crd --all", "").await.unwrap();
        Arc::new(cluster)
    }

    pub(crate) async fn kill_api_server(&self) {
        *self.api_server.lock().await = None;
    }

    pub(crate) async fn start_api_server(&self) {
        let mut command = API_SERVER.command();
        command.current_dir(&self.folder).args([
            format!("--etcd-servers={}", self.etcd_url),
            format!("--bind-address={HOST}"),
            format!("--advertise-address={HOST}"),
            format!("--secure-port={}", self.address.port()),
            format!("--service-account-issuer=https://{}", self.address),
        ]);
        command.args([
            "--tls-cert-file=tls.crt",
            "--tls-private-key-file=tls.key",
            "--service-account-key-file=tls.crt",
            "--service-account-signing-key-file=tls.key",
            "--token-auth-file=tokens.csv",
            "--authorization-mode=RBAC",
            "--disable-admission-plugins=ServiceAccount",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=10.96.0.0/24",
        ]);
        let process = Process::spawn(command);
        eventually("the API server to be ready", async || {
            assert!(!process.has_ended(), "the API server did not start");
            // Each probe is a process, which would slow the start that it waits for.
            sleep(Duration::from_millis(400)).await;
            self.kubectl("get --raw=/readyz", "").await.ok()
        })
        .await;
        *self.api_server.lock().await = Some(process);
    }

    /// The output of `kubectl` with the words of `arguments`, as the administrator.
    async fn kubectl(&self, arguments: &str, input: &str) -> Result<String, String> {
        self.run(KUBECTL.command(), arguments, input).await
    }

    async fn run(
        &self,
        mut command: Command,
        arguments: &str,
        input: &str,
    ) -> Result<String, String> {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(input.as_bytes()).and_then(|()| file.rewind()).unwrap();
        command.args(arguments.split(' ')).stdin(file);
        command.env("KUBECONFIG", self.path("admin")).env("KUBECACHEDIR", self.path("cache"));
        let mut command = tokio::process::Command::from(command);
        let output = bounded(arguments, command.kill_on_drop(true).output()).await.unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
    }

    fn write_credentials(&self) {
        let identity = rcgen::generate_simple_self_signed([HOST.to_string()]).unwrap();
        fs::write(self.path("tls.crt"), identity.cert.pem()).unwrap();
        fs::write(self.path("tls.key"), identity.signing_key.serialize_pem()).unwrap();
        let token = format!("{:032x}", fastrand::u128(..));
        fs::write(self.path("tokens.csv"), format!("{token},admin,admin,system:masters")).unwrap();
        self.write_kubeconfig("admin", &token);
    }

    fn write_kubeconfig(&self, name: &str, token: &str) -> PathBuf {
        let server = format!("https://{}", self.address);
        let cluster = json!({"server": server, "certificate-authority": self.path("tls.crt")});
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        });
        fs::write(self.path(name), config.to_string()).unwrap();
        self.path(name)
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }
}

fn list(objects: &[Value]) -> String {
    json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string()
}

fn crd((group, version, kind): (&str, &str, &str)) -> Value {
    let plural = format!("{}s", kind.to_lowercase());
    let schema = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {
            "name": format!("{plural}.{group}"),
            "annotations": {"api-approved.kubernetes.io": "unapproved, for tests"},
        },
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [
                {"name": version, "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}},
            ],
        },
    })
}
