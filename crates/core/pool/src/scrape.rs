use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};
use std::{io, iter};

use warmlane_metrics::{Counter, metrics};
use warmlane_plugin::runtime::{Source, catch_panic};
use warmlane_plugin::{DataSource, Error};
use warmlane_types::EndpointMetrics;

use crate::Member;
use crate::context::Context;

metrics! {
    /// Scrapes of an endpoint's metrics that failed.
    POLL_ERRORS: Counter = "llm_d_epp_datalayer_poll_errors_total", ["source_type"];
    /// Scraped pages that an extractor could not read.
    EXTRACT_ERRORS: Counter = "llm_d_epp_datalayer_extract_errors_total",
        ["source_type", "extractor_type"];
}

/// The timeout for a data source that sets none of its own.
const FETCH_TIMEOUT: Duration = Duration::from_secs(10);

/// Each idle endpoint is scraped once in this time × the pool's size, so a small pool is scraped at
/// the full rate and a large one costs little.
const IDLE_SPACING: Duration = Duration::from_millis(5);

/// The longest that an idle endpoint goes unscraped: under a second, with room for jitter.
const MAX_IDLE_INTERVAL: Duration = Duration::from_millis(800);

/// Polls one data source on one endpoint.
pub(crate) struct Scraper {
    context: Arc<Context>,
    member: Arc<Member>,
    /// The index of its source in the pool's list. A reload may put another source there.
    position: usize,
    /// Only failures make gauges stale, so the longer idle interval does not.
    failing_since: Option<Instant>,
    is_stale: bool,
    /// Whether its source has reported the engine's queue. One that reads something else, such as
    /// the GPU, says nothing of the requests sent since the engine was read.
    reads_queue: bool,
}

impl Scraper {
    pub(crate) fn new(context: Arc<Context>, member: Arc<Member>, position: usize) -> Self {
        Self { context, member, position, failing_since: None, is_stale: false, reads_queue: false }
    }

    pub(crate) async fn run(mut self) {
        let host = self.context.host.clone();
        let mut due = host.now();
        while let Some(source) = self.context.source(self.position) {
            let own_interval =
                source.source.call(&host, "interval", DataSource::interval).flatten();
            let interval =
                own_interval.unwrap_or_default().max(self.context.settings.scrape_interval);
            let result = self.scrape(source).await;
            self.track_failures(result);

            let now = host.now();
            due = (due + interval).max(now);
            host.sleep(due - now).await;
            let rest = self.idle_interval().saturating_sub(interval);
            if self.member.status.is_idle() && !rest.is_zero() {
                let _ = host.timeout(rest, self.member.status.became_busy.notified()).await;
                due = host.now();
            }
        }
    }

    fn idle_interval(&self) -> Duration {
        let members = self.context.members.load().len().try_into().unwrap_or(u32::MAX);
        IDLE_SPACING.saturating_mul(members).min(MAX_IDLE_INTERVAL)
    }

    async fn scrape(
        &mut self,
        Source { source, extractors, settings }: Source,
    ) -> Result<(), Error> {
        let (host, endpoint, status) =
            (&self.context.host, self.member.endpoint(), &self.member.status);
        let requests = status.total_load().0.requests;
        let fetch = catch_panic(async {
            host.timeout(FETCH_TIMEOUT, source.plugin.fetch(endpoint)).await?
        });
        let page = fetch.await.inspect_err(|_| {
            host.metrics().series(&POLL_ERRORS, [source.type_name]).increment();
        })?;

        let _updating = status.updating.lock();
        if self.context.source(self.position).is_none_or(|current| current.settings != settings) {
            // A reload changed the source during the fetch.
            return Ok(());
        }
        let before = status.metrics.load_full();
        let read_into = |mut metrics: EndpointMetrics| -> Result<_, Error> {
            for extractor in &extractors {
                let result = extractor
                    .call(host, "extract", |plugin| plugin.extract(endpoint, &page, &mut metrics));
                result.unwrap_or_else(|| Err("the extractor panicked".into())).inspect_err(
                    |_| {
                        let labels = [source.type_name, extractor.type_name];
                        host.metrics().series(&EXTRACT_ERRORS, labels).increment();
                    },
                )?;
            }
            Ok(metrics)
        };
        let mut metrics = read_into(EndpointMetrics::clone(&before))?;
        if has_restarted(&before, &metrics) {
            // Start from empty metrics: the new process may not report all that the old one did.
            metrics = read_into(EndpointMetrics::default())?;
            tracing::info!(endpoint = %endpoint.id(), "endpoint restarted");
            self.context.notify_watchers("on_restarted", |watcher| watcher.on_restarted(endpoint));
        }
        self.context
            .notify_watchers("on_scraped", |watcher| watcher.on_scraped(endpoint, &metrics));
        if has_worked(&before, &metrics) {
            self.member.note_progress(host.now());
        }
        self.reads_queue |= (before.waiting, before.running) != (metrics.waiting, metrics.running);
        status.publish(Arc::new(metrics), self.reads_queue.then_some(requests));
        Ok(())
    }

    fn track_failures(&mut self, result: Result<(), Error>) {
        let endpoint = self.member.endpoint().id();
        let Err(error) = result else {
            self.failing_since = None;
            if self.set_stale(false) {
                tracing::info!(endpoint = %self.member.endpoint().id(), "scraping works again");
            }
            return;
        };
        let now = self.context.host.now();
        let failing_for = now - *self.failing_since.get_or_insert(now);
        if !self.is_stale && failing_for >= self.context.settings.staleness_threshold {
            tracing::warn!(%endpoint, %error, "cannot scrape; routing on our own counts for this endpoint");
            let mut causes =
                iter::successors(Some(&*error as &dyn std::error::Error), |it| it.source());
            let cause = causes.find_map(|it| it.downcast_ref::<io::Error>()).map(io::Error::kind);
            *self.member.status.scrape_error.lock() =
                cause.filter(|&it| it != io::ErrorKind::Other);
            self.set_stale(true);
        }
    }

    /// Returns whether the value changed.
    fn set_stale(&mut self, is_stale: bool) -> bool {
        let stale_sources = &self.member.status.stale_sources;
        match (std::mem::replace(&mut self.is_stale, is_stale), is_stale) {
            (false, true) => stale_sources.fetch_add(1, Relaxed),
            (true, false) => stale_sources.fetch_sub(1, Relaxed),
            _ => return false,
        };
        self.member.status.changes.notify_one();
        true
    }
}

impl Drop for Scraper {
    fn drop(&mut self) {
        self.set_stale(false);
    }
}

/// A long prefill moves no counter until it ends, but takes more of the KV cache with each chunk.
fn has_worked(before: &EndpointMetrics, after: &EndpointMetrics) -> bool {
    let signs = |it: &EndpointMetrics| [it.progress, it.work_done, it.kv_usage];
    signs(before).into_iter().zip(signs(after)).any(|(old, new)| old.is_some() && new > old)
}

fn has_restarted(before: &EndpointMetrics, after: &EndpointMetrics) -> bool {
    // The start time is derived from the boot time, which shifts when the clock is adjusted.
    let has_new_start_time =
        before.start_time.zip(after.start_time).is_some_and(|(old, new)| (new - old).abs() > 2.0);
    // SGLang reports no start time, and no counter until its first request has ended.
    has_new_start_time || before.work_done.is_some_and(|old| after.work_done.unwrap_or(0.0) < old)
}
