//! The sum of what was charged in the last minute.
//!
//! A token bucket would let twice its limit through in its first minute.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

/// Charges within this time share an entry, so a window has at most 241.
const SLOT: Duration = Duration::from_millis(250);

/// An entry lasts until its latest charge is a minute old.
const LIFETIME: Duration = Duration::from_mins(1).saturating_add(SLOT);

/// Far above any real request, so that no sum can overflow.
const MAX_AMOUNT: u64 = 1 << 32;

#[derive(Debug, Default)]
pub(crate) struct Window {
    /// When each began and its sum, oldest first.
    entries: VecDeque<(Instant, u64)>,
    sum: u64,
    /// What corrections would have taken the sum past its limit by. It is charged again as room appears.
    debt: u64,
}

/// An amount in a [`Window`].
#[derive(Clone, Copy, Debug)]
pub(crate) struct Charge {
    slot: Instant,
    amount: u64,
}

impl Window {
    /// How long until the sum is at most `room`, at the least, if it is not now.
    pub(crate) fn wait_until(&mut self, room: u64, now: Instant) -> Option<Duration> {
        self.expire(now);
        let mut excess = self.sum.checked_sub(room).filter(|&excess| excess > 0)? + self.debt;
        let last_to_go = self.entries.iter().find(|(_, amount)| {
            excess = excess.saturating_sub(*amount);
            excess == 0
        });
        last_to_go.or(self.entries.back()).map(|&(slot, _)| slot + LIFETIME - now)
    }

    fn expire(&mut self, now: Instant) {
        while let Some((slot, amount)) = self.entries.pop_front_if(|it| now >= it.0 + LIFETIME) {
            let repaid = amount.min(self.debt);
            (self.sum, self.debt) = (self.sum - amount + repaid, self.debt - repaid);
            self.entries.extend((repaid > 0).then_some((slot + LIFETIME, repaid)));
        }
    }

    pub(crate) fn charge(&mut self, amount: u64, now: Instant) -> Charge {
        let amount = amount.min(MAX_AMOUNT);
        self.sum += amount;
        if let Some((slot, sum)) = self.entries.back_mut().filter(|it| now < it.0 + SLOT) {
            *sum += amount;
            return Charge { slot: *slot, amount };
        }
        self.entries.push_back((now, amount));
        Charge { slot: now, amount }
    }

    /// Makes an earlier `charge` one of `amount`. If it has left the window, any more is charged now.
    pub(crate) fn correct(&mut self, charge: Charge, amount: u64, limit: u64, now: Instant) {
        self.expire(now);
        let (more, less) =
            (amount.saturating_sub(charge.amount), charge.amount.saturating_sub(amount));
        let fitting = more.min(limit.saturating_sub(self.sum)).min(MAX_AMOUNT);
        self.debt += (more - fitting).min(MAX_AMOUNT);
        match self.entries.binary_search_by_key(&charge.slot, |it| it.0) {
            Ok(at) => {
                let repaid = less.min(self.debt);
                let less = less - repaid;
                self.debt -= repaid;
                self.entries[at].1 = self.entries[at].1 + fitting - less;
                self.sum = self.sum + fitting - less;
            }
            Err(_) => _ = self.charge(fitting, now),
        }
    }
}
