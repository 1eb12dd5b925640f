//! `warmlane check`: reports a profile's problems, and lists what it would run.

mod discovery;

use std::fmt::{self, Display, Formatter};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use serde_json::Value;
use warmlane_config::Problems;
use warmlane_plugin::GoDuration;
use warmlane_plugin::runtime::{Capacity, Listing, Named, Pipeline, Queueing};

use crate::output;
use crate::profile::Profile;

/// The arguments of `warmlane check`.
#[derive(Debug, clap::Args)]
pub struct Check {
    /// The profile: a file, - for standard input, or the name of a shipped one
    #[arg(value_name = "FILE")]
    profile: PathBuf,
    /// Fails on a warning too
    #[arg(long)]
    strict: bool,
    /// Does not look for the endpoints, as when their file is on another machine
    #[arg(long)]
    no_discovery: bool,
}

impl Check {
    /// Prints the problems to standard error, and the pipeline to standard output.
    pub fn run(self) -> Result<()> {
        let profile = Profile::find(&self.profile)?;
        let Profile { name, text } = &profile;
        let loaded = match profile.load() {
            Ok(loaded) => loaded,
            Err(error) => {
                let problems: Problems = error.downcast()?;
                remark("error", problems.as_slice());
                bail!("{name} has {}", count(problems.as_slice().len(), "error"));
            }
        };
        remark("warning", &loaded.warnings);
        let mut endpoints = String::new();
        if let Some(discovery) = &loaded.pipeline.data_layer.discovery
            && !self.no_discovery
        {
            let found = discovery::count_endpoints(name, text)
                .map_err(|error| anyhow!("{}: {error:#}", discovery.name))?;
            endpoints = format!("Its discovery finds {}.\n", count(found, "endpoint"));
        }
        let warnings = count(loaded.warnings.len(), "warning");
        ensure!(!self.strict || loaded.warnings.is_empty(), "{name} has {warnings}");
        output::print(format!(
            "{}\n{endpoints}{name} is valid, with {warnings}.\n",
            Outline(&loaded.pipeline)
        ))
    }
}

fn remark(severity: &str, problems: &[impl Display]) {
    for problem in problems {
        output::remark(&format!("{severity}: {problem}\n"));
    }
}

fn count(number: usize, thing: &str) -> String {
    match number {
        0 => format!("no {thing}s"),
        1 => format!("1 {thing}"),
        _ => format!("{number} {thing}s"),
    }
}

/// What runs for a request, what runs on the pool, and each plugin's parameters.
struct Outline<'a>(&'a Pipeline);

impl Display for Outline<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Pipeline { producers, handler, profiles, pre_request, post_response, .. } = self.0;
        writeln!(f, "For each request:")?;
        self.steps(f, "parser", &self.0.parsers)?;
        self.policies(f)?;
        self.steps(f, "identifier", &self.0.identifiers)?;
        self.steps(f, "detector", &self.0.flow_control.detector)?;
        self.0.flow_control.queueing.iter().try_for_each(|queueing| self.queue(f, queueing))?;
        self.steps(f, "producer", producers)?;
        self.steps(f, "admitter", &self.0.admitters)?;
        self.steps(f, "handler", [handler])?;
        for profile in profiles {
            step(f, "profile", profile.name.escape_debug())?;
            self.steps(f, "  filter", &profile.filters)?;
            for (scorer, weight) in &profile.scorers {
                step(f, "  scorer", format!("{}, weight {weight}", self.title(scorer)))?;
            }
            self.steps(f, "  picker", [&profile.picker])?;
        }
        if let Some(holding) = &self.0.flow_control.holding {
            self.steps(f, "release", [&holding.policy])?;
            self.steps(f, "  fairness", &holding.fairness)?;
        }
        self.steps(f, "pre-request", pre_request)?;
        self.steps(f, "retry", &self.0.retry_policy)?;
        self.steps(f, "health", &self.0.health_policy)?;
        self.steps(f, "post-response", post_response)?;

        let layer = &self.0.data_layer;
        writeln!(f, "\nFor the pool:")?;
        let discovery = layer.discovery.as_ref().map(|discovery| self.title(discovery));
        step(f, "discovery", discovery.as_deref().unwrap_or("as the flags say"))?;
        for source in &layer.sources {
            self.steps(f, "source", [&source.source])?;
            self.steps(f, "  extractor", &source.extractors)?;
        }

        self.steps(f, "worker", &layer.workers)?;

        writeln!(f, "\nParameters, with their defaults:")?;
        self.0.plugins.iter().try_for_each(|listing| parameters(f, listing))
    }
}

