//! How long picks and each plugin's hooks take.

use std::sync::Arc;
use std::time::Instant;

use warmlane_metrics::{Counter, Family, Histogram, metrics};
use warmlane_plugin::runtime::{Named, PLUGIN_NAME_LABEL, Pipeline};
use warmlane_plugin::{Host, InferenceRequest};

/// The buckets of the time that Warmlane's own work takes. They are upstream's, since dashboards name them.
pub const SCHEDULING_SECONDS: &[f64] =
    &[0.0001, 0.0002, 0.0005, 0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1];

metrics! {
    /// Time that a request spent in filters, scorers and pickers.
    SCHEDULING: Histogram = "llm_d_epp_scheduler_e2e_duration_seconds", [], SCHEDULING_SECONDS;
    /// Time in one call of a filter, a scorer, a picker or a hook. `ResponseStreaming` is the hook at a
    /// request's end: those on chunks are not timed.
    PLUGIN_TIME: Histogram = "llm_d_epp_plugin_duration_seconds",
        ["extension_point", PLUGIN_NAME_LABEL, "plugin_type"], SCHEDULING_SECONDS;
}

/// The hooks that are timed. Those for each chunk are too quick and too many.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Point {
    Filter,
    Scorer,
    Picker,
    PreRequest,
    ResponseHeaders,
    ResponseEnd,
}

impl Point {
    /// The name of its method.
    pub(crate) fn hook(self) -> &'static str {
        match self {
            Self::Filter => "filter",
            Self::Scorer => "score",
            Self::Picker => "pick",
            Self::PreRequest => "pre_request",
            Self::ResponseHeaders => "on_headers",
            Self::ResponseEnd => "on_end",
        }
    }

    /// Upstream's name for it.
    fn label(self) -> &'static str {
        match self {
            Self::Filter => "Filter",
            Self::Scorer => "Scorer",
            Self::Picker => "Picker",
            Self::PreRequest => "PreRequest",
            Self::ResponseHeaders => "ResponseReceived",
            Self::ResponseEnd => "ResponseStreaming",
        }
    }
}

/// The histograms of one pipeline.
#[derive(Debug)]
pub(crate) struct Timers {
    host: Host,
    histograms: Vec<(Point, Arc<str>, Histogram)>,
    scheduling: Histogram,
    /// By the target model.
    failed_picks: Family<Counter, 1>,
}

impl Timers {
    pub(crate) fn new(host: &Host, pipeline: &Pipeline) -> Self {
        let mut timers = Self {
            host: host.clone(),
            histograms: Vec::new(),
            scheduling: host.metrics().series(&SCHEDULING, []),
            failed_picks: host.metrics().family(
                warmlane_pool::SCHEDULER_ATTEMPTS.with_labels(["target_model_name"]),
                &[("status", "failure")],
            ),
        };
        for profile in &pipeline.profiles {
            timers.add(Point::Filter, &profile.filters);
            timers.add(Point::Scorer, profile.scorers.iter().map(|(scorer, _)| scorer));
            timers.add(Point::Picker, [&profile.picker]);
        }
        timers.add(Point::PreRequest, &pipeline.pre_request);
        timers.add(Point::ResponseHeaders, &pipeline.post_response);
        timers.add(Point::ResponseEnd, &pipeline.post_response);
        timers
    }

    /// Counts a run of the profile handler from `start` until now, unless `request` is a dry run.
    pub(crate) fn count_pick(&self, request: &InferenceRequest, start: Instant, has_picked: bool) {
        if !request.is_dry_run {
            self.scheduling.observe((self.host.now() - start).as_secs_f64());
            if !has_picked {
                self.failed_picks.with([&request.model]).increment();
            }
        }
    }

    /// As [`Named::call`], and times it unless `request` is a dry run.
    pub(crate) fn call<R: ?Sized, T>(
        &self,
        point: Point,
        plugin: &Named<R>,
        request: &InferenceRequest,
        run: impl FnOnce(&R) -> T,
    ) -> Option<T> {
        let start = self.host.now();
        let result = plugin.call(&self.host, point.hook(), run);
        let mut histograms = self.histograms.iter().filter(|_| !request.is_dry_run);
        if let Some((.., histogram)) =
            histograms.find(|(other, name, _)| *other == point && Arc::ptr_eq(name, &plugin.name))
        {
            histogram.observe((self.host.now() - start).as_secs_f64());
        }
        result
    }

    fn add<'a, R: ?Sized + 'a>(
        &mut self,
        point: Point,
        plugins: impl IntoIterator<Item = &'a Named<R>>,
    ) {
        for Named { name, type_name, .. } in plugins {
            let histogram =
                self.host.metrics().series(&PLUGIN_TIME, [point.label(), name, type_name]);
            self.histograms.push((point, name.clone(), histogram));
        }
    }
}
