//! The file that `--sql` names. One that would be measured without doing its work is refused.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use pgweir::{Builder, DbError, Error, ErrorKind};

/// Every word of `BEGIN`, `COMMIT` and `ROLLBACK`, in all their forms.
const TRANSACTION_WORDS: &str = "begin start transaction work commit end rollback abort and no chain isolation level \
                                 serializable repeatable read committed uncommitted only write not deferrable";

/// A table, a function and a schema that do not exist.
const UNDEFINED_OBJECT: [&str; 3] = ["42P01", "42883", "3F000"];

pub(super) struct Script {
    name: String,
    /// Its blank lines at the start are kept, so that a position from the server gives the file's line.
    pub sql: String,
}

impl Script {
    pub fn read(file: &Path) -> Result<Self> {
        let name = file.display().to_string();
        let text = fs::read_to_string(file).with_context(|| format!("cannot read {name} as UTF-8 text"))?;
        ensure!(!text.contains('\0'), "cannot read {name} as UTF-8 text: it has zero bytes, as UTF-16 does");
        let sql = text.trim_start_matches('\u{feff}').trim_end().to_owned();
        ensure!(does_work(&sql), "{name} holds no SQL to measure, apart from any comments, BEGIN and COMMIT");
        Ok(Self { name, sql })
    }

    /// Runs it twice, each time in a new session as each request has, so that a mistake shows before the sweep.
    pub async fn rehearse(&self, database: Builder, is_empty_server: bool) -> Result<()> {
        for again in ["", " when it ran a second time, and it must be able to run thousands of times"] {
            let mut connection = database.clone().connect().await?;
            if let Err(error) = connection.batch_execute(&self.sql).await {
                let position = error.as_db_error().and_then(DbError::position);
                // The server counts characters, from 1.
                let offset = position.map(|position| (position as usize).saturating_sub(1));
                let (place, hint) =
                    (offset.map(|offset| self.place(offset)), self.hint(&error, offset, is_empty_server));
                bail!("{} failed{}{again}: {error}{hint}", self.name, place.unwrap_or_default());
            }
            // The pool would roll it back after each request, and the sweep would time work that is never committed.
            ensure!(!connection.in_transaction(), "{} leaves a transaction open; end it with COMMIT", self.name);
        }
        Ok(())
    }

    fn hint(&self, error: &Error, offset: Option<usize>, is_empty_server: bool) -> &'static str {
        if is_empty_server && error.code().is_some_and(|code| UNDEFINED_OBJECT.contains(&code)) {
            "; the lab's private server is empty, and --database-url names yours"
        } else if matches!(offset.and_then(|offset| self.sql.chars().nth(offset)), Some('\\' | ':' | '$')) {
            "; the file is sent as it is, so it cannot use \\set, :name or $1"
        } else if matches!(error.kind(), ErrorKind::Usage | ErrorKind::WrongMethod) {
            "; the file cannot use COPY with STDIN or STDOUT"
        } else {
            ""
        }
    }

    fn place(&self, offset: usize) -> String {
        let before = String::from_iter(self.sql.chars().take(offset));
        let before = before.replace("\r\n", "\n");
        let lines = Vec::from_iter(before.split(['\n', '\r']));
        format!(" at line {}, column {}", lines.len(), lines.last().map_or(0, |line| line.chars().count()) + 1)
    }
}

/// Whether there is anything but comments and transaction control. The server accepts those in silence.
///
/// This stops at the first other token, so it never needs to read a string or a quoted name.
fn does_work(sql: &str) -> bool {
    let mut rest = sql;
    loop {
        rest = rest.trim_start_matches(|character: char| character.is_whitespace() || ";,".contains(character));
        let word = rest.split(|character: char| !character.is_alphanumeric()).next().unwrap_or_default();
        rest = if rest.starts_with("--") {
            rest.trim_start_matches(|character| !matches!(character, '\n' | '\r'))
        } else if let Some(after) = after_block_comment(rest) {
            after
        } else if TRANSACTION_WORDS.split(' ').any(|known| known.eq_ignore_ascii_case(word)) {
            &rest[word.len()..]
        } else {
            return !rest.is_empty();
        };
    }
}

/// What follows the comment that `text` starts with. These comments nest. The server reports one that never ends.
fn after_block_comment(text: &str) -> Option<&str> {
    let (mut rest, mut depth) = (text.strip_prefix("/*")?, 1);
    while depth > 0 {
        if let Some(after) = rest.strip_prefix("/*") {
            (rest, depth) = (after, depth + 1);
        } else if let Some(after) = rest.strip_prefix("*/") {
            (rest, depth) = (after, depth - 1);
        } else {
            rest = &rest[rest.chars().next()?.len_utf8()..];
        }
    }
    Some(rest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn comments_and_transaction_control_are_not_work() {
        for idle in [
            "",
            " ;\r\n;\u{a0}",
            "/* */",
            "-- select 1",
            "/* é /* select 1; */\n select 2; */ ; -- /*",
            "BEGIN;\n-- insert into visits values (now());\nCOMMIT;",
            "start transaction isolation level repeatable read, read only; /**/ end",
        ] {
            assert!(!does_work(idle), "{idle:?}");
        }
        for work in ["/* */ select 1", "-- /*\rselect 1 -- */", "begin; select '--'; commit", "(select 1)", "/*/", "é"]
        {
            assert!(does_work(work), "{work:?}");
        }
    }
}
