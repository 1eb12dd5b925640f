//! Plugins that name other plugins.

use warmlane_plugin::{
    Candidate, Error, Load, Plugin, SaturationDetector, Setup, config, register,
};

use crate::load;

register!("adder", Adder: SaturationDetector);

#[config]
struct Config {
    to: Option<String>,
}

/// Adds the profile's highest priority to the level of another.
struct Adder(f64);

impl Plugin for Adder {
    type Config = Config;

    fn build(config: Config, setup: &mut Setup<'_>) -> Result<Self, Error> {
        let other = config.to.map(|name| setup.plugin::<dyn SaturationDetector>("to", &name));
        let level = other.transpose()?.map_or(0.0, |it| it.saturation(&[], Load::default()));
        Ok(Self(level + f64::from(setup.priorities().max().unwrap())))
    }
}

impl SaturationDetector for Adder {
    fn saturation(&self, _: &[Candidate<'_>], _: Load) -> f64 {
        self.0
    }
}

#[test]
fn a_plugin_may_name_later_ones_which_are_then_in_use() {
    let loaded = load(&[
        "plugins:",
        "- {name: a, type: adder, parameters: {to: b}}",
        "- {name: b, type: adder, parameters: {to: c}}",
        "- {name: c, type: adder}",
        "flowControl: {saturationDetector: {pluginRef: a}}",
        "objectives: [{name: urgent, priority: 5}]",
    ])
    .unwrap();
    assert_eq!(loaded.warnings, []);
    let names: Vec<_> = loaded.pipeline.plugins.iter().map(|it| &*it.name).take(3).collect();
    assert_eq!(names, ["a", "b", "c"]);
    let detector = loaded.pipeline.flow_control.detector.as_ref().unwrap();
    assert_eq!(detector.plugin.saturation(&[], Load::default()).to_string(), "15");
}
