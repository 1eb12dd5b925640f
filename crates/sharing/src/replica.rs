//! The task that trades with the store.

use std::convert::Infallible;
use std::time::{Duration, Instant};
use std::{fmt, iter};

use tokio::sync::watch;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use warmlane_director::Director;
use warmlane_plugin::{Error, Host};

use crate::loads::{HEARTBEAT, Reporter};
use crate::message::Report;
use crate::metrics::Metrics;
use crate::seal::Seal;
use crate::snapshots::{SHARDS, Schedule};
use crate::state::State;
use crate::store::{Connection, READ_COUNT, Store, Writes};
use crate::stream::{EntryId, Stream};
use crate::{Settings, SettingsError};

/// The rest between two trades. A change reaches the others within two of these.
const TICK: Duration = Duration::from_millis(25);

const RETRY_PAUSE: Duration = Duration::from_millis(500);

/// The most entries of changes in one trade.
const MAX_BATCHES: usize = 8;

/// One process's part in sharing.
pub struct Replica {
    store: Store,
    /// The one in use, for the last word.
    connection: Option<Connection>,
    state: State,
    prefix: String,
    loads: Stream,
    changes: Stream,
    /// Entries of changes that the store may not have got.
    unsent: Vec<Vec<u8>>,
    reporter: Reporter,
    /// `None` until the snapshots have been read, so that a cold replica overwrites none.
    schedule: Option<Schedule>,
    shard_bytes: usize,
    /// Whether the last read left changes unread.
    is_behind: bool,
    is_warm: watch::Sender<bool>,
    metrics: Metrics,
}

impl Replica {
    /// Checks `settings`, and has `director` keep its changes from now on. It does not reach the store yet.
    pub async fn new(
        settings: Settings,
        director: Director,
        host: &Host,
    ) -> Result<Self, SettingsError> {
        let (budget, seal) = (settings.budget()?, Seal::new(&settings.secret, &settings.pool)?);
        let (prefix, metrics) =
            (format!("warmlane:{}", settings.pool), Metrics::new(host.metrics()));
        let mut state = State::new(director, seal, metrics.clone());
        state.follow_reloads();
        Ok(Self {
            store: Store::new(settings).await?,
            connection: None,
            unsent: Vec::from_iter(state.take_changes()),
            state,
            loads: Stream::new(format!("{prefix}:loads"), budget.loads),
            changes: Stream::new(format!("{prefix}:changes"), budget.changes),
            prefix,
            reporter: Reporter::default(),
            schedule: None,
            // The store's allocator rounds a size up by as much as a quarter.
            shard_bytes: budget.snapshots / SHARDS * 4 / 5,
            is_behind: true,
            is_warm: watch::Sender::new(false),
            metrics,
        })
    }

    /// Becomes true once it has read all that the store had.
    pub fn is_warm(&self) -> watch::Receiver<bool> {
        self.is_warm.subscribe()
    }

    /// Shares until `leaving`, and then sends what is left. Start it once the pool's endpoints are known.
    pub async fn run(mut self, leaving: CancellationToken) {
        leaving.run_until_cancelled(self.keep_sharing()).await;
        let mut writes = Writes::default();
        self.add_changes(&mut writes);
        if let Some(entry) = self.state.report(Report { is_leaving: true, ..Report::default() }) {
            writes.append(&self.loads, &entry);
        }
        if let Some(connection) = &mut self.connection {
            // Failing this, its load expires by itself.
            _ = connection.trade(writes, [&mut self.loads]).await;
        }
    }

    async fn keep_sharing(&mut self) {
        let mut has_warned = false;
        loop {
            let Err(error) = self.share(&mut has_warned).await;
            self.connection = None;
            self.metrics.connected.set(0.0);
            self.metrics.errors.increment();
            if !std::mem::replace(&mut has_warned, true) {
                let store = self.store.address();
                tracing::warn!(%store, %error, "cannot share state; going on alone until that works again");
            }
            self.state.show_peers(Instant::now());
            sleep(RETRY_PAUSE).await;
        }
    }

