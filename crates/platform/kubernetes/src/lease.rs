//! Leader election on a Lease, which replicas that use client-go can share.

use std::env;
use std::time::Duration;

use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::api::{Api, Namespace};
use crate::failure::{Failure, RecentFailures};

/// The duration of a lease that states none.
const LEASE_SECONDS: i32 = 15;
const STANDBY_PERIOD: Duration = Duration::from_millis(400);
/// A standby sees a renewal up to a period late, and the expiry too, so it counts the lease this much
/// shorter. A client-go leader has given up by then: its deadline is 10 of the 15 seconds.
const EXPIRY_MARGIN: Duration = Duration::from_millis(1500);
const CALL_LIMIT: Duration = Duration::from_secs(4);
/// Not reading the lease for this long is an outage, after which the leader has as long to renew.
const OUTAGE: Duration = Duration::from_secs(5);
const RELEASE_LIMIT: Duration = Duration::from_secs(2);

/// Which Lease to compete for, and how to hold it.
#[derive(Clone, Debug)]
pub struct LeaseSettings {
    /// Its name.
    pub name: String,
    /// How long it holds after a renewal. It is rounded up to whole seconds.
    pub duration: Duration,
    /// The time between renewals.
    pub renew_period: Duration,
}

pub(crate) struct Candidate {
    api: Api<Lease>,
    name: String,
    seconds: i32,
    renew_period: Duration,
    identity: String,
    is_leader: watch::Sender<bool>,
    observed: ObservedLease,
}

impl Candidate {
    pub(crate) fn new(
        namespace: &Namespace,
        lease: LeaseSettings,
        is_leader: watch::Sender<bool>,
    ) -> Self {
        let host = env::var("POD_NAME").or_else(|_| env::var("HOSTNAME"));
        Self {
            api: namespace.api().with_time_limit(CALL_LIMIT),
            name: lease.name,
            seconds: lease.duration.as_millis().div_ceil(1000).try_into().unwrap_or(i32::MAX),
            renew_period: lease.renew_period,
            identity: format!(
                "{}_{:016x}",
                host.as_deref().unwrap_or("warmlane"),
                fastrand::u64(..)
            ),
            is_leader,
            observed: ObservedLease::new(Instant::now()),
        }
    }

    pub(crate) async fn run(mut self, stop: CancellationToken) {
        stop.run_until_cancelled(self.compete()).await;
        self.is_leader.send_replace(false);
        // A standby checks too, since a write that `stop` cancelled may have reached the server.
        let released = timeout(RELEASE_LIMIT, self.release()).await;
        if let Err(failure) =
            released.unwrap_or_else(|_| Err(Failure::Unavailable("no answer".into())))
        {
            tracing::warn!(lease = self.name, "cannot release the lease: {failure}");
        }
    }

    async fn compete(&mut self) {
        let mut recent = RecentFailures::default();
        loop {
            match self.claim().await {
                Ok(holds) => {
                    if recent.clear() {
                        tracing::info!(lease = self.name, "the lease is within reach again");
                    }
                    self.announce(holds);
                }
                // The next reading shows who won.
                Err(Failure::Conflict) => {}
                Err(failure) if !recent.insert(&failure) => {}
                Err(failure @ Failure::Unavailable(_)) => {
                    tracing::warn!(lease = self.name, "keeping this replica's role: {failure}");
                }
                Err(failure) => {
                    tracing::error!(lease = self.name, "cannot elect a leader: {failure}");
                }
            }
            let is_leader = *self.is_leader.borrow();
            sleep(if is_leader { self.renew_period } else { STANDBY_PERIOD }).await;
        }
    }

    /// Takes or renews the lease unless another holds it, and says whether it did.
    async fn claim(&mut self) -> Result<bool, Failure> {
        let Some(mut lease) = self.read().await? else {
            let mut lease = Lease::default();
            lease.metadata.name = Some(self.name.clone());
            lease.spec =
                Some(LeaseSpec { lease_transitions: Some(0), ..self.held(LeaseSpec::default()) });
            return self.api.create(&lease).await.map(|_| true);
        };
        let record = lease.spec.take().unwrap_or_default();
        let is_free = self.observed.is_free(&record, Instant::now());
        if !is_free && !self.holds(&record) {
            return Ok(false);
        }
        lease.spec = Some(self.held(record));
        self.api.update(&self.name, &lease).await.map(|_| true)
    }

