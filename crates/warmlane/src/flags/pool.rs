use std::collections::BTreeSet;
use std::env;
use std::num::NonZeroU16;

use anyhow::{Context, ensure};
use clap::Args;
use warmlane_plugin::{AddressError, EndpointSpec, GoDuration};

use super::go_syntax::BOOLEAN;

/// As many as an `InferencePool` may have.
const MAX_TARGET_PORTS: usize = 8;

#[derive(Clone, Debug, Args)]
pub(crate) struct PoolFlags {
    /// The model servers, in place of the profile's discovery and of Kubernetes. Host names are resolved again every 5 s
    #[arg(long, value_name = "HOST:PORT,...", value_delimiter = ',', value_parser = parse_endpoint)]
    pub(crate) endpoints: Vec<EndpointSpec>,
    /// The `InferencePool` to serve, or several. With endpoints from elsewhere, only the pool's name in metrics and shared state [default: epp, or with a selector the Deployment of `POD_NAME`]
    #[arg(long, value_name = "NAME,...")]
    pub(crate) pool_name: Option<String>,
    /// The only namespace that is watched
    #[arg(long, value_name = "NAME", env = "NAMESPACE", default_value = "default")]
    pub(crate) pool_namespace: String,
    /// The API group of the `InferencePool`
    #[arg(long, value_name = "GROUP", default_value = "inference.networking.k8s.io")]
    pub(crate) pool_group: String,
    /// Serves the pods with these labels, without an `InferencePool`
    #[arg(
        long,
        value_name = "SELECTOR",
        conflicts_with = "pool_name",
        requires = "endpoint_target_ports"
    )]
    pub(crate) endpoint_selector: Option<String>,
    /// The 1 to 8 ports on which those pods serve
    #[arg(long, value_name = "PORT,...", value_delimiter = ',', value_parser = parse_port)]
    pub(crate) endpoint_target_ports: Vec<u16>,
    /// Makes this replica ready only while it holds the pool's Lease
    #[arg(long, value_name = BOOLEAN)]
    pub(crate) ha_enable_leader_election: Option<bool>,
    /// The name of that Lease [default: epp-NAMESPACE-POOL.llm-d.ai]
    #[arg(long, value_name = "NAME")]
    pub(crate) ha_lease_name: Option<String>,
    /// How long the Lease holds after it was last renewed
    #[arg(long, value_name = "DURATION", default_value = "15s")]
    pub(crate) ha_lease_duration: GoDuration,
    /// The time between the leader's renewals of the Lease. A standby checks it every 400 ms
    #[arg(long, value_name = "DURATION", default_value = "2s")]
    pub(crate) ha_retry_period: GoDuration,
}

impl PoolFlags {
    /// The pools' names in metrics: at least one.
    pub(crate) fn names(&self) -> Vec<String> {
        let pod = self.endpoint_selector.as_ref().and_then(|_| env::var("POD_NAME").ok());
        let deployment = pod.as_deref().and_then(deployment_of);
        let listed = self.pool_name.iter().flat_map(|list| list.split(',')).map(str::trim);
        let mut seen = BTreeSet::new();
        let names: Vec<_> =
            listed.filter(|&it| !it.is_empty() && seen.insert(it)).map(str::to_owned).collect();
        if names.is_empty() { vec![deployment.unwrap_or("epp").to_owned()] } else { names }
    }

    /// The first pool's name, which the Lease and the shared state have. So more pools can be added to a running one.
    #[cfg(any(feature = "kubernetes", feature = "shared-state"))]
    pub(crate) fn name(&self) -> String {
        self.names().swap_remove(0)
    }

    /// The variable `NAMESPACE` may be set and empty.
    #[cfg_attr(
        not(any(feature = "kubernetes", feature = "shared-state")),
        expect(dead_code, reason = "for Kubernetes and shared state")
    )]
    pub(crate) fn namespace(&self) -> &str {
        Some(&*self.pool_namespace).filter(|it| !it.is_empty()).unwrap_or("default")
    }

    /// Refuses times with which the Lease would run out under a healthy leader.
    pub(crate) fn check_lease(&self) -> anyhow::Result<()> {
        let (GoDuration(duration), GoDuration(period)) =
            (self.ha_lease_duration, self.ha_retry_period);
        ensure!(!period.is_zero(), "--ha-retry-period must be above 0");
        ensure!(
            duration > period.saturating_add(period / 5),
            "--ha-lease-duration must be over 1.2 times --ha-retry-period"
        );
        Ok(())
    }

    /// The distinct ports, in the order given.
    #[cfg_attr(
        not(any(feature = "kubernetes", test)),
        expect(dead_code, reason = "for Kubernetes")
    )]
    pub(crate) fn target_ports(&self) -> anyhow::Result<Vec<u16>> {
        let (mut ports, mut seen) = (self.endpoint_target_ports.clone(), BTreeSet::new());
        ports.retain(|&port| seen.insert(port));
        ensure!(
            ports.len() <= MAX_TARGET_PORTS,
            "--endpoint-target-ports may have at most {MAX_TARGET_PORTS} ports"
        );
        Ok(ports)
    }
}

/// A Deployment's pods are named after it, with two suffixes.
fn deployment_of(pod: &str) -> Option<&str> {
    pod.rsplitn(3, '-').last().filter(|name| !name.is_empty())
}

fn parse_endpoint(text: &str) -> Result<EndpointSpec, AddressError> {
    text.trim().parse()
}

fn parse_port(text: &str) -> anyhow::Result<u16> {
    text.trim().parse().map(NonZeroU16::get).with_context(|| format!("{text:?} is not a port"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::flags::tests::parse;

    #[test]
    fn endpoints_are_a_list_and_a_bad_one_is_named() {
        let flags = parse("--endpoints a:1,[::1]:2 --endpoints b:3").unwrap();
        assert_eq!(flags.pool.endpoints.len(), 3);
        let error = parse("--endpoints a:1,b").unwrap_err().to_string();
        assert!(error.contains("\"b\" is not host:port"), "{error}");
    }

    #[test]
    fn a_selector_takes_one_to_eight_ports_and_no_pool() {
        let ports = |lists: &str| {
            let flags = lists.split(' ').map(|list| format!(" --endpoint-target-ports={list}"));
            let line = flags.fold("--endpoint-selector=a=b".to_owned(), |line, it| line + &it);
            parse(&line).ok()?.pool.target_ports().ok()
        };
        assert_eq!(ports("9,1 9,2,3  4,5,6,7").unwrap(), [9, 1, 2, 3, 4, 5, 6, 7]);
        for lists in ["", "0", "65536", "1,,2", "1,2,3,4,5 6,7,8,9"] {
            assert_eq!(ports(lists), None, "{lists}");
        }
        assert!(parse("--endpoint-selector a=b --endpoint-target-ports 1").is_ok());
        assert!(parse("--endpoint-selector a=b").is_err());
        assert!(parse("--endpoint-selector a=b --endpoint-target-ports 1 --pool-name x").is_err());
    }

    #[test]
    fn a_lease_must_outlast_its_renewals() {
        let is_taken = |line| parse(line).unwrap().pool.check_lease().is_ok();
        assert!(is_taken("--ha-lease-duration 60s --ha-retry-period 20s"));
        assert!(!is_taken("--ha-retry-period 13s") && !is_taken("--ha-retry-period 0s"));
    }

    #[test]
    fn a_pod_is_named_after_its_deployment() {
        let names = ["my-epp-7d4b9-x2x", "epp-0", "epp", ""].map(deployment_of);
        assert_eq!(names, [Some("my-epp"), Some("epp"), Some("epp"), None]);
    }
}
