//! The conversations that are between turns. Their blocks count as free in an engine, and yet are needed soon.

use std::collections::VecDeque;

/// The most that one endpoint remembers.
const MAX_PAUSED: usize = 256;

/// A match may differ from a turn's length by this many tokens, for the rounding to blocks.
const SLACK_TOKENS: f64 = 128.0;

/// A turn counts as evicted once less than this share of it is left.
const INTACT_SHARE: f64 = 0.8;

/// A conversation is expected back for this many typical pauses, and for no longer than [`LONGEST_PAUSE`].
const EXPECTED_PAUSES: f64 = 5.0;
pub(crate) const LONGEST_PAUSE: f64 = 10.0;

/// A scrape may still show a turn as running that ended this many seconds before.
const SCRAPE_LAG: f64 = 0.05;

/// The turns that have ended on one endpoint and have had no sequel, oldest first. That is also the order in
/// which its engine evicts them.
#[derive(Debug, Default)]
pub(crate) struct Sessions {
    paused: VecDeque<Turn>,
    /// The turns that ended before this are no longer expected back.
    recent_from: f64,
    recent_tokens: f64,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Turn {
    prompt_tokens: f64,
    /// With its answer.
    tokens: f64,
    /// The part of that which other conversations have too, such as a system prompt.
    pub(crate) shared_tokens: f64,
    pub(crate) ended: f64,
    /// Whether running requests have taken its blocks. The index cannot tell, since it does not know
    /// that those requests' own blocks cannot be evicted.
    pub(crate) is_evicted: bool,
}

impl Turn {
    pub(crate) fn new(
        prompt_tokens: f64,
        shared_tokens: f64,
        answer_tokens: f64,
        ended: f64,
    ) -> Self {
        Self {
            prompt_tokens,
            tokens: prompt_tokens + answer_tokens,
            shared_tokens,
            ended,
            is_evicted: false,
        }
    }

    fn own_tokens(&self) -> f64 {
        if self.is_evicted { 0.0 } else { (self.tokens - self.shared_tokens).max(0.0) }
    }
}

impl Sessions {
    /// The tokens of the conversations that may be back at any moment.
    pub(crate) fn recent_tokens(&self) -> f64 {
        self.recent_tokens.max(0.0)
    }

    pub(crate) fn pause(&mut self, turn: Turn) {
        if self.paused.len() == MAX_PAUSED {
            self.remove(0);
        }
        self.paused.push_back(turn);
        self.recent_tokens += turn.own_tokens();
    }

    /// The turn before a prompt of `tokens`, of which so many are `cached` here.
    pub(crate) fn before(&self, cached: f64, tokens: f64) -> Option<&Turn> {
        self.paused.get(self.position(cached, tokens)?)
    }

    /// Takes that turn out.
    pub(crate) fn resume(&mut self, cached: f64, tokens: f64) -> Option<Turn> {
        self.remove(self.position(cached, tokens)?)
    }

    /// Stops expecting the turns that are too old for the typical `pause`, and notes which do not fit in the
    /// `free` tokens that a scrape has just shown.
    pub(crate) fn update(&mut self, pause: f64, mut free: f64, now: f64) {
        let recent_from = now - LONGEST_PAUSE.min(EXPECTED_PAUSES * pause);
        (self.recent_from, self.recent_tokens) = (recent_from, 0.0);
        for turn in self.paused.iter_mut().rev() {
            if turn.ended < now - SCRAPE_LAG {
                turn.is_evicted |= free < INTACT_SHARE * turn.own_tokens();
                free -= turn.own_tokens();
            }
            self.recent_tokens += if turn.ended >= recent_from { turn.own_tokens() } else { 0.0 };
        }
    }

    /// Requests carry no conversation id, so a turn is known by its length: the sequel's match ends in its answer.
    fn position(&self, cached: f64, tokens: f64) -> Option<usize> {
        let is_before = |turn: &Turn| {
            (turn.prompt_tokens - SLACK_TOKENS..turn.tokens + SLACK_TOKENS).contains(&cached)
                && tokens > turn.prompt_tokens
        };
        (cached > 0.0).then(|| self.paused.iter().rposition(is_before))?
    }

    fn remove(&mut self, position: usize) -> Option<Turn> {
        let turn = self.paused.remove(position)?;
        self.recent_tokens -= if turn.ended >= self.recent_from { turn.own_tokens() } else { 0.0 };
        Some(turn)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn two_turns() -> Sessions {
        let mut sessions = Sessions::default();
        sessions.pause(Turn::new(1000.0, 0.0, 100.0, 1.0));
        sessions.pause(Turn::new(5000.0, 2000.0, 200.0, 2.0));
        sessions
    }

    #[test]
    fn a_turn_counts_until_its_sequel_comes_or_it_is_too_old() {
        let mut sessions = two_turns();
        assert!(
            sessions.before(3000.0, 6000.0).is_none() && sessions.before(0.0, 6000.0).is_none()
        );
        assert_eq!(sessions.recent_tokens().to_string(), "4300");
        assert!(sessions.resume(5184.0, 6000.0).is_some());
        assert_eq!(sessions.recent_tokens().to_string(), "1100");
        sessions.update(0.3, f64::INFINITY, 3.0);
        assert!(sessions.resume(1088.0, 2000.0).is_some() && sessions.recent_tokens() == 0.0);
    }

    #[test]
    fn the_oldest_turn_is_evicted_first_and_stays_so() {
        let mut sessions = two_turns();
        for free in [3300.0, 9000.0] {
            sessions.update(1.0, free, 3.0);
            let is_evicted = |cached| sessions.before(cached, 6000.0).unwrap().is_evicted;
            assert!(is_evicted(1088.0) && !is_evicted(5184.0));
        }
    }
}
