use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use warmlane_replay::Fleet;
use warmlane_workload::{Generator, TraceLimits, Workload};
use warmlane_yaml::unknown_name;

use crate::inputs::read_yaml;
use crate::runs::Scenario;

const BUILT_IN: &str = include_str!("../../configs/suite.yaml");

/// What `configs/suite.yaml` describes.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Suite {
    pub(super) loads: Vec<f64>,
    pub(super) trickle: f64,
    mooncake_requests: usize,
    coding_turns: usize,
    /// By workload, where it is not the fleet's own.
    #[serde(default)]
    kv_blocks: BTreeMap<String, usize>,
    pub(super) fleets: Vec<SuiteFleet>,
    pub(super) scaling: Option<Scaling>,
}

/// What `compare --scaling` plays.
#[derive(Debug, Deserialize)]
pub(super) struct Scaling {
    pub(super) seed: u64,
    pub(super) fleet: Fleet,
    /// The conversations that start in a second at the peak, by workload.
    pub(super) peaks: BTreeMap<String, f64>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct SuiteFleet {
    pub(super) name: String,
    pub(super) seeds: Vec<u64>,
    #[serde(default)]
    fleet: Fleet,
    /// By workload.
    #[serde(default)]
    highest_speeds: BTreeMap<String, f64>,
}

/// Where a workload comes from.
#[derive(Clone, Copy)]
pub(super) enum Source<'a> {
    Mooncake(&'a Path),
    Coding(&'a Path),
    Generated(Generator),
}

/// One workload on one fleet, with one seed.
pub(super) struct Trial<'a> {
    pub(super) name: &'static str,
    pub(super) workload: Arc<Workload>,
    pub(super) fleet: &'a SuiteFleet,
    pub(super) seed: u64,
    pods: Fleet,
}

impl Suite {
    pub(super) fn read(path: Option<&Path>) -> Result<Self> {
        let suite: Self = match path {
            Some(path) => read_yaml(path)?,
            None => warmlane_yaml::parse(BUILT_IN.as_bytes())?.deserialize()?,
        };
        let has_seeds =
            !suite.fleets.is_empty() && suite.fleets.iter().all(|fleet| !fleet.seeds.is_empty());
        ensure!(
            has_seeds && !suite.loads.is_empty(),
            "a suite needs a load, a fleet, and a seed for each fleet"
        );
        let any = Some(Path::new(""));
        let known: Vec<_> = Source::all(any, any).into_iter().map(Source::name).collect();
        let speeds = suite.fleets.iter().flat_map(|fleet| fleet.highest_speeds.keys());
        let peaks = || suite.scaling.iter().flat_map(|it| &it.peaks);
        ensure!(
            peaks().all(|(_, peak)| (0.01..=1000.0).contains(peak)),
            "in the suite: a peak must be from 0.01 to 1000"
        );
        for name in suite.kv_blocks.keys().chain(speeds).chain(peaks().map(|it| it.0)) {
            ensure!(
                known.contains(&name.as_str()),
                "in the suite: {}",
                unknown_name("workload", name, &known)
            );
        }
        Ok(suite)
    }

    pub(super) fn trials(&self, sources: &[Source<'_>]) -> Result<Vec<Trial<'_>>> {
        let (mut trials, mut workloads) = (Vec::new(), BTreeMap::new());
        for fleet in &self.fleets {
            for (source, &seed) in
                sources.iter().flat_map(|source| fleet.seeds.iter().map(move |seed| (source, seed)))
            {
                let name = source.name();
                let workload = match workloads.get(&(name, seed)) {
                    Some(workload) => Arc::clone(workload),
                    None => Arc::new(self.load(*source, seed)?),
                };
                workloads.insert((name, seed), workload.clone());
                let mut pods = fleet.fleet.clone();
                pods.engine.kv_blocks =
                    self.kv_blocks.get(name).copied().unwrap_or(pods.engine.kv_blocks);
                trials.push(Trial { name, workload, fleet, seed, pods });
            }
        }
        Ok(trials)
    }

    fn load(&self, source: Source<'_>, seed: u64) -> Result<Workload> {
        let mut limits = TraceLimits::default();
        limits.max_turns = self.coding_turns;
        Ok(match source {
            Source::Mooncake(path) => {
                warmlane_workload::read_trace(path, &limits, seed)?.split(self.mooncake_requests).0
            }
            Source::Coding(path) => warmlane_workload::read_trace(path, &limits, seed)?,
            Source::Generated(generator) => {
                generator.generate(generator.usual_conversations(), seed)
            }
        })
    }
}

impl<'a> Source<'a> {
    /// The traces that are at hand, and every generator.
    pub(super) fn all(mooncake: Option<&'a Path>, coding: Option<&'a Path>) -> Vec<Self> {
        let traces = mooncake.map(Self::Mooncake).into_iter().chain(coding.map(Self::Coding));
        traces.chain(Generator::ALL.map(Self::Generated)).collect()
    }

    fn name(self) -> &'static str {
        match self {
            Self::Mooncake(_) => "mooncake",
            Self::Coding(_) => "coding",
            Self::Generated(generator) => generator.name(),
        }
    }
}

impl Trial<'_> {
    pub(super) fn scenario(&self) -> Scenario<'_> {
        Scenario { workload: &self.workload, fleet: &self.pods, seed: self.seed }
    }

    pub(super) fn highest_speed(&self) -> Result<f64> {
        let missing = || {
            format!(
                "the fleet {} has no highest speed for {}; see --calibrate",
                self.fleet.name, self.name
            )
        };
        self.fleet.highest_speeds.get(self.name).copied().with_context(missing)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_misspelt_workload_is_refused() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, BUILT_IN.replace("agents: 14600", "agent: 14600")).unwrap();
        assert_eq!(
            Suite::read(Some(file.path())).unwrap_err().to_string(),
            "in the suite: unknown workload `agent`; did you mean `agents`?"
        );
    }

    #[test]
    fn every_fleet_has_a_speed_for_every_workload() {
        let sources = Source::all(Some(Path::new("")), Some(Path::new("")));
        for fleet in Suite::read(None).unwrap().fleets {
            assert_eq!(fleet.highest_speeds.len(), sources.len());
            assert!(sources.iter().all(|source| fleet.highest_speeds.contains_key(source.name())));
        }
    }
}
