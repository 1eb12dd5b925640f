//! How long each plugin's hooks take.

use std::sync::Arc;

use warmlane_metrics::Histogram;
use warmlane_plugin::runtime::{Named, PLUGIN_NAME_LABEL, Pipeline};
use warmlane_plugin::{Host, InferenceRequest};

use crate::bounds;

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
    fn hook(self) -> &'static str {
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
}

impl Timers {
    pub(crate) fn new(host: &Host, pipeline: &Pipeline) -> Self {
        let mut timers = Self { host: host.clone(), histograms: Vec::new() };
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
            let histogram = self.host.metrics().histogram(
                "llm_d_epp_plugin_duration_seconds",
                "Time spent in one hook of a plugin.",
                bounds::SCHEDULING_SECONDS,
                &[
                    ("extension_point", point.label()),
                    (PLUGIN_NAME_LABEL, name),
                    ("plugin_type", type_name),
                ],
            );
            self.histograms.push((point, name.clone(), histogram));
        }
    }
}
