//! The profiles that differ from one original only in its numbers.

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use serde_json::json;
use warmlane_inspect::Profile;
use warmlane_plugin::runtime::Pipeline;
use warmlane_yaml::{Node, unknown_name};

use super::tunable::{self, Step, Tunable};
use crate::table::Table;

/// A point in it is a value for each tunable, in order.
pub(super) struct Space {
    name: String,
    document: Node,
    /// Never empty.
    tunables: Vec<Tunable>,
}

impl Space {
    /// The space around `original`, which loads as `pipeline`, narrowed to the paths in `only` if any.
    pub(super) fn new(original: &Profile, pipeline: &Pipeline, only: &[String]) -> Result<Self> {
        let mut document = warmlane_yaml::parse(&original.text)?;
        spell_out_scheduling(&mut document, pipeline)?;
        let mut tunables = Tunable::all(&document, pipeline);

        let names: Vec<&str> = tunables.iter().map(|tunable| tunable.name.as_str()).collect();
        for path in only {
            ensure!(
                tunables.iter().any(|tunable| selects(path, tunable)),
                "--only: {}",
                unknown_name("number", path, &names)
            );
        }
        tunables.retain(|tunable| {
            if only.is_empty() {
                tunable.is_usual
            } else {
                only.iter().any(|path| selects(path, tunable))
            }
        });
        ensure!(!tunables.is_empty(), "{} has no weights or parameters to tune", original.name);
        Ok(Self { name: original.name.clone(), document, tunables })
    }

    /// The original's values.
    pub(super) fn start(&self) -> Vec<f64> {
        self.tunables.iter().map(|tunable| tunable.start).collect()
    }

    /// `base` with one to three values changed. With more, changes that do nothing would be kept beside one that helps.
    pub(super) fn step(&self, base: &[f64], max_factor: f64, rng: &mut Rng) -> Vec<f64> {
        let mut values = base.to_vec();
        for _ in 0..rng.u8(1..=3) {
            let index = rng.usize(..values.len());
            values[index] = self.tunables[index].step(base[index], max_factor, rng);
        }
        values
    }

    /// `values` with one of its changed values restored, for each of those.
    pub(super) fn with_one_change_less(&self, values: &[f64]) -> Vec<Vec<f64>> {
        let changed = self
            .tunables
            .iter()
            .enumerate()
            .filter(|&(at, tunable)| is_changed(tunable, values[at]));
        let restore = |(at, tunable): (usize, &Tunable)| {
            let mut values = values.to_vec();
            values[at] = tunable.start;
            values
        };
        changed.map(restore).collect()
    }

    /// The profile with these `values`, unless a plugin refuses them.
    pub(super) fn profile(&self, values: &[f64]) -> Result<Profile> {
        let mut document = self.document.clone();
        for (tunable, value) in
            self.tunables.iter().zip(values).filter(|(tunable, value)| is_changed(tunable, **value))
        {
            let place = tunable.path.iter().try_fold(&mut document, |node, step| match step {
                Step::Key(key) => node.entry(key),
                Step::Item(index) => node.items_mut().get_mut(*index),
            });
            *place.with_context(|| format!("cannot set {}", tunable.name))? =
                warmlane_yaml::parse(value.to_string().as_bytes())?;
        }
        let text = format!("# Written by `warmlane tune`.\n{}", document.to_yaml()).into_bytes();
        let profile = Profile { name: self.name.clone(), text };
        profile.load()?;
        Ok(profile)
    }

    /// Each tunable's original value, beside its one of `values`.
    pub(super) fn table(&self, values: &[f64]) -> Table {
        let mut rows = vec![["number", "original", "winner"].map(str::to_owned).to_vec()];
        for (tunable, &value) in self.tunables.iter().zip(values) {
            let winner =
                if is_changed(tunable, value) { value.to_string() } else { "same".to_owned() };
            rows.push(vec![tunable.name.clone(), tunable.start.to_string(), winner]);
        }
        Table { rows }
    }
}

