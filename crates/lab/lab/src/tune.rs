//! `warmlane tune`: better numbers for a profile, on one workload.

mod check;
mod climb;
mod objective;
mod space;
mod tunable;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;
use warmlane_inspect::Profile;
use warmlane_replay::Report;
use warmlane_workload::Workload;

use self::check::{Check, SEEDS};
use self::objective::Objective;
use self::space::Space;
use crate::inputs::SizedInputs;
use crate::output::{self, Destination};
use crate::runs::{Progress, Scenario};
use crate::statistic::Statistic;
use crate::table::{Table, counted};
use crate::unanswered::ensure_any_answered;

/// Two cores replay about this many requests in a minute. The default budget counts these and not
/// seconds, so that the result is the same on every machine.
const REQUESTS_IN_A_MINUTE: usize = 250_000;

/// Searches a profile's weights and parameters on simulated pods, and writes the better profile.
#[derive(Debug, Args)]
pub struct Tune {
    #[command(flatten)]
    inputs: SizedInputs,
    /// The profile to start from: a file, or the name of a shipped one
    #[arg(long, value_name = "FILE", default_value = "default")]
    profile: PathBuf,
    /// Where to write the profile, without its comments. It may not be an input
    /// [default: standard output, with the results on standard error]
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// How many candidates to replay [default: as many as make 250,000 requests, from 16 to 400]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    trials: Option<u16>,
    /// The figure of TTFT to lower
    #[arg(long, value_name = "STATISTIC", default_value = "mean")]
    objective: Statistic,
    /// Searches only PLUGIN.PARAMETER, PLUGIN.weight, or all of PLUGIN. It may be repeated. A full name
    /// also selects a number that is not searched by default
    #[arg(long, value_name = "PATH")]
    only: Vec<String>,
}

/// The text to print, and the profile that it recommends.
struct Tuned {
    account: String,
    yaml: Vec<u8>,
}

impl Tune {
    /// Searches, checks the winner, and writes the profile.
    pub fn run(self) -> Result<()> {
        let inputs = self.inputs.paths().chain([self.profile.as_path()]);
        let out = self.out.as_deref().map(|path| Destination::new(path, inputs)).transpose()?;
        let Tuned { account, yaml } = self.tune()?;
        if let Some(file) = out {
            file.write(&yaml)?;
            return output::print(account);
        }
        output::remark(&account);
        output::print(yaml)
    }

    fn tune(&self) -> Result<Tuned> {
        let original = Profile::find(&self.profile)?;
        let space = Space::new(&original, &original.check()?, &self.only)?;
        let (fleet, workload) = (self.inputs.fleet()?, self.inputs.workload()?);
        let whole = Scenario { workload: &workload, fleet: &fleet, seed: self.inputs.seed };
        let conversations = workload.conversations().len();
        ensure!(
            conversations >= 2,
            "tuning needs at least two conversations: one to search on, and one to check on"
        );
        let (searched, held_out) = workload.clone().split(conversations.div_ceil(2));

        let usual_trials = (REQUESTS_IN_A_MINUTE / searched.requests()).clamp(16, 400);
        let trials = self.trials.map_or(usual_trials, usize::from);
        let progress = Progress::new(
            (trials + 1) * searched.requests()
                + 2 * SEEDS * (held_out.requests() + workload.requests()),
        );
        let replay = |workload: &Workload, profile: &Profile, seed| {
            progress.replay(Scenario { workload, seed, ..whole }, profile, self.inputs.speed)
        };

        let first = replay(&searched, &original, whole.seed)?;
        ensure_any_answered(&original.name, &first, &fleet)?;
        let objective = Objective::new(self.objective, &first);
        let found = climb::search(&space, &objective, trials, self.inputs.seed, |profile| {
            replay(&searched, profile, whole.seed)
        })?;
        let mut account = format!(
            "{} The speed is {}.\nTried {} for the lowest {} on the first half ({}), and held out the rest ({}).\n\n",
            self.inputs.describe(whole),
            self.inputs.speed,
            counted(found.trials, "candidate"),
            self.objective,
            counted(searched.requests(), "request"),
            held_out.requests(),
        );
        let Some((values, best)) = found.winner else {
            account += &space.table(&space.start()).to_text();
            account +=
                "\nNo candidate beat the original clearly, so the profile is written unchanged.\n";
            return Ok(Tuned { account, yaml: original.text });
        };

        let winner = space.profile(&values)?;
        let check = |workload| {
            Check::run(self.objective, [&original, &winner], whole.seed, |profile, seed| {
                replay(workload, profile, seed)
            })
        };
        let checks = [check(&held_out)?, check(&workload)?];
        let fault = (checks.iter().zip(["the held-out part", "the whole workload"]))
            .find_map(|(check, part)| Some((part, check.fault()?)));
        let conclusion = match &fault {
            Some((part, fault)) => format!(
                "The winner is not better on {part}: {fault}. The original values are written.\n"
            ),
            None => "The winner is better on both with every seed, so it is written.\n".to_owned(),
        };
        account += &[
            space.table(&values).to_text(),
            results([&first, &best], &checks),
            self.spreads(&checks),
            conclusion,
        ]
        .join("\n");
        Ok(Tuned { account, yaml: if fault.is_none() { winner.text } else { original.text } })
    }

