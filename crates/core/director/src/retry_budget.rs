//! Limits the retries of requests that fail anyway, so that an overload or a poisonous request is not multiplied.
//!
//! Those of a request that is served are free. So one sick pod cannot spend the budget, however many requests meet it.

use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

use warmlane_types::Failure;

/// So many requests earn one wasted retry.
const PRICE: i32 = 20;

const START: i32 = 5 * PRICE;
const MAX_SAVINGS: i32 = 10 * PRICE;

/// Retries that were under way together can all fail. This bounds the time that it takes to pay for them.
const MAX_DEBT: i32 = 20 * PRICE;

/// One balance for models and paths that a pod lacks, one for other errors, and one for resets and stalls.
/// Otherwise one client's bad requests could leave no retries for when a pod dies.
#[derive(Debug)]
pub(crate) struct RetryBudget([AtomicI32; 3]);

impl Default for RetryBudget {
    fn default() -> Self {
        Self([START; 3].map(AtomicI32::new))
    }
}

impl RetryBudget {
    /// Counts a request's first attempt.
    pub(crate) fn earn(&self) {
        for balance in &self.0 {
            _ = balance.try_update(Relaxed, Relaxed, |it| (it < MAX_SAVINGS).then_some(it + 1));
        }
    }

    pub(crate) fn allows(&self, failure: Failure) -> bool {
        self.balance(failure).load(Relaxed) >= PRICE
    }

    /// Pays for so many `retries` that followed `failure` and did not help.
    pub(crate) fn charge(&self, failure: Failure, retries: usize) {
        let cost = i32::try_from(retries).unwrap_or(i32::MAX).saturating_mul(PRICE);
        self.balance(failure).update(Relaxed, Relaxed, |it| it.saturating_sub(cost).max(-MAX_DEBT));
    }

    fn balance(&self, failure: Failure) -> &AtomicI32 {
        match failure {
            _ if failure.is_unsupported() => &self.0[0],
            Failure::Broken | Failure::Stalled => &self.0[2],
            _ => &self.0[1],
        }
    }
}
