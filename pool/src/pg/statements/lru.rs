//! Values that are found by a statement's text, within a limit on their number and on their memory.

use std::sync::Arc;

use hashlink::LruCache;

use super::statement::Statement;

/// Generated statements can be huge, and can come in endless variety.
const MOST_BYTES: usize = 4 << 20;

pub(super) struct Lru<T> {
    entries: LruCache<Arc<str>, (Statement, T)>,
    capacity: usize,
    bytes: usize,
}

impl<T> Lru<T> {
    pub fn new(capacity: usize) -> Self {
        Self { entries: LruCache::new_unbounded(), capacity, bytes: 0 }
    }

    pub fn could_hold(&self, weight: usize) -> bool {
        self.capacity > 0 && weight <= MOST_BYTES
    }

    pub fn get(&mut self, sql: &str) -> Option<&mut (Statement, T)> {
        self.entries.get_mut(sql)
    }

    /// Whatever has to make room, least recently used first, goes to `evicted`. That may be the new value too.
    pub fn insert(&mut self, statement: &Statement, value: T, mut evicted: impl FnMut(T)) {
        self.remove(statement).into_iter().for_each(&mut evicted);
        if !self.could_hold(statement.weight()) {
            return evicted(value);
        }
        self.bytes += statement.weight();
        while self.entries.len() >= self.capacity || self.bytes > MOST_BYTES {
            let Some((_, (oldest, value))) = self.entries.remove_lru() else { break };
            self.bytes -= oldest.weight();
            evicted(value);
        }
        self.entries.insert(statement.0.sql.clone(), (statement.clone(), value));
    }

    pub fn remove(&mut self, sql: &str) -> Option<T> {
        let (statement, value) = self.entries.remove(sql)?;
        self.bytes -= statement.weight();
        Some(value)
    }

    pub fn clear(&mut self) {
        *self = Self::new(self.capacity);
    }
}
