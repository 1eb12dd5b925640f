//! How much of an endpoint's KV cache is free.

/// The share of what was sent between two scrapes that the second does not show yet.
const UNSEEN_SHARE: f64 = 0.3;

#[derive(Debug, Default)]
pub(crate) struct KvCache {
    /// Its size in estimated tokens, or 0 if that is unknown.
    pub(crate) capacity: f64,
    sent_since_scrape: f64,
    unseen_by_scrape: f64,
}

impl KvCache {
    pub(crate) fn add(&mut self, tokens: f64) {
        self.sent_since_scrape += tokens;
    }

    pub(crate) fn on_scraped(&mut self) {
        self.unseen_by_scrape = UNSEEN_SHARE * std::mem::take(&mut self.sent_since_scrape);
    }

    /// The free tokens at the reported `usage`, with requests of so many `context_tokens` in flight. They are
    /// infinite if the usage or the size is unknown.
    pub(crate) fn free(&self, usage: Option<f64>, context_tokens: f64) -> f64 {
        let Some(usage) = usage.filter(|_| self.capacity > 0.0) else { return f64::INFINITY };
        (1.0 - usage) * self.capacity
            - context_tokens.min(self.sent_since_scrape + self.unseen_by_scrape)
    }
}
