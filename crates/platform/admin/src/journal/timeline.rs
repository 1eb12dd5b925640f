//! The last hour, in spans of ten seconds. Times are counted from the journal's start.

mod bucket;
mod times;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use self::bucket::Bucket;
pub(crate) use self::bucket::{Gauges, Period};

/// The span of one bucket.
pub(crate) const BUCKET: Duration = Duration::from_secs(10);

const HOUR: u64 = 360;
const MINUTE: u64 = 6;

/// That of the whole fleet, and one for each base model while there are several.
#[derive(Debug, Default)]
pub(super) struct Timelines {
    all: Timeline,
    models: BTreeMap<Arc<String>, Timeline>,
}

/// The spans in which anything happened, oldest first and each with its number.
#[derive(Clone, Debug, Default)]
pub(super) struct Timeline {
    /// Only their percentiles are kept, since a histogram is most of a bucket's size.
    older: VecDeque<(u64, Period)>,
    last_minute: VecDeque<(u64, Bucket)>,
}

/// A timeline at one moment.
#[derive(Debug)]
pub(crate) struct History {
    /// Oldest first. The last is still filling.
    pub(crate) periods: Vec<Period>,
    pub(crate) last_minute: Period,
}

impl Timelines {
    pub(super) fn of(&self, model: Option<&str>) -> Option<&Timeline> {
        model.map_or(Some(&self.all), |model| {
            self.models.iter().find(|it| **it.0 == model).map(|it| it.1)
        })
    }

    pub(super) fn update(
        &mut self,
        model: Option<&Arc<String>>,
        now: Duration,
        change: impl Fn(&mut Bucket),
    ) {
        self.all.update(now, &change);
        if let Some(model) = model {
            self.models.entry(model.clone()).or_default().update(now, change);
        }
    }

    pub(super) fn sample(
        &mut self,
        now: Duration,
        all: Gauges,
        models: &BTreeMap<Arc<String>, Gauges>,
    ) {
        self.all.update(now, |bucket| bucket.sample(all));
        self.models.retain(|model, _| models.contains_key(model));
        for (model, &gauges) in models {
            self.models
                .entry(model.clone())
                .or_default()
                .update(now, |bucket| bucket.sample(gauges));
        }
    }
}

impl Timeline {
    fn update(&mut self, now: Duration, change: impl FnOnce(&mut Bucket)) {
        let number = number_at(now);
        if self.last_minute.back().is_none_or(|latest| latest.0 < number) {
            while let Some((old, bucket)) =
                self.last_minute.pop_front_if(|it| it.0 + MINUTE <= number)
            {
                self.older.push_back((old, bucket.period()));
            }
            self.older.retain(|it| it.0 + HOUR > number);
            self.last_minute.push_back((number, Bucket::default()));
        }
        if let Some((_, latest)) = self.last_minute.back_mut() {
            change(latest);
        }
    }

    pub(super) fn history(&self, now: Duration) -> History {
        let (last, mut minute) = (number_at(now), Bucket::default());
        for (_, bucket) in self.last_minute.iter().filter(|it| it.0 + MINUTE > last) {
            minute.merge(bucket);
        }
        let recent = self.last_minute.iter().map(|(number, bucket)| (*number, bucket.period()));
        let known: BTreeMap<u64, Period> = self.older.iter().copied().chain(recent).collect();
        let numbers = last.saturating_sub(HOUR - 1)..=last;
        let periods = numbers.map(|number| known.get(&number).copied().unwrap_or_default());
        History { periods: periods.collect(), last_minute: minute.period() }
    }
}

fn number_at(time: Duration) -> u64 {
    time.as_secs() / BUCKET.as_secs()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_timeline_holds_an_hour_and_sums_a_minute() {
        let mut timeline = Timeline::default();
        for second in [0, 9, 10, 3599, 3600] {
            timeline.update(Duration::from_secs(second), |it| it.count_request(false));
        }
        let seen_at = |second| {
            let History { periods, last_minute } = timeline.history(Duration::from_secs(second));
            (periods.len(), periods.iter().map(|it| it.requests).sum::<u64>(), last_minute.requests)
        };
        assert_eq!(
            [3600, 3650, 7199, 7200].map(seen_at),
            [(360, 3, 2), (360, 2, 1), (360, 1, 0), (360, 0, 0)]
        );
    }
}
