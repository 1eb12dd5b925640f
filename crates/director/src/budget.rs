use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use bytes::Bytes;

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
    pub(crate) fn new(limit: usize) -> Self {
        Self(Arc::new(Account { used: AtomicUsize::new(0), limit }))
    }

    /// A lease of nothing yet.
    pub fn lease(&self) -> Lease {
        Lease { budget: self.clone(), amount: 0 }
    }

    pub(crate) fn used(&self) -> usize {
        self.0.used.load(Relaxed)
    }
}

impl Lease {
    /// Makes it a lease of `amount`, or returns `false` if so much is not free. It can always shrink.
    #[must_use]
    #[inline]
    pub fn resize(&mut self, amount: usize) -> bool {
        let Account { used, limit } = &*self.budget.0;
        if amount < self.amount {
            used.fetch_sub(self.amount - amount, Relaxed);
        } else if amount > self.amount {
            let grow =
                |used: usize| used.checked_add(amount - self.amount).filter(|sum| sum <= limit);
            if used.try_update(Relaxed, Relaxed, grow).is_err() {
                return false;
            }
        }
        self.amount = amount;
        true
    }

    /// Has the lease last for as long as any part of `bytes` does.
    pub(crate) fn attach(mut self, bytes: Bytes) -> Bytes {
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
}
