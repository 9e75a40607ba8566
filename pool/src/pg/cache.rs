//! A connection's prepared statements, by their text, with the least recently used dropped first.

use std::sync::Arc;

use hashlink::LruCache;

use super::session::Dialect;
use super::statement::Statement;

/// Generated statements can be huge, and the server keeps a plan for each.
const MOST_TEXT: usize = 4 << 20;

pub(crate) struct StatementCache {
    statements: LruCache<Arc<str>, Statement>,
    capacity: usize,
    text_length: usize,
    /// Random, so that behind a proxy which shares backends a name never finds someone else's SQL.
    prefix: u64,
    names_used: u64,
    /// Names that the server may still hold. The next request closes them.
    pub to_close: Vec<Box<str>>,
}

impl StatementCache {
    pub fn new(capacity: usize) -> Self {
        let (statements, prefix) = (LruCache::new_unbounded(), fastrand::u64(..));
        Self { statements, capacity, text_length: 0, prefix, names_used: 0, to_close: Vec::new() }
    }

    pub fn is_enabled(&self) -> bool {
        self.capacity > 0
    }

    /// No name is used twice, so a late Close can only hit the statement that it was meant for.
    pub fn new_name(&mut self) -> Box<str> {
        self.names_used += 1;
        format!("w{:x}_{}", self.prefix, self.names_used).into()
    }

    #[inline]
    pub fn get(&mut self, sql: &str, dialect: Dialect) -> Option<Statement> {
        self.statements.get(sql).filter(|statement| statement.0.dialect == dialect).cloned()
    }

    pub fn insert(&mut self, statement: Statement) {
        if !self.is_enabled() {
            return;
        }
        self.evict(&statement);
        self.text_length += statement.len();
        while self.statements.len() >= self.capacity || self.text_length > MOST_TEXT {
            let Some((_, oldest)) = self.statements.remove_lru() else { break };
            self.forget(&oldest);
        }
        self.statements.insert(statement.0.sql.clone(), statement);
    }

    pub fn evict(&mut self, sql: &str) {
        if let Some(statement) = self.statements.remove(sql) {
            self.forget(&statement);
        }
    }

    pub fn evict_all(&mut self) {
        while let Some((_, statement)) = self.statements.remove_lru() {
            self.forget(&statement);
        }
    }

    fn forget(&mut self, statement: &Statement) {
        self.text_length -= statement.len();
        self.to_close.extend(statement.0.name.clone());
    }
}
