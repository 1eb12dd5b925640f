//! The sum of what was charged in the last minute.
//!
//! A token bucket would let twice its limit through in its first minute.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

/// Charges within this time share an entry, so a window has at most 241.
const SLOT: Duration = Duration::from_millis(250);

/// An entry lasts until its latest charge is a minute old.
const LIFETIME: Duration = Duration::from_mins(1).saturating_add(SLOT);

#[derive(Debug, Default)]
pub(crate) struct Window {
    /// When each began and its sum, oldest first.
    entries: VecDeque<(Instant, u64)>,
    sum: u64,
}

/// An amount in a [`Window`].
#[derive(Clone, Copy, Debug)]
pub(crate) struct Charge {
    slot: Instant,
    amount: u64,
}

impl Window {
    /// How long until the sum is at most `room`, if it is not now.
    pub(crate) fn wait_until(&mut self, room: u64, now: Instant) -> Option<Duration> {
        while let Some((_, amount)) = self.entries.pop_front_if(|it| now >= it.0 + LIFETIME) {
            self.sum -= amount;
        }
        let mut excess = self.sum.checked_sub(room).filter(|&excess| excess > 0)?;
        let last_to_go = self.entries.iter().find(|(_, amount)| {
            excess = excess.saturating_sub(*amount);
            excess == 0
        });
        last_to_go.map(|&(slot, _)| slot + LIFETIME - now)
    }

    pub(crate) fn charge(&mut self, amount: u64, now: Instant) -> Charge {
        let amount = amount.min(u32::MAX.into());
        self.sum += amount;
        if let Some((slot, sum)) = self.entries.back_mut().filter(|it| now < it.0 + SLOT) {
            *sum += amount;
            return Charge { slot: *slot, amount };
        }
        self.entries.push_back((now, amount));
        Charge { slot: now, amount }
    }

    /// Makes an earlier `charge` one of `amount`. If it has left the window, any more is charged now.
    pub(crate) fn correct(&mut self, charge: Charge, amount: u64, now: Instant) {
        let amount = amount.min(u32::MAX.into());
        match self.entries.binary_search_by_key(&charge.slot, |it| it.0) {
            Ok(at) if now < charge.slot + LIFETIME => {
                self.entries[at].1 = self.entries[at].1 - charge.amount + amount;
                self.sum = self.sum - charge.amount + amount;
            }
            _ => _ = self.charge(amount.saturating_sub(charge.amount), now),
        }
    }
}
