//! The slowest requests of each minute, which outlast the latest ones.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use super::entry::{Entry, Numbered, Wait};

/// How many streams a minute keeps, and as many other requests. Those wait for their whole answer, and would
/// crowd the streams out.
const KEPT: usize = 10;

const KEPT_MINUTES: u64 = 60;
const LISTED_MINUTES: u64 = 15;

#[derive(Debug, Default)]
pub(super) struct Slowest {
    all: Minutes<Lists<KEPT>>,
    /// A small model's slowest are quicker than a large one's usual, so each model keeps one a minute too.
    by_model: Minutes<BTreeMap<Arc<String>, Lists<1>>>,
}

/// A value for each recent minute that has one, oldest first.
#[derive(Debug, Default)]
struct Minutes<T>(VecDeque<(u64, T)>);

/// At most `N` streams, and as many others. Each list is slowest first.
#[derive(Debug, Default)]
struct Lists<const N: usize>([Vec<Slow>; 2]);

/// A wait, and the number and the entry of its request.
pub(super) type Slow = (Duration, u64, Entry);

impl Slowest {
    /// Keeps a request for `model` that ends at the time `now`, if it is slow enough. Returns what is no longer kept.
    pub(super) fn offer(
        &mut self,
        now: Duration,
        (wait, model): (Wait, Option<Arc<String>>),
        request: (u64, Entry),
    ) -> impl Sized + use<> {
        let of_model = model.map(|model| {
            self.by_model.update(now, LISTED_MINUTES, |it| {
                it.entry(model).or_default().offer(wait, request.clone())
            })
        });
        (of_model, self.all.update(now, KEPT_MINUTES, |it| it.offer(wait, request)))
    }

    pub(super) fn all(&self) -> impl Iterator<Item = (u64, &Entry)> {
        self.since(0).flatten().flatten().map(|(_, number, entry)| (*number, entry))
    }

    /// The streams and the others of the minutes before `now` that are listed.
    pub(super) fn recent(&self, now: Duration) -> [Vec<Slow>; 2] {
        let first = (now.as_secs() / 60 + 1).saturating_sub(LISTED_MINUTES);
        [0, 1].map(|kind| self.since(first).flat_map(|lists| &lists[kind]).cloned().collect())
    }

    fn since(&self, minute: u64) -> impl Iterator<Item = &[Vec<Slow>; 2]> {
        let by_model = self.by_model.since(minute).flat_map(BTreeMap::values).map(|lists| &lists.0);
        self.all.since(minute).map(|lists| &lists.0).chain(by_model)
    }
}

impl<T: Default> Minutes<T> {
    /// Changes the value of the minute of `now`. Returns also one that is over `kept` minutes old.
    fn update<R>(
        &mut self,
        now: Duration,
        kept: u64,
        change: impl FnOnce(&mut T) -> R,
    ) -> (Option<R>, Option<(u64, T)>) {
        let minute = now.as_secs() / 60;
        let expired = self.0.pop_front_if(|oldest| oldest.0 + kept < minute);
        if self.0.back().is_none_or(|latest| latest.0 < minute) {
            self.0.push_back((minute, T::default()));
        }
        (self.0.back_mut().map(|latest| change(&mut latest.1)), expired)
    }

    fn since(&self, minute: u64) -> impl Iterator<Item = &T> {
        self.0.iter().filter(move |it| it.0 >= minute).map(|it| &it.1)
    }
}

impl<const N: usize> Lists<N> {
    /// Returns the one that no longer fits.
    fn offer(&mut self, wait: Wait, (number, entry): (u64, Entry)) -> Option<Slow> {
        let list = &mut self.0[usize::from(!wait.is_for_token)];
        list.insert(list.partition_point(|it| it.0 >= wait.time), (wait.time, number, entry));
        (list.len() > N).then(|| list.pop())?
    }
}

/// The slowest few of `list`, or of those in it that went to `model`.
pub(super) fn top(
    mut list: Vec<Slow>,
    model: Option<&str>,
) -> impl Iterator<Item = Numbered> + use<> {
    list.retain(|it| {
        model.is_none_or(|model| it.2.served_model().is_some_and(|own| *own == model))
    });
    list.sort_by_key(|it| (Reverse(it.0), it.1));
    list.dedup_by_key(|it| it.1);
    list.into_iter().take(KEPT).map(|(_, number, entry)| (Some(number), entry))
}
