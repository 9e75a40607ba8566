//! An error or a notice from the server, with all its fields.
//!
//! The server quotes values in some of them. `Display` and `Debug` leave those out, so that logging
//! an error does not log a parameter or a literal. The accessors give everything.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use fallible_iterator::FallibleIterator;
use postgres_protocol::message::backend::ErrorFields;

use super::loss::Violation;
use super::secrets::Secrets;
use super::sqlstate::SYNTAX_ERROR;
use crate::pg::redact;

/// How the source files of PostgreSQL's procedural languages start. Stored code words their messages.
const LANGUAGES: [&str; 5] = ["pl_", "plpy", "plperl", "pltcl", "plv8"];

/// What the server said about a failure.
#[derive(Clone, PartialEq, Eq)]
pub struct DbError {
    fields: Arc<[(u8, String)]>,
    /// The message and the hint, without anything that could be a parameter or a literal.
    shown: Arc<(String, Option<String>)>,
    /// The twin that an `Error` gives as its source. It has none itself, and its `Display` leaves the message out,
    /// since the `Error` has just printed that.
    as_source: Option<Arc<DbError>>,
}

macro_rules! optional_fields {
    ($($(#[$doc:meta])* $name:ident = $code:literal,)*) => {$(
        $(#[$doc])*
        pub fn $name(&self) -> Option<&str> {
            self.field($code)
        }
    )*};
}

impl DbError {
    /// Errors from early in a login need not be in UTF-8.
    pub(crate) fn parse(fields: ErrorFields<'_>, secrets: &Secrets) -> Result<Self, Violation> {
        let fields = fields.map(|field| Ok((field.type_(), String::from_utf8_lossy(field.value_bytes()).into_owned())));
        let mut error = Self { fields: fields.collect::<Vec<_>>()?.into(), shown: Arc::default(), as_source: None };
        let is_from_code = error.file().is_some_and(|file| LANGUAGES.iter().any(|start| file.starts_with(start)));
        error.shown = Arc::new(if is_from_code && secrets.are_in_transaction() {
            let mask = |text| secrets.mask_words(&secrets.mask_values(&redact::quoted(text)));
            (mask(error.message()), error.hint().map(mask))
        } else {
            (error.mask_message(secrets).into(), error.hint().map(Into::into))
        });
        Ok(Self { as_source: Some(Arc::new(error.clone())), ..error })
    }

    pub(super) fn as_source(&self) -> &Self {
        self.as_source.as_deref().unwrap_or(self)
    }

    fn write_all(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}: {} (SQLSTATE {})", self.severity(), self.discreet_message(), self.code())?;
        self.shown.1.as_ref().map_or(Ok(()), |hint| write!(formatter, "; hint: {hint}"))
    }

    fn field(&self, code: u8) -> Option<&str> {
        self.fields.iter().find(|(found, _)| *found == code).map(|(_, value)| value.as_str())
    }

    /// `ERROR`, `FATAL`, `WARNING` and so on, in English whatever the server's language.
    pub fn severity(&self) -> &str {
        self.field(b'V').or(self.field(b'S')).unwrap_or("ERROR")
    }

    /// The SQLSTATE, such as `23505` for a unique violation.
    pub fn code(&self) -> &str {
        self.field(b'C').unwrap_or_default()
    }

    /// The main message. It may quote a parameter.
    pub fn message(&self) -> &str {
        self.field(b'M').unwrap_or_default()
    }

    optional_fields! {
        /// More about the problem. It often quotes the row, and so the parameters.
        detail = b'D',
        /// What to do about it.
        hint = b'H',
        /// The statement that the server was running for itself, as in a function.
        internal_query = b'q',
        /// The call stack within the server. It may quote parameters.
        where_ = b'W',
        /// The schema concerned.
        schema = b's',
        /// The table concerned.
        table = b't',
        /// The column concerned.
        column = b'c',
        /// The data type concerned.
        datatype = b'd',
        /// The constraint concerned.
        constraint = b'n',
        /// The file of the server's source that raised it.
        file = b'F',
        /// The function of the server's source that raised it.
        routine = b'R',
    }

    /// Where in the statement the problem is, in characters from 1.
    pub fn position(&self) -> Option<u32> {
        self.field(b'P')?.parse().ok()
    }

    /// The same within [`internal_query`](Self::internal_query).
    pub fn internal_position(&self) -> Option<u32> {
        self.field(b'p')?.parse().ok()
    }

    /// The line in [`file`](Self::file).
    pub fn line(&self) -> Option<u32> {
        self.field(b'L')?.parse().ok()
    }

    /// Whether the server closes the connection after this.
    pub(crate) fn is_fatal(&self) -> bool {
        matches!(self.severity(), "FATAL" | "PANIC")
    }

    /// Whether this is a pooler's report that it has trouble with its backend. PostgreSQL's own errors
    /// always name the function that raised them.
    pub(crate) fn is_poolers_trouble(&self) -> bool {
        self.routine().is_none() && self.is_in_class(&["08", "57", "58", "XX"])
    }

    pub(crate) fn is_in_class(&self, classes: &[&str]) -> bool {
        classes.iter().any(|class| self.code().starts_with(class))
    }

    /// Whether a change of schema since a statement was described or planned, or the statement's loss, could explain it.
    pub(crate) fn may_be_stale(&self) -> bool {
        self.is_in_class(&["0A", "26", "42", "22", "08P01", "XX"])
    }

    pub(crate) fn discreet_message(&self) -> &str {
        &self.shown.0
    }

    fn mask_message(&self, secrets: &Secrets) -> Cow<'_, str> {
        let message = self.message();
        // Errors about constraints, transactions, locks, rights and the protocol quote the name of an object.
        let quotes_name = self.is_in_class(&["23", "25", "40", "55", "42501", "08P01"]) || self.position().is_some();
        // A trigger that runs at the commit may use a parameter of any earlier statement, and so may a `FETCH`.
        let has_values = secrets.are_in_request()
            || (secrets.are_in_transaction() && self.where_().is_some())
            || secrets.is_one_quoted_in(message);
        let may_quote_value = if self.is_in_class(&["22"]) {
            // These are all about a value that was out of range or could not be read.
            true
        } else if self.code() == SYNTAX_ERROR && self.position().is_some() {
            // It quotes the token at which the server stopped.
            redact::literals(&message.replace('"', " ")) != message.replace('"', " ")
        } else {
            (has_values && !quotes_name) || self.code() == SYNTAX_ERROR
        };
        match self.file() {
            _ if !may_quote_value => message.into(),
            Some("guc.c") => redact::all_but_setting(message, self.routine() == Some("parse_and_validate_value")),
            _ if secrets.are_in_transaction() => {
                redact::unquoted(&redact::quoted(message), self.is_in_class(&["22", "42", "0A"])).into()
            }
            _ => redact::quoted(message),
        }
    }
}

impl fmt::Display for DbError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.as_source.is_some() {
            self.write_all(formatter)
        } else {
            write!(formatter, "server error {}", self.code())
        }
    }
}

impl fmt::Debug for DbError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "DbError({})", fmt::from_fn(|formatter| self.write_all(formatter)))
    }
}

impl std::error::Error for DbError {}