    /// Connects, and trades until that fails.
    async fn share(&mut self, has_warned: &mut bool) -> Result<Infallible, Error> {
        let mut connection = self.store.connect().await?;
        let now = connection.time().await?;
        // Older reports may be of the dead, and each living replica has told all since.
        let recent = (HEARTBEAT * 3 / 2).as_millis().try_into().unwrap_or(0);
        self.loads.seek(EntryId(now.saturating_sub(recent), 0));
        if self.changes.cursor.0 > now {
            // This is another store, with an earlier clock.
            self.changes.seek(EntryId::default());
        }
        self.reporter = Reporter::default();
        if self.schedule.is_none() {
            self.read_snapshots(&mut connection).await?;
        }
        self.connection = Some(connection.clone());

        self.trade(&mut connection).await?;
        self.metrics.connected.set(1.0);
        *has_warned = false;
        tracing::info!(store = %self.store.address(), "sharing state");
        loop {
            if !self.trade(&mut connection).await? {
                self.is_warm.send_if_modified(|is_warm| !std::mem::replace(is_warm, true));
                sleep(TICK).await;
            }
        }
    }

    async fn read_snapshots(&mut self, connection: &mut Connection) -> Result<(), Error> {
        self.state.follow_reloads();
        for shard in 0..SHARDS {
            if let Some(entry) = connection.get(&self.snapshot_key(shard)).await? {
                self.state.absorb(entry, Instant::now());
            }
        }
        self.schedule = Some(Schedule::new(Instant::now()));
        Ok(())
    }

    /// Makes one round trip, and returns whether there is more to send or to read at once.
    async fn trade(&mut self, connection: &mut Connection) -> Result<bool, Error> {
        let (mut writes, start) = (Writes::default(), Instant::now());
        self.state.follow_reloads();
        // Only a replica that has read the whole log can trim it, so one that is behind adds nothing.
        if !self.is_behind {
            self.add_changes(&mut writes);
            self.add_snapshot(&mut writes, start);
        }
        self.add_report(&mut writes, start);

        let (bytes, sent) = (writes.bytes, Instant::now());
        let [loads, changes] =
            connection.trade(writes, [&mut self.loads, &mut self.changes]).await?;
        let now = Instant::now();
        self.metrics.round_trip.observe((now - sent).as_secs_f64());
        self.metrics.sent_bytes.add(bytes as u64);
        let has_more_to_send =
            self.is_behind || std::mem::take(&mut self.unsent).len() == MAX_BATCHES;
        let has_more_to_read = [&loads, &changes].map(|entries| entries.len() == READ_COUNT);
        self.is_behind = has_more_to_read[1];
        for entry in loads.into_iter().chain(changes) {
            self.state.absorb(entry, now);
            tokio::task::consume_budget().await;
        }
        self.state.show_peers(now);
        Ok(has_more_to_send || has_more_to_read.contains(&true))
    }

    fn add_changes(&mut self, writes: &mut Writes) {
        let room = MAX_BATCHES - self.unsent.len();
        self.unsent.extend(iter::from_fn(|| self.state.take_changes()).take(room));
        for entry in &self.unsent {
            writes.append(&self.changes, entry);
        }
    }

    fn add_report(&mut self, writes: &mut Writes, now: Instant) {
        let members = self.state.director.pool().snapshot();
        let loads = members.iter().map(|member| (member.endpoint().key(), member.load()));
        let Some(report) = self.reporter.report(loads, now) else { return };
        let is_heartbeat = report.is_whole;
        if let Some(entry) = self.state.report(report) {
            writes.append(&self.loads, &entry);
        }
        if is_heartbeat {
            writes.keep_alive(&self.loads);
            writes.keep_alive(&self.changes);
        }
    }

    fn add_snapshot(&mut self, writes: &mut Writes, now: Instant) {
        let members = self.state.director.pool().snapshot();
        let endpoints = members.iter().map(|member| member.endpoint().key());
        if let Some(schedule) = &mut self.schedule
            && let Some((shard, endpoints)) = schedule.next(&endpoints, self.state.rank(), now)
            && let Some(entry) = self.state.snapshot(&endpoints, self.shard_bytes)
        {
            schedule.note_written(entry.len(), now);
            writes.set(&self.snapshot_key(shard), &entry);
        }
    }

    /// Replicas that cannot read each other's snapshots must not overwrite them.
    fn snapshot_key(&self, shard: usize) -> String {
        format!("{}:snapshot:{}:{shard}", self.prefix, self.state.fingerprint())
    }
}

impl fmt::Debug for Replica {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Replica").field("prefix", &self.prefix).finish_non_exhaustive()
    }
}
