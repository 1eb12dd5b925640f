use std::collections::VecDeque;
use std::iter;

/// The latest items, bounded by count and by bytes. The newest is kept whatever its size.
#[derive(Debug)]
pub(super) struct Recent<T> {
    items: VecDeque<(T, usize)>,
    bytes: usize,
    pushed: u64,
    max_items: usize,
    max_bytes: usize,
}

/// The items that a push evicted. The first is separate, so that the usual case does not allocate.
type Evicted<T> = (Option<T>, Vec<T>);

impl<T> Recent<T> {
    pub(super) fn new(max_items: usize, max_bytes: usize) -> Self {
        let items = VecDeque::with_capacity(max_items + 1);
        Self { items, bytes: 0, pushed: 0, max_items, max_bytes }
    }

    /// Adds `item`, and returns what it evicts, so that the caller can free that outside its lock.
    pub(super) fn push(&mut self, item: T, bytes: usize) -> Evicted<T> {
        self.items.push_back((item, bytes));
        self.bytes += bytes;
        self.pushed += 1;
        (self.evict(), iter::from_fn(|| self.evict()).collect())
    }

    /// Each item with its number, counted from 1.
    pub(super) fn newest_first(&self) -> impl Iterator<Item = (u64, &T)> {
        (1..=self.pushed).rev().zip(self.items.iter().rev().map(|(item, _)| item))
    }

    pub(super) fn len(&self) -> usize {
        self.items.len()
    }

    pub(super) fn pushed(&self) -> u64 {
        self.pushed
    }

    fn evict(&mut self) -> Option<T> {
        let is_over =
            self.len() > self.max_items || (self.bytes > self.max_bytes && self.len() > 1);
        let (item, bytes) = self.items.pop_front_if(|_| is_over)?;
        self.bytes -= bytes;
        Some(item)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_leaves_at_the_count_and_numbers_go_on() {
        let mut recent = Recent::new(2, 100);
        assert_eq!(recent.push('a', 1), (None, vec![]));
        assert_eq!(recent.push('b', 1), (None, vec![]));
        assert_eq!(recent.push('c', 1), (Some('a'), vec![]));
        assert_eq!(recent.newest_first().collect::<Vec<_>>(), [(3, &'c'), (2, &'b')]);
    }

    #[test]
    fn a_large_item_displaces_as_many_as_it_must() {
        let mut recent = Recent::new(10, 100);
        for item in 'a'..='d' {
            assert_eq!(recent.push(item, 25), (None, vec![]));
        }
        assert_eq!(recent.push('e', 60), (Some('a'), vec!['b', 'c']));
        assert_eq!(recent.push('f', 500), (Some('d'), vec!['e']));
        assert_eq!(recent.push('g', 1), (Some('f'), vec![]));
        assert_eq!((recent.len(), recent.bytes), (1, 1));
    }
}