/// Lists the scheduling profile that a document without any implies, so that weights have a place.
fn spell_out_scheduling(document: &mut Node, pipeline: &Pipeline) -> Result<()> {
    let ([implied], None) =
        (&pipeline.profiles[..], tunable::items(document, "schedulingProfiles").next())
    else {
        return Ok(());
    };
    let filters = implied.filters.iter().map(|filter| &filter.name);
    let members: Vec<_> = filters
        .chain(implied.scorers.iter().map(|(scorer, _)| &scorer.name))
        .chain([&implied.picker.name])
        .collect();
    let declared =
        tunable::items(document, "plugins").map(|(_, entry)| tunable::plugin_name(entry));
    let members = declared.filter(|name| members.iter().any(|member| ***member == **name));
    let members: Vec<_> = members.map(|name| json!({"pluginRef": name})).collect();
    let listed = json!([{"name": *implied.name, "plugins": members}]).to_string();
    *document.entry("schedulingProfiles").context("the profile is not a map")? =
        warmlane_yaml::parse(listed.as_bytes())?;
    Ok(())
}

/// A full name selects any tunable, and the start of a name selects the usual ones.
fn selects(path: &str, tunable: &Tunable) -> bool {
    tunable.name == path || tunable.is_usual && tunable.name.starts_with(&format!("{path}."))
}

fn is_changed(tunable: &Tunable, value: f64) -> bool {
    value.total_cmp(&tunable.start).is_ne()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::profile;

    const PLUGINS: &str = "plugins: [\
        {type: approx-prefix-cache-producer, parameters: {blockSizeTokens: 64}}, \
        {type: inflight-load-producer, parameters: {outputRatio: 2, maxEstimatedOutputTokens: 512}}, \
        {type: active-request-scorer, name: busy, parameters: {IdleThreshold: '3'}}, \
        {type: no-hit-lru-scorer, parameters: {lruSize: 100}}, \
        {type: max-score-picker, parameters: {maxNumOfEndpoints: 2}}]";

    fn space(keys: &str, only: &[&str]) -> Result<Space> {
        let (original, only) =
            (profile(keys), only.iter().map(ToString::to_string).collect::<Vec<_>>());
        Space::new(&original, &original.check().unwrap(), &only)
    }

    fn tunables(only: &[&str]) -> Vec<String> {
        space(PLUGINS, only)
            .unwrap()
            .tunables
            .iter()
            .map(|tunable| format!("{} {}", tunable.name, tunable.start))
            .collect()
    }

    #[test]
    fn sizes_and_limits_are_left_alone() {
        let expected = [
            "busy.weight 1",
            "no-hit-lru-scorer.weight 1",
            "inflight-load-producer.outputRatio 2",
            "busy.idleThreshold 3",
            "busy.maxBusyScore 1",
        ];
        assert_eq!(tunables(&[]), expected);
    }

    #[test]
    fn only_narrows_and_a_full_name_reaches_any_number() {
        assert_eq!(tunables(&["no-hit-lru-scorer"]), ["no-hit-lru-scorer.weight 1"]);
        assert_eq!(tunables(&["no-hit-lru-scorer.lruSize"]), ["no-hit-lru-scorer.lruSize 100"]);
        let error = |keys, only| space(keys, only).err().unwrap().to_string();
        assert_eq!(
            error(PLUGINS, &["busy.wieght"]),
            "--only: unknown number `busy.wieght`; did you mean `busy.weight`?"
        );
        assert_eq!(
            error("plugins: [{type: queue-scorer}]", &[]),
            "test has no weights or parameters to tune"
        );
    }

    #[test]
    fn only_changed_values_are_written_and_they_must_load() {
        let space =
            space("plugins: [{type: queue-scorer}, {type: active-request-scorer}]", &[]).unwrap();
        let expected = "\
plugins:
  - type: queue-scorer
  - type: active-request-scorer
    parameters:
      idleThreshold: 4
schedulingProfiles:
  - name: default
    plugins:
      - pluginRef: queue-scorer
        weight: 0.25
      - pluginRef: active-request-scorer
";
        let text = String::from_utf8(space.profile(&[0.25, 1.0, 4.0, 1.0]).unwrap().text).unwrap();
        assert!(text.ends_with(expected), "{text}");
        assert!(
            space.profile(&[1.0, 1.0, 0.0, 7.0]).unwrap_err().to_string().contains("maxBusyScore")
        );
    }

    #[test]
    fn whole_numbers_stay_whole() {
        let (space, mut rng) =
            (space(PLUGINS, &["busy.idleThreshold"]).unwrap(), Rng::with_seed(1));
        let values: Vec<f64> = (0..200).flat_map(|_| space.step(&[3.0], 4.0, &mut rng)).collect();
        assert!(values.iter().all(|value| value.fract() == 0.0 && (0.0..=12.0).contains(value)));
        assert!(values.contains(&0.0) && values.contains(&9.0));
    }
}