impl Outline<'_> {
    fn policies(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for (name, priority) in self.0.policies.objectives() {
            step(f, "objective", format!("{}, priority {priority}", name.escape_debug()))?;
        }
        for (model, rewriting) in self.0.policies.rewritings() {
            let model = model.unwrap_or("any other model").escape_debug();
            step(f, "rewrite", format!("{model} ({})", rewriting.name.escape_debug()))?;
            for (target, weight) in rewriting.rule.targets() {
                step(f, "  to", format!("{}, weight {weight}", target.escape_debug()))?;
            }
        }
        Ok(())
    }

    fn queue(&self, f: &mut Formatter<'_>, queueing: &Queueing) -> fmt::Result {
        let [ttl, empty_pool_ttl] = [queueing.ttl, queueing.empty_pool_ttl].map(wait);
        step(f, "queue", limits(queueing.capacity))?;
        step(f, "  wait", format!("{ttl}; for an empty pool, {empty_pool_ttl}"))?;
        self.steps(f, "  usage limit", [&queueing.usage_limit])?;
        let listed = queueing.bands.iter().rev().map(|(it, band)| (it.to_string(), band));
        let others = [
            ("any other from 0 up".to_owned(), &queueing.default_band),
            ("any other below 0".to_owned(), &queueing.default_negative_band),
        ];
        for (priority, band) in listed.chain(others) {
            step(f, "  priority", format!("{priority}: {}", limits(band.capacity)))?;
            if let Some(ttl) = band.ttl {
                step(f, "    wait", wait(Some(ttl).filter(|ttl| !ttl.is_zero())))?;
            }
            self.steps(f, "    fairness", [&band.fairness])?;
            self.steps(f, "    ordering", [&band.ordering])?;
        }
        Ok(())
    }

    fn steps<'a, R: ?Sized + 'a>(
        &self,
        f: &mut Formatter<'_>,
        role: &str,
        plugins: impl IntoIterator<Item = &'a Named<R>>,
    ) -> fmt::Result {
        plugins.into_iter().try_for_each(|plugin| step(f, role, self.title(plugin)))
    }

    fn title<R: ?Sized>(&self, Named { name, type_name, .. }: &Named<R>) -> String {
        let is_added = self.0.plugins.iter().any(|it| it.name == *name && it.is_implied);
        match (is_added, **name == **type_name) {
            (true, _) => format!("{name} (added)"),
            (false, true) => name.to_string(),
            (false, false) => format!("{} ({type_name})", name.escape_debug()),
        }
    }
}

fn step(f: &mut Formatter<'_>, role: &str, what: impl Display) -> fmt::Result {
    writeln!(f, "  {role:<15}{what}")
}

fn wait(ttl: Option<Duration>) -> String {
    ttl.map_or("no limit".to_owned(), |ttl| GoDuration(ttl).to_string())
}

fn limits(Capacity { requests, bytes }: Capacity) -> String {
    let [requests, bytes] = [requests, bytes]
        .map(|limit| if limit == u64::MAX { "unlimited".to_owned() } else { limit.to_string() });
    format!("{requests} requests, {bytes} bytes")
}

fn parameters(f: &mut Formatter<'_>, listing: &Listing) -> fmt::Result {
    let mut values = listing.parameters.clone();
    remove_unset(&mut values);
    if values.as_object().is_none_or(serde_json::Map::is_empty) {
        return Ok(());
    }
    let json = values.to_string();
    let text = warmlane_yaml::parse(json.as_bytes()).map_or(json, |node| node.to_yaml());
    writeln!(f, "  {}:", listing.name.escape_debug())?;
    text.lines().try_for_each(|line| writeln!(f, "    {line}"))
}

fn remove_unset(value: &mut Value) {
    match value {
        Value::Object(entries) => entries.retain(|_, value| {
            remove_unset(value);
            !value.is_null() && value != ""
        }),
        Value::Array(items) => items.iter_mut().for_each(remove_unset),
        _ => {}
    }
}
