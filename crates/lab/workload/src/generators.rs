//! Seeded workloads, each of a kind on which some routing rule does badly.
//!
//! Conversations start at random, one a second on average; a replay's speed sets the real rate. The
//! sizes suit a fleet of about eight pods with 470,000 tokens of cache each.

use std::f64::consts::TAU;
use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use crate::{Conversation, Segment, Turn, Workload};

/// A kind of traffic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Generator {
    /// Chats of 2 to 8 turns, with short questions and answers of about 700 tokens.
    Chat,
    /// Agents of 4 to 16 steps with one of four long tool lists. Results are long, answers are short,
    /// and half of the agents do not stream.
    Agents,
    /// Questions of about 1,200 tokens after one of 450 prefixes of 6,000, which together are about
    /// three quarters of the fleet's cache.
    SharedPrefixes,
    /// Short questions, all after one prefix of 8,000 tokens.
    HotPrefix,
    /// Prompts of widely varying length that share nothing.
    NoReuse,
}

impl Generator {
    /// Every kind.
    pub const ALL: [Self; 5] =
        [Self::Chat, Self::Agents, Self::SharedPrefixes, Self::HotPrefix, Self::NoReuse];

    /// Its name on the command line.
    pub fn name(self) -> &'static str {
        match self {
            Self::Chat => "chat",
            Self::Agents => "agents",
            Self::SharedPrefixes => "shared-prefixes",
            Self::HotPrefix => "hot-prefix",
            Self::NoReuse => "no-reuse",
        }
    }

    /// How many conversations make a few thousand requests.
    pub fn usual_conversations(self) -> usize {
        match self {
            Self::Chat => 600,
            Self::Agents => 300,
            Self::SharedPrefixes => 3000,
            Self::HotPrefix | Self::NoReuse => 2000,
        }
    }

    /// This many `conversations`, the same for the same `seed`.
    pub fn generate(self, conversations: usize, seed: u64) -> Workload {
        let mut dice = Dice(fastrand::Rng::with_seed(seed));
        let mut start = Duration::ZERO;
        let next = |_| {
            start += dice.pause(1.0);
            Conversation { start, turns: self.turns(&mut dice) }
        };
        Workload::new((0..conversations).map(next).collect())
    }

    fn turns(self, dice: &mut Dice) -> Vec<Turn> {
        let script = match self {
            Self::Chat => Script {
                prefix: Some(dice.shared(5, 200)),
                turns: dice.0.usize(2..=8),
                question: (60.0, 0.8),
                answer: (600.0, 0.5),
                think_seconds: 30.0,
                is_streaming: true,
            },
            Self::Agents => Script {
                prefix: Some(dice.shared(4, 6000)),
                turns: dice.0.usize(4..=16),
                question: (1500.0, 1.0),
                answer: (120.0, 0.7),
                think_seconds: 1.0,
                is_streaming: dice.0.bool(),
            },
            Self::SharedPrefixes => Script::lone(Some(dice.shared(450, 6000)), (1150.0, 0.3)),
            Self::HotPrefix => Script::lone(Some(dice.shared(1, 8000)), (300.0, 0.7)),
            Self::NoReuse => Script::lone(None, (2500.0, 1.0)),
        };
        script.play(dice)
    }
}

impl fmt::Display for Generator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for Generator {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let known = Self::ALL.into_iter().find(|generator| generator.name() == name);
        known.ok_or_else(|| format!("expected one of {}", Self::ALL.map(Self::name).join(", ")))
    }
}

/// The median of a length in tokens, and the standard deviation of its logarithm.
type Length = (f64, f64);

struct Script {
    prefix: Option<Segment>,
    turns: usize,
    question: Length,
    answer: Length,
    think_seconds: f64,
    is_streaming: bool,
}

impl Script {
    fn lone(prefix: Option<Segment>, question: Length) -> Self {
        Self {
            prefix,
            turns: 1,
            question,
            answer: (200.0, 0.6),
            think_seconds: 0.0,
            is_streaming: true,
        }
    }

    fn play(&self, dice: &mut Dice) -> Vec<Turn> {
        let mut history: Vec<Segment> = self.prefix.into_iter().collect();
        let asks_for_usage = dice.0.bool();
        let turn = |number| {
            history.push(dice.unique(self.question));
            let (prompt, answer) = (history.clone(), dice.unique(self.answer));
            history.push(answer);
            let think_time =
                if number == 0 { Duration::ZERO } else { dice.pause(self.think_seconds) };
            Turn { think_time, prompt, answer, is_streaming: self.is_streaming, asks_for_usage }
        };
        (0..self.turns).map(turn).collect()
    }
}

struct Dice(fastrand::Rng);

impl Dice {
    /// One of `choices` segments that all conversations draw from.
    fn shared(&mut self, choices: u64, tokens: u32) -> Segment {
        Segment { id: self.0.u64(..choices), tokens }
    }

    /// A new segment of log-normal length, cut off at three standard deviations.
    fn unique(&mut self, (median, spread): Length) -> Segment {
        let normal = (2.0 * self.exponential()).sqrt() * (TAU * self.0.f64()).cos();
        #[expect(
            clippy::cast_possible_truncation,
            clippy::cast_sign_loss,
            reason = "it is positive and bounded"
        )]
        let tokens = (median * (spread * normal.clamp(-3.0, 3.0)).exp()).ceil() as u32;
        Segment { id: self.0.u64(1 << 32..), tokens }
    }

    fn pause(&mut self, mean_seconds: f64) -> Duration {
        Duration::from_secs_f64(mean_seconds * self.exponential())
    }

    fn exponential(&mut self) -> f64 {
        (1.0 - self.0.f64()).ln().abs()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_seed_decides_everything() {
        for generator in Generator::ALL {
            assert_eq!(generator.generate(20, 1), generator.generate(20, 1));
            assert_ne!(generator.generate(20, 1), generator.generate(20, 2));
            assert_eq!(generator.name().parse(), Ok(generator));
        }
    }

    #[test]
    fn a_turn_contains_the_answer_before_it() {
        for generator in [Generator::Chat, Generator::Agents] {
            let workload = generator.generate(5, 1);
            assert!(workload.requests() >= 10);
            for pair in workload
                .conversations()
                .iter()
                .flat_map(|conversation| conversation.turns.windows(2))
            {
                assert!(
                    pair[1].prompt.starts_with(&[&pair[0].prompt[..], &[pair[0].answer]].concat())
                );
            }
        }
    }
}
