//! What one endpoint is known to serve.

use std::sync::Arc;

use warmlane_plugin::EndpointMetrics;

use crate::card::Card;

/// The most names that are gathered from one endpoint's metrics.
const MAX_REPORTED: usize = 256;

/// What came of asking an endpoint for its models.
#[derive(Debug)]
pub(crate) enum Answer {
    List(Vec<Card>),
    Declined(Reason),
    /// It answered something else.
    Unclear,
    /// It is too busy or is still loading.
    Later,
    /// Nothing listens there.
    Down,
}

/// Why an endpoint gives no list.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reason {
    HasNone,
    NeedsKey,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Serving {
    /// Its latest list. It is kept while the endpoint is away, so that its model stays known.
    list: Option<Arc<[Card]>>,
    /// The base model in its metrics, and then each adapter that those have shown.
    reported: Vec<Card>,
    pub(crate) is_asked: bool,
    /// Whether it has answered anything: the question, or a scrape.
    has_answered: bool,
    pub(crate) is_down: bool,
    declined: Option<Reason>,
}

impl Serving {
    /// Of an endpoint that is never asked, and may serve anything.
    pub(crate) fn anything() -> Self {
        Self { is_asked: true, has_answered: true, ..Self::default() }
    }

    /// The names that it is known to serve.
    pub(crate) fn cards(&self) -> &[Card] {
        self.list.as_deref().unwrap_or(&self.reported)
    }

    /// The names of its base model, the main one first.
    pub(crate) fn base_names(&self) -> impl Iterator<Item = &str> {
        self.cards().iter().filter(|it| !it.is_adapter).map(|it| it.name.as_str())
    }

    /// Whether those are all that it serves.
    pub(crate) fn has_list(&self) -> bool {
        self.list.is_some()
    }

    /// Whether it has yet to say anything, and so gets no request that another could take.
    pub(crate) fn is_pending(&self) -> bool {
        !self.has_answered
    }

    /// Why it will not say what it serves, if nor do its metrics.
    pub(crate) fn silence(&self) -> Option<Reason> {
        self.declined.filter(|_| self.cards().is_empty())
    }

    pub(crate) fn on_answer(&mut self, answer: Answer) {
        (self.is_asked, self.is_down) = (true, matches!(answer, Answer::Down));
        match answer {
            Answer::List(cards) if self.list.as_deref() == Some(&cards) => {}
            Answer::List(cards) => (self.list, self.has_answered) = (Some(cards.into()), true),
            Answer::Declined(reason) => {
                (self.list, self.has_answered, self.declined) = (None, true, Some(reason));
            }
            Answer::Unclear => self.has_answered = true,
            Answer::Later | Answer::Down => {}
        }
    }

    /// Returns whether the `metrics` tell anything new.
    pub(crate) fn on_scraped(&mut self, metrics: &EndpointMetrics) -> bool {
        let model = metrics.model.as_deref();
        let before = self.reported.first().map(|it| it.name.as_str());
        let mut is_new = model != before;
        if is_new {
            // The list is of the process before.
            self.list.take_if(|_| before.is_some() && model.is_some());
            self.reported = Vec::from_iter(model.map(|name| Card::bare(name, false)));
        }
        let adapters = metrics.adapters.iter().flat_map(|it| it.running.iter().chain(&it.waiting));
        for name in adapters.filter(|_| model.is_some()) {
            if self.reported.len() < MAX_REPORTED && self.reported.iter().all(|it| it.name != *name)
            {
                self.reported.push(Card::bare(name, true));
                is_new = true;
            }
        }
        // Metrics that name no model count only once the question has gone unanswered.
        if !self.has_answered && (model.is_some() || self.is_asked) {
            (self.has_answered, is_new) = (true, true);
        }
        is_new
    }

    /// Forgets the adapters of the process before.
    pub(crate) fn on_restarted(&mut self) {
        self.reported.truncate(1);
    }
}
