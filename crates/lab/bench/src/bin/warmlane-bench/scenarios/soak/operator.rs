//! Changes the pool and the profile, over and over, in ways that should cost no request.

use std::fs;
use std::time::{Duration, Instant};

use anyhow::Result;
use fastrand::Rng;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::time::sleep;

use super::pods::Pods;

const PROFILE: &str = "profile.json";
const ENDPOINTS: &str = "endpoints.json";

/// Long enough for a change to have taken effect before the next.
const STEP: Duration = Duration::from_secs(2);

pub(super) struct Operator<'a> {
    pods: &'a Pods,
    folder: TempDir,
    rng: Rng,
    /// How often each pod has been replaced by one of a new name.
    generations: Vec<u32>,
}

impl<'a> Operator<'a> {
    pub(super) fn new(pods: &'a Pods) -> Result<Self> {
        let (folder, generations) = (tempfile::tempdir()?, vec![0; pods.addresses.len()]);
        let mut operator = Self { pods, folder, rng: Rng::with_seed(1), generations };
        operator.list(|_| true)?;
        operator.configure(true)?;
        Ok(operator)
    }

    pub(super) fn profile_flag(&self) -> String {
        format!("--config-file={}", self.folder.path().join(PROFILE).display())
    }

    /// It leaves every pod up and listed, and the queue on.
    pub(super) async fn change_until(&mut self, end: Instant) -> Result<()> {
        while Instant::now() < end {
            let pod = self.rng.usize(..self.generations.len());
            self.pods.set_down(Some(pod));
            sleep(STEP).await;
            self.configure(false)?;
            sleep(STEP).await;
            self.list(|other| other != pod)?;
            self.configure(true)?;
            sleep(STEP).await;
            self.pods.set_down(None);
            self.write(PROFILE, &json!({"plugins": "not a profile"}))?;
            sleep(STEP).await;
            self.list(|_| false)?;
            sleep(STEP / 4).await;
            self.generations[pod] += 1;
            self.list(|_| true)?;
            self.configure(true)?;
            sleep(STEP).await;
        }
        Ok(())
    }

    fn list(&self, is_listed: impl Fn(usize) -> bool) -> Result<()> {
        let entry = |pod: usize| {
            let (address, name) =
                (self.pods.addresses[pod], format!("pod-{pod}-{}", self.generations[pod]));
            json!({"name": name, "address": address.ip(), "port": address.port()})
        };
        let listed: Vec<_> =
            (0..self.generations.len()).filter(|&pod| is_listed(pod)).map(entry).collect();
        self.write(ENDPOINTS, &json!({"endpoints": listed}))
    }

    fn configure(&mut self, is_queueing: bool) -> Result<()> {
        let scorer = if self.rng.bool() { "time-cost-scorer" } else { "prefix-cache-scorer" };
        let fairness =
            if self.rng.bool() { "round-robin-fairness-policy" } else { "program-aware-fairness" };
        let list = json!({"path": self.folder.path().join(ENDPOINTS), "watchFile": true});
        let profile = json!({
            "apiVersion": "llm-d.ai/v1alpha1",
            "kind": "EndpointPickerConfig",
            "featureGates": [format!("flowControl={is_queueing}")],
            "plugins": [
                {"type": "file-discovery", "parameters": list},
                {"type": "approx-prefix-cache-producer", "parameters": {"memoryBudgetMiB": 2}},
                {"type": "concurrency-detector", "parameters": {"maxConcurrency": 3}},
                {"type": scorer},
                {"type": fairness},
            ],
            "schedulingProfiles": [{"name": "default", "plugins": [{"pluginRef": scorer}]}],
            "dataLayer": {"discovery": {"pluginRef": "file-discovery"}},
            "flowControl": {
                "saturationDetector": {"pluginRef": "concurrency-detector"},
                "defaultPriorityBand": {"fairnessPolicyRef": fairness},
            },
            "objectives": [{"name": "interactive", "priority": 1}],
        });
        self.write(PROFILE, &profile)
    }

    fn write(&self, name: &str, contents: &Value) -> Result<()> {
        let draft = self.folder.path().join("draft");
        fs::write(&draft, contents.to_string())?;
        Ok(fs::rename(draft, self.folder.path().join(name))?)
    }
}
