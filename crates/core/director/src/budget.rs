use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use bytes::Bytes;

/// What a request holds besides its body is charged in steps of this, so that a usual one never is.
const STEP_BYTES: usize = 16 << 10;

/// So that even a small budget that is full lets some large chunks of responses through.
const MIN_OVERDRAFT_BYTES: usize = 64 << 20;

/// An amount that all requests share, such as memory. Clones share it too.
#[derive(Clone, Debug)]
pub struct Budget(Arc<Account>);

#[derive(Debug)]
struct Account {
    used: AtomicUsize,
    limit: usize,
}

/// A part of a [`Budget`], which goes back when this is dropped.
#[derive(Debug)]
pub struct Lease {
    budget: Budget,
    amount: usize,
}

impl Budget {
    /// A budget of `limit`, with nothing used.
    pub fn new(limit: usize) -> Self {
        Self(Arc::new(Account { used: AtomicUsize::new(0), limit }))
    }

    /// A lease of nothing yet.
    pub fn lease(&self) -> Lease {
        Lease { budget: self.clone(), amount: 0 }
    }

    /// A lease of `amount`, if so much is free.
    pub(crate) fn lease_of(&self, amount: usize) -> Option<Lease> {
        let mut lease = self.lease();
        lease.resize(amount).then_some(lease)
    }

    /// The sum of its leases.
    pub fn used(&self) -> usize {
        self.0.used.load(Relaxed)
    }
}

impl Lease {
    /// Makes it a lease of `amount`, or returns `false` if so much is not free. It can always shrink.
    #[must_use]
    #[inline]
    pub fn resize(&mut self, amount: usize) -> bool {
        self.resize_within(amount, self.budget.0.limit)
    }

    /// As [`Lease::resize`], for what cannot be refused without failing a request under way. It may take the
    /// budget a quarter, or 64 MiB, past its limit, and nothing else grows until that is given back.
    #[must_use]
    pub fn overdraw(&mut self, amount: usize) -> bool {
        let limit = self.budget.0.limit;
        self.resize_within(amount, limit.saturating_add(MIN_OVERDRAFT_BYTES.max(limit / 4)))
    }

    /// As [`Lease::resize`], to the whole steps in `bytes`.
    #[must_use]
    #[inline]
    pub fn resize_roughly(&mut self, bytes: usize) -> bool {
        self.resize(bytes - bytes % STEP_BYTES)
    }

    /// Makes it a lease of at least `amount`, or returns `false` if so much is not free.
    #[must_use]
    pub(crate) fn cover(&mut self, amount: usize) -> bool {
        self.resize(amount.max(self.amount))
    }

    #[inline]
    fn resize_within(&mut self, amount: usize, limit: usize) -> bool {
        let used = &self.budget.0.used;
        if amount < self.amount {
            used.fetch_sub(self.amount - amount, Relaxed);
        } else if amount > self.amount {
            let grow =
                |used: usize| used.checked_add(amount - self.amount).filter(|&sum| sum <= limit);
            if used.try_update(Relaxed, Relaxed, grow).is_err() {
                return false;
            }
        }
        self.amount = amount;
        true
    }

    /// Has the lease last for as long as any part of `bytes` does.
    pub fn attach(mut self, bytes: Bytes) -> Bytes {
        struct Leased(Bytes, #[expect(dead_code, reason = "it is there to be dropped")] Lease);

        impl AsRef<[u8]> for Leased {
            fn as_ref(&self) -> &[u8] {
                &self.0
            }
        }

        let _ = self.resize(bytes.len().min(self.amount));
        Bytes::from_owner(Leased(bytes, self))
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let _ = self.resize(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn leases_share_the_limit_and_bytes_keep_theirs() {
        let budget = Budget::new(10);
        let (mut first, mut second) = (budget.lease(), budget.lease());
        assert!(
            first.resize(8) && !second.resize(3) && !second.resize(usize::MAX) && second.resize(2)
        );
        let piece = first.attach("12345".into()).slice(4..);
        assert_eq!(budget.used(), 7);
        drop((piece, second));
        assert_eq!(budget.used(), 0);
    }

    #[test]
    fn an_overdraft_is_bounded_and_keeps_others_out() {
        let budget = Budget::new(100);
        let (mut response, mut request) = (budget.lease(), budget.lease());
        let room = MIN_OVERDRAFT_BYTES + 50;
        assert!(request.resize(50) && !response.overdraw(room + 1) && response.overdraw(room));
        assert!(request.resize(30) && !request.resize(31));
    }
}
