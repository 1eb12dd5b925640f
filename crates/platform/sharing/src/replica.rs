//! The task that syncs this replica with the store.

mod snapshot_io;

use std::convert::Infallible;
use std::time::{Duration, Instant};
use std::{fmt, iter};

use tokio::sync::watch;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use warmlane_director::Director;
use warmlane_plugin::{Error, Host};

use crate::cipher::Cipher;
use crate::loads::{HEARTBEAT, Reporter};
use crate::message::Report;
use crate::metrics::Metrics;
use crate::snapshots::Schedule;
use crate::state::State;
use crate::status::Status;
use crate::store::{Connection, MAX_READ_COUNT, Reply, Store, Writes};
use crate::stream::{EntryId, Stream};
use crate::{Settings, SettingsError};

/// The pause between two syncs. A change reaches the other replicas within two ticks.
const TICK: Duration = Duration::from_millis(25);

const RETRY_PAUSE: Duration = Duration::from_millis(500);

/// The most entries of changes that one sync sends.
const MAX_BATCHES: usize = 8;

/// Shares this process's state with the other replicas.
pub struct Replica {
    store: Store,
    /// Kept to send the final report at shutdown.
    connection: Option<Connection>,
    state: State,
    prefix: String,
    loads: Stream,
    changes: Stream,
    /// Entries of changes that the store has not acknowledged.
    unsent: Vec<Vec<u8>>,
    reporter: Reporter,
    /// The size limit for all snapshots together.
    snapshot_bytes: usize,
    /// Entries asked for in one read. It halves after a failure, in case large replies time out.
    read_count: usize,
    /// Whether there may be changes that it has not read.
    is_behind: bool,
    /// Whether the store last refused a write for lack of memory.
    is_full: bool,
    status: Status,
    is_warm: watch::Sender<bool>,
    metrics: Metrics,
}

/// The result of a sync that the store answered.
enum SyncResult {
    CaughtUp,
    /// There is more to send or to read at once.
    Unfinished,
    /// The store has no room for a write.
    Full(Error),
}

impl Replica {
    /// Checks `settings`, and makes `director` start to record its changes. It does not connect
    /// yet.
    pub async fn new(
        settings: Settings,
        director: Director,
        host: &Host,
    ) -> Result<Self, SettingsError> {
        let (budget, cipher) = (settings.budget()?, Cipher::new(&settings.secret, &settings.pool)?);
        let (prefix, metrics) =
            (format!("warmlane:{}", settings.pool), Metrics::new(host.metrics()));
        let mut state = State::new(director, cipher, metrics.clone());
        state.refresh_plugins();
        let store = Store::new(settings).await?;
        Ok(Self {
            status: Status::new(store.address().to_string(), metrics.clone()),
            store,
            connection: None,
            unsent: Vec::from_iter(state.take_changes()),
            state,
            loads: Stream::new(format!("{prefix}:loads"), budget.loads),
            changes: Stream::new(format!("{prefix}:changes"), budget.changes),
            prefix,
            reporter: Reporter::default(),
            // The store's allocator rounds a size up by as much as a quarter.
            snapshot_bytes: budget.snapshots / 5 * 4,
            read_count: MAX_READ_COUNT,
            is_behind: true,
            is_full: false,
            is_warm: watch::Sender::new(false),
            metrics,
        })
    }

    /// Becomes true once it has caught up with the store.
    pub fn is_warm(&self) -> watch::Receiver<bool> {
        self.is_warm.subscribe()
    }

    /// Syncs until `leaving` is cancelled, then sends what is left. Start it once endpoints are
    /// known.
    pub async fn run(mut self, leaving: CancellationToken) {
        leaving.run_until_cancelled(self.keep_sharing()).await;
        let mut writes = Writes::default();
        self.add_changes(&mut writes);
        if let Some(entry) = self.state.report(Report { is_leaving: true, ..Report::default() }) {
            writes.append(&self.loads, &entry);
        }
        if let Some(connection) = &mut self.connection {
            // If this fails, the other replicas expire its load anyway.
            _ = connection.sync(writes, [&mut self.loads], 1).await;
        }
    }

    async fn keep_sharing(&mut self) {
        loop {
            let Err(error) = self.share().await;
            self.connection = None;
            self.read_count = self.read_count.div_ceil(2);
            self.pause_after(error).await;
        }
    }

    async fn pause_after(&mut self, error: Error) {
        self.status.note_failure(&error);
        // The last report may not have arrived.
        self.reporter = Reporter::default();
        self.state.publish_peer_load(Instant::now());
        sleep(RETRY_PAUSE).await;
    }

