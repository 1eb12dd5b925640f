//! Stands in for the commands that a build without the feature `lab` leaves out.

use std::ffi::OsString;

#[cfg(not(feature = "lab"))]
pub(crate) use {Absent as Compare, Absent as Plan, Absent as Simulate, Absent as Tune};

/// Takes any arguments, so that the error is about the feature and not about a flag.
#[derive(Debug, clap::Args)]
#[command(disable_help_flag = true)]
pub(crate) struct Absent {
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    _arguments: Vec<OsString>,
}

impl Absent {
    #[expect(clippy::unused_self, reason = "the real commands use their arguments")]
    pub(crate) fn run(self) -> anyhow::Result<()> {
        Err(error())
    }
}

pub(crate) fn error() -> anyhow::Error {
    anyhow::anyhow!(
        "this command needs the Cargo feature `lab`, and this Warmlane was built without it"
    )
}

#[cfg(test)]
mod tests {
    use clap::{Args, Command, FromArgMatches};

    use super::*;

    #[test]
    fn any_arguments_give_the_name_of_the_feature() {
        for line in ["simulate", "simulate --help", "simulate --workload chat -x"] {
            let command = Absent::augment_args(Command::new("simulate"));
            let matches = command.try_get_matches_from(line.split(' ')).unwrap();
            let error = Absent::from_arg_matches(&matches).unwrap().run().unwrap_err();
            assert!(error.to_string().contains("the Cargo feature `lab`"), "{line}");
        }
    }
}
