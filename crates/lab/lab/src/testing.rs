//! What the tests share.

use clap::{Args, Command};
use warmlane_inspect::Profile;
use warmlane_replay::{Fleet, Replay, Report};
use warmlane_workload::Generator;
use {
    warmlane_load as _, warmlane_pickers as _, warmlane_prefix as _, warmlane_profiles as _,
    warmlane_scraping as _,
};

/// The flags of a command, from a line of them.
pub(crate) fn flags<T: Args>(line: &str) -> T {
    let command = T::augment_args(Command::new("test").no_binary_name(true));
    T::from_arg_matches(&command.try_get_matches_from(line.split_whitespace()).unwrap()).unwrap()
}

/// A profile with these keys after its `kind`, in flow style.
pub(crate) fn profile(keys: &str) -> Profile {
    let text = format!("{{apiVersion: llm-d.ai/v1alpha1, kind: EndpointPickerConfig, {keys}}}");
    Profile { name: "test".to_owned(), text: text.into() }
}

/// Twenty answered requests.
pub(crate) fn small_report() -> Report {
    let (workload, fleet) = (&Generator::HotPrefix.generate(20, 1), &Fleet::default());
    let profile = &profile("plugins: [{type: queue-scorer}]").text;
    Replay { workload, fleet, profile_name: "test", profile, speed: 50.0, seed: 1 }
        .run(|| ())
        .unwrap()
}