    fn spreads(&self, checks: &[Check; 2]) -> String {
        let corner = format!("the winner's change, over {SEEDS} seeds");
        let mut rows = vec![vec![corner, self.objective.to_string(), "end-to-end mean".to_owned()]];
        for (check, part) in checks.iter().zip(["held out", "whole"]) {
            rows.push([part.to_owned()].into_iter().chain(check.spreads()).collect());
        }
        Table { rows }.to_text()
    }
}

fn results(searched: [&Report; 2], [held_out, whole]: &[Check; 2]) -> String {
    let rows = [
        ["searched, original", "searched, winner"].into_iter().zip(searched),
        ["held out, original", "held out, winner"].into_iter().zip(held_out.first()),
        ["whole, original", "whole, winner"].into_iter().zip(whole.first()),
    ];
    Table::of_reports("", &rows.into_iter().flatten().collect::<Vec<_>>()).to_text()
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::testing::{flags, profile};

    /// It follows the one hot prefix to a single pod, however busy that is.
    const BAD: &str = "plugins: [{type: prefix-cache-scorer}, {type: active-request-scorer}], \
        schedulingProfiles: [{name: default, plugins: [{pluginRef: prefix-cache-scorer, weight: 2}, {pluginRef: active-request-scorer}]}]";

    const HOT: &str = "--workload hot-prefix --conversations 32";

    fn tune(more: &str) -> Tuned {
        tune_from(BAD, more)
    }

    fn tune_from(keys: &str, more: &str) -> Tuned {
        let [file, fleet] = [(); 2].map(|()| tempfile::NamedTempFile::new().unwrap());
        fs::write(&file, profile(keys).text).unwrap();
        fs::write(&fleet, "{pods: 4, engine: {maxSequences: 4}}").unwrap();
        let (file, fleet) = (file.path().display(), fleet.path().display());
        let line = format!("--speed 8 --profile {file} --fleet {fleet} {more}");
        flags::<Tune>(&line).tune().unwrap()
    }

    #[test]
    fn a_bad_profile_is_improved_the_same_way_each_time() {
        let [tuned, again] = [(); 2].map(|()| tune(&format!("{HOT} --trials 12")));
        assert_eq!(tuned.yaml, again.yaml);

        // The least gain that any seed shows.
        let spread = tuned.account.lines().find(|line| line.starts_with("held out  ")).unwrap();
        let change = spread.split_whitespace().nth(4).unwrap().trim_end_matches('%');
        assert!(change.parse::<f64>().unwrap() < -50.0, "{}", tuned.account);
        // One change is enough, and no other is kept.
        let numbers = tuned.account.lines().filter(|line| line.contains("-scorer."));
        assert_eq!(numbers.filter(|line| !line.ends_with("same")).count(), 1, "{}", tuned.account);
        let profile = Profile { name: "tuned".to_owned(), text: tuned.yaml };
        let pipeline = profile.load().unwrap().pipeline;
        let [(_, prefix), (_, load)] = pipeline.profiles[0].scorers[..] else { panic!() };
        assert!(prefix < 2.0 * load, "{}", tuned.account);
    }

    #[test]
    fn without_a_gain_the_original_is_written() {
        let tuned =
            tune(&format!("{HOT} --trials 3 --only prefix-cache-scorer.matchLengthScaleTokens"));
        assert!(tuned.account.contains("No candidate beat the original"), "{}", tuned.account);
        assert_eq!(tuned.yaml, profile(BAD).text);
    }

    #[test]
    fn a_winner_that_fails_only_on_the_whole_is_not_written() {
        // Sharing a pod saves each half some cold starts. The whole warms every pod in any case.
        let ids: Vec<_> = (0..16).collect();
        let line = |number: u32| {
            let start = number * 2400;
            format!(
                r#"{{"timestamp": {start}, "input_length": 8192, "output_length": 300, "hash_ids": {ids:?}}}"#
            )
        };
        let trace = tempfile::NamedTempFile::new().unwrap();
        fs::write(&trace, (0..8).map(line).collect::<Vec<_>>().join("\n")).unwrap();
        let by_load = BAD.replace("weight: 2", "weight: 0.5");
        let tuned = tune_from(&by_load, &format!("--trace {} --trials 8", trace.path().display()));
        assert!(tuned.account.contains("not better on the whole workload"), "{}", tuned.account);
        assert_eq!(tuned.yaml, profile(&by_load).text);
    }

    #[test]
    fn a_winner_that_fails_on_the_held_out_part_is_not_written() {
        // A burst, and then a trickle that one pod serves best.
        let line = |number: u32| {
            let start = number * if number < 12 { 500 } else { 100_000 };
            format!(
                r#"{{"timestamp": {start}, "input_length": 1024, "output_length": 200, "hash_ids": [1, 2]}}"#
            )
        };
        let trace = tempfile::NamedTempFile::new().unwrap();
        fs::write(&trace, (0..24).map(line).collect::<Vec<_>>().join("\n")).unwrap();
        let tuned = tune(&format!("--trace {} --trials 12", trace.path().display()));
        assert!(
            tuned.account.contains("The winner is not better on the held-out part"),
            "{}",
            tuned.account
        );
        assert_eq!(tuned.yaml, profile(BAD).text);
    }
}