    async fn release(&self) -> Result<(), Failure> {
        while let Some(mut lease) = self.read().await? {
            let Some(record) = lease.spec.as_mut().filter(|record| self.holds(record)) else {
                break;
            };
            record.holder_identity = Some(String::new());
            record.lease_duration_seconds = Some(1);
            match self.api.update(&self.name, &lease).await {
                Err(Failure::Conflict) => {}
                result => {
                    return result.map(|_| tracing::info!(lease = self.name, "released the lease"));
                }
            }
        }
        Ok(())
    }

    async fn read(&self) -> Result<Option<Lease>, Failure> {
        match self.api.get(&self.name).await {
            Err(Failure::NotFound(_)) => Ok(None),
            result => result.map(Some),
        }
    }

    fn holds(&self, record: &LeaseSpec) -> bool {
        record.holder_identity.as_ref() == Some(&self.identity)
    }

    /// `record`, held by this replica from now.
    fn held(&self, mut record: LeaseSpec) -> LeaseSpec {
        let now = Some(MicroTime(Timestamp::now()));
        if !self.holds(&record) {
            record.holder_identity = Some(self.identity.clone());
            record.acquire_time.clone_from(&now);
            record.lease_transitions =
                Some(record.lease_transitions.unwrap_or(0).saturating_add(1));
        }
        LeaseSpec { renew_time: now, lease_duration_seconds: Some(self.seconds), ..record }
    }

    fn announce(&self, holds: bool) {
        if *self.is_leader.borrow() != holds {
            let change =
                if holds { "became the leader" } else { "lost the lease to another replica" };
            tracing::info!(lease = self.name, identity = self.identity, "{change}");
            self.is_leader.send_replace(holds);
        }
    }
}

/// The lease as last read. It expires by this replica's clock, since the holder's may differ.
struct ObservedLease {
    record: LeaseSpec,
    read_at: Instant,
    expires_at: Instant,
}

impl ObservedLease {
    fn new(now: Instant) -> Self {
        Self { record: LeaseSpec::default(), read_at: now, expires_at: now }
    }

    /// Notes that `record` was read `now`, and says whether it is released or expired.
    fn is_free(&mut self, record: &LeaseSpec, now: Instant) -> bool {
        if *record != self.record {
            let seconds = record.lease_duration_seconds.unwrap_or(LEASE_SECONDS).unsigned_abs();
            let duration = Duration::from_secs(seconds.into());
            self.record = record.clone();
            self.expires_at = now + duration - EXPIRY_MARGIN.min(duration / 10);
        } else if now > self.read_at + OUTAGE {
            self.expires_at = self.expires_at.max(now + OUTAGE);
        }
        self.read_at = now;
        record.holder_identity.as_ref().is_none_or(String::is_empty) || now >= self.expires_at
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The first of `seconds` at which a lease is free, if its holder last renews it at `last_renewal`.
    fn free_at(
        holder: &str,
        last_renewal: u16,
        seconds: impl IntoIterator<Item = u16>,
    ) -> Option<u16> {
        let start = Instant::now();
        let mut observed = ObservedLease::new(start);
        seconds.into_iter().find(|&second| {
            // The holder's clock is decades behind.
            let renewed = Timestamp::from_second(second.min(last_renewal).into()).unwrap();
            let record = LeaseSpec {
                holder_identity: Some(holder.into()),
                lease_duration_seconds: Some(LEASE_SECONDS),
                renew_time: Some(MicroTime(renewed)),
                ..LeaseSpec::default()
            };
            observed.is_free(&record, start + Duration::from_secs(second.into()))
        })
    }

    #[test]
    fn a_lease_is_free_once_released_or_unchanged_for_its_duration() {
        assert_eq!(free_at("", 100, 0..100), Some(0));
        assert_eq!(free_at("other", 100, 0..100), None);
        assert_eq!(free_at("other", 30, 0..100), Some(44));
    }

    #[test]
    fn after_an_outage_the_leader_has_time_to_renew() {
        assert_eq!(free_at("other", 2, (0..3).chain(60..100)), Some(65));
    }
}