    /// Connects, and syncs until that fails.
    async fn share(&mut self) -> Result<Infallible, Error> {
        let mut connection = self.store.connect().await?;
        self.read_new_snapshots(&mut connection).await?;
        self.seek_streams(connection.time().await?);
        self.connection = Some(connection.clone());
        let mut schedule = Schedule::new(Instant::now());
        loop {
            match self.sync(&mut connection, &mut schedule).await? {
                SyncResult::CaughtUp => sleep(TICK).await,
                SyncResult::Unfinished => {}
                SyncResult::Full(error) => self.pause_after(error).await,
            }
        }
    }

    /// Sets where reading resumes. `now` is by the store's clock.
    fn seek_streams(&mut self, now: u64) {
        // Skip older reports: every live replica has sent a full one since.
        let recent = (HEARTBEAT * 3 / 2).as_millis().try_into().unwrap_or(0);
        self.loads.seek(EntryId(now.saturating_sub(recent), 0));
        if self.changes.cursor.0 > now {
            // The cursor is in the future, so this is another store whose clock is behind.
            self.changes.seek(EntryId::default());
        }
        self.is_behind = true;
    }

    /// Makes one round trip, after any that a missing snapshot needs.
    async fn sync(
        &mut self,
        connection: &mut Connection,
        schedule: &mut Schedule,
    ) -> Result<SyncResult, Error> {
        self.state.refresh_plugins();
        // Appending also trims the log, which is only safe for a replica that has read all of it.
        let (mut writes, may_add) = (Writes::default(), !self.is_behind);
        if may_add {
            self.add_changes(&mut writes);
            if let Some(shard) = schedule.next(Instant::now()) {
                schedule
                    .note_transferred(self.sync_snapshots(shard, connection, &mut writes).await?);
            }
            if self.is_full {
                self.make_room(&mut writes);
            }
        }
        self.add_report(&mut writes, Instant::now());
        let has_more_to_send = !may_add || self.unsent.len() == MAX_BATCHES;

        let (bytes, sent) = (writes.bytes, Instant::now());
        let streams = [&mut self.loads, &mut self.changes];
        let Reply { refusals, entries } = connection.sync(writes, streams, self.read_count).await?;
        self.metrics.round_trip.observe(sent.elapsed().as_secs_f64());
        self.metrics.sent_bytes.add(bytes as u64);
        if may_add {
            // The unsent entries were the first writes. Keep those that were refused.
            let mut refusals = refusals.iter();
            self.unsent.retain(|_| refusals.next().is_some_and(Option::is_some));
        }
        let has_more_to_read = self.apply_entries(entries).await;

        let refusal = refusals.into_iter().flatten().next();
        self.is_full = refusal.as_ref().is_some_and(|error| error.code() == Some("OOM"));
        if self.is_behind {
            return Ok(SyncResult::Unfinished);
        }
        self.is_warm.send_if_modified(|is_warm| !std::mem::replace(is_warm, true));
        match refusal {
            Some(error) if self.is_full => return Ok(SyncResult::Full(error.into())),
            // Reconnect: after a failover the old primary refuses writes, and DNS names the new
            // one.
            Some(error) => return Err(error.into()),
            None => self.status.note_success(),
        }
        Ok(if has_more_to_send || has_more_to_read {
            SyncResult::Unfinished
        } else {
            SyncResult::CaughtUp
        })
    }

    /// Applies what has been read, and returns whether there may be more.
    async fn apply_entries(&mut self, [loads, changes]: [Vec<Vec<u8>>; 2]) -> bool {
        self.is_behind = changes.len() == self.read_count;
        let has_more = self.is_behind || loads.len() == self.read_count;
        self.read_count = MAX_READ_COUNT.min(self.read_count * 2);
        let now = Instant::now();
        for entry in loads.into_iter().chain(changes) {
            self.state.apply_entry(entry, now);
            tokio::task::consume_budget().await;
        }
        self.state.publish_peer_load(now);
        has_more
    }

    fn make_room(&mut self, writes: &mut Writes) {
        for stream in [&mut self.loads, &mut self.changes] {
            stream.halve();
            writes.trim(stream);
        }
    }

    fn add_changes(&mut self, writes: &mut Writes) {
        let room = MAX_BATCHES - self.unsent.len();
        self.unsent.extend(iter::from_fn(|| self.state.take_changes()).take(room));
        for entry in &self.unsent {
            writes.append(&self.changes, entry);
        }
    }

    fn add_report(&mut self, writes: &mut Writes, now: Instant) {
        let members = self.state.director.members();
        let loads = members.iter().map(|member| (member.endpoint().key(), member.load()));
        let Some(report) = self.reporter.report(loads, now) else { return };
        let is_heartbeat = report.is_full;
        if let Some(entry) = self.state.report(report) {
            writes.append(&self.loads, &entry);
        }
        if is_heartbeat {
            writes.keep_alive(&self.loads);
            writes.keep_alive(&self.changes);
        }
    }
}

impl fmt::Debug for Replica {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Replica").field("prefix", &self.prefix).finish_non_exhaustive()
    }
}
