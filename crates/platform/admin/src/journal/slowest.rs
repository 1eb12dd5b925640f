//! The slowest requests of each minute, which outlast the latest ones.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::time::Duration;

use super::entry::{Entry, Numbered, Wait};

/// How many streams a minute keeps, and as many other requests. Those wait for their whole answer, and would
/// crowd the streams out.
const KEPT: usize = 10;

const KEPT_MINUTES: u64 = 60;
const LISTED_MINUTES: u64 = 15;

#[derive(Debug, Default)]
pub(super) struct Slowest(VecDeque<Minute>);

#[derive(Debug)]
struct Minute {
    number: u64,
    /// The streams, and the others. Each is slowest first.
    lists: [Vec<Slow>; 2],
}

/// A wait, and the number and the entry of its request.
pub(super) type Slow = (Duration, u64, Entry);

impl Slowest {
    /// Keeps a request that ends at the time `now`, if it is slow enough. Returns what is no longer kept.
    pub(super) fn offer(
        &mut self,
        now: Duration,
        wait: Wait,
        (number, entry): (u64, Entry),
    ) -> impl Sized + use<> {
        let minute = now.as_secs() / 60;
        let expired = self.0.pop_front_if(|oldest| oldest.number + KEPT_MINUTES < minute);
        if self.0.back().is_none_or(|latest| latest.number < minute) {
            self.0.push_back(Minute { number: minute, lists: <_>::default() });
        }
        let displaced = self.0.back_mut().and_then(|latest| {
            let list = &mut latest.lists[usize::from(!wait.is_for_token)];
            list.insert(list.partition_point(|it| it.0 >= wait.time), (wait.time, number, entry));
            (list.len() > KEPT).then(|| list.pop())
        });
        (expired, displaced)
    }

    pub(super) fn all(&self) -> impl Iterator<Item = (u64, &Entry)> {
        let all = self.0.iter().flat_map(|minute| minute.lists.iter().flatten());
        all.map(|(_, number, entry)| (*number, entry))
    }

    /// The streams and the others of the minutes before `now` that are listed.
    pub(super) fn recent(&self, now: Duration) -> [Vec<Slow>; 2] {
        let minutes = || self.0.iter().filter(|it| it.number + LISTED_MINUTES > now.as_secs() / 60);
        [0, 1].map(|kind| minutes().flat_map(|it| &it.lists[kind]).cloned().collect())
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
    list.sort_by_key(|it| Reverse(it.0));
    list.into_iter().take(KEPT).map(|(_, number, entry)| (Some(number), entry))
}
