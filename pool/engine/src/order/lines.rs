//! What each line holds and who waits on it. A line is forgotten when it has neither, so labels cost no memory.

use foldhash::HashMap;
use slab::Slab;

use super::Rank;
use crate::borrower::{Borrower, Line};
use crate::queue::List;
use crate::time::Moment;

pub(super) struct Entry {
    line: Line,
    pub held: usize,
    pub fresh: List,
    /// Those who have stepped aside during a spell. They are all older than the fresh ones.
    pub aside: List,
    /// Its keys in the order's two sorted sets.
    pub rank: Option<Rank>,
    pub alarm: Option<Moment>,
}

#[derive(Default)]
pub(super) struct Lines {
    pub entries: Slab<Entry>,
    keys: HashMap<Line, usize>,
    /// The next caller is often on the same line as the last, so that entry is kept, and found with no hashing.
    last: usize,
}

impl Lines {
    /// The key of this borrower's line. Without `is_fair`, all borrowers are on one.
    #[inline(always)]
    pub fn find(&mut self, borrower: &Borrower, is_fair: bool) -> usize {
        let is_same = |(site, label): &Line| std::ptr::eq(*site, borrower.site) && label.as_ref() == borrower.label();
        if !self.entries.get(self.last).is_some_and(|entry| !is_fair || is_same(&entry.line)) {
            self.switch_to((borrower.site, borrower.label().cloned()));
            // The compiler may keep one site at two addresses, and the latest is the likeliest to come again.
            self.entries[self.last].line.0 = borrower.site;
        }
        self.last
    }

    /// Every change to a line begins with `find`, so this is the only moment at which one can be left unused.
    fn switch_to(&mut self, line: Line) {
        if self.entries.get(self.last).is_some_and(|entry| entry.held + entry.fresh.len + entry.aside.len == 0) {
            self.keys.remove(&self.entries.remove(self.last).line);
        }
        self.last = *self.keys.entry(line).or_insert_with_key(|line| {
            let (fresh, aside) = Default::default();
            self.entries.insert(Entry { line: line.clone(), held: 0, fresh, aside, rank: None, alarm: None })
        });
    }
}
