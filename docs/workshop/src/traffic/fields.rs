//! Takes a message's body apart into its fields.
//!
//! A secret is hidden here, so that nothing later can show it. In the messages that may hold one, only the fields
//! that are known to be harmless are left to be seen.

use pgweir::types::Type;
use pgweir_rig::Side::{Client, Server};

use super::kinds::CANCEL_CODE;
use super::{Message, Shape};

/// The most of one value that is worth reading.
const LONGEST_TEXT: usize = 160;

pub(super) struct Field<'body> {
    pub bytes: Seen<'body>,
    pub label: String,
    /// The value, if it belongs in a summary of one line.
    pub gist: Option<String>,
}

pub(super) enum Seen<'body> {
    Bytes(&'body [u8]),
    Hidden { length: usize },
}

impl Message {
    pub(super) fn fields(&self) -> Vec<Field<'_>> {
        let mut reader = Reader { rest: &self.body, fields: Vec::new() };
        let is_whole = match (self.shape, self.from) {
            (Shape::First, _) => reader.first_message(),
            (Shape::Tagged(tag), Client) => reader.request(tag),
            (Shape::Tagged(tag), Server) => reader.reply(tag),
            _ => Some(()),
        };
        if !reader.rest.is_empty() {
            reader.hide(reader.rest.len(), &format!("{} bytes that were not understood", reader.rest.len()));
        } else if is_whole.is_none() {
            reader.take(0, "the message ends too early".into());
        }
        reader.fields
    }
}

/// Each method reads from the front, and gives `None` if the bytes run out.
struct Reader<'body> {
    rest: &'body [u8],
    fields: Vec<Field<'body>>,
}

impl<'body> Reader<'body> {
    fn first_message(&mut self) -> Option<()> {
        if self.rest.starts_with(&CANCEL_CODE) {
            self.take(4, "the code that means cancel".into())?;
            return self.key();
        }
        self.number(4, |version| format!("protocol version {}.{}", version >> 16, version & 0xffff))?;
        while self.rest.first()? != &0 {
            match self.text("setting")? {
                b"password" => self.hide(self.text_length()?, "a password")?,
                _ => _ = self.text("is")?,
            }
        }
        self.take(1, "no more settings".into())
    }

    fn request(&mut self, tag: u8) -> Option<()> {
        match tag {
            b'p' => {
                if self.rest.starts_with(b"SCRAM-") {
                    self.text("method")?;
                    self.number(4, |length| format!("{length} bytes follow"))?;
                }
                self.scram()
            }
            b'Q' => self.text("SQL").map(drop),
            b'P' => {
                self.name("statement")?;
                self.text("SQL")?;
                self.list("types given; the server infers any others", Self::sql_type)
            }
            b'B' => {
                self.name("portal")?;
                self.name("statement")?;
                self.list("value formats; with none, all are text", Self::format)?;
                self.list("values", Self::value)?;
                self.list("result formats; with none, all are text", Self::format)
            }
            b'D' | b'C' => {
                let what = if self.rest.starts_with(b"S") { "statement" } else { "portal" };
                self.take(1, format!("a {what}"))?;
                self.name(what)
            }
            b'E' => {
                self.name("portal")?;
                let limit = |rows| if rows == 0 { "all the rows".into() } else { format!("at most {rows} rows") };
                self.number(4, limit).map(drop)
            }
            b'f' => self.text("reason").map(drop),
            b'd' => self.data(self.rest.len()),
            _ => Some(()),
        }
    }

    fn reply(&mut self, tag: u8) -> Option<()> {
        match tag {
            b'R' => match self.number(4, |code| format!("code {code}"))? {
                10 => self.until_zero(|reader| reader.text("method").map(drop)),
                _ => self.scram(),
            },
            b'S' => self.text("setting").and_then(|_| self.text("is")).map(drop),
            b'K' => self.key(),
            b'Z' => {
                let status = match self.rest.first()? {
                    b'I' => "'I', in no transaction",
                    b'T' => "'T', in a transaction",
                    _ => "'E', in a transaction that has failed",
                };
                self.take_gist(1, "status", status.into())
            }
            b'T' => self.list("columns", |reader| {
                reader.text("column")?;
                reader.take(6, "the table and column that it is from, if any".into())?;
                reader.sql_type()?;
                reader.take(6, "the type's size and modifier".into())?;
                reader.format()
            }),
            b'D' => self.list("values", Self::value),
            b'C' => self.text("command").map(drop),
            b'E' | b'N' => self.until_zero(Self::report_field),
            b'A' => {
                self.number(4, |pid| format!("from the backend {pid}"))?;
                self.text("channel").and_then(|_| self.text("payload")).map(drop)
            }
            b't' => self.list("parameters", Self::sql_type),
            b'G' | b'H' => {
                self.number(1, format_name)?;
                self.list("columns", Self::format)
            }
            b'd' => self.data(self.rest.len()),
            _ => Some(()),
        }
    }

    fn key(&mut self) -> Option<()> {
        self.number(4, |pid| format!("the backend's process id, {pid}"))?;
        self.hide(self.rest.len(), "its secret key")
    }

    /// SCRAM's data is a list such as `r=...,s=...,i=4096`. With the salt and a proof, a password could be guessed at.
    fn scram(&mut self) -> Option<()> {
        if self.rest.starts_with(b"n,,n=,") {
            self.take(6, "\"n,,n=,\": no TLS, and the same user as before".into())?;
        }
        for part in self.rest.split_inclusive(|byte| *byte == b',') {
            let (length, text) = (part.len(), quote(part));
            match part {
                [b'r', b'=', ..] => self.take(length, format!("the random number, {text}"))?,
                [b'i', b'=', ..] => self.take(length, format!("the rounds of hashing, {text}"))?,
                [b'c', b'=', ..] => self.take(length, format!("no TLS, once more, {text}"))?,
                [b's', b'=', ..] => self.hide(length, "the password's salt")?,
                [b'p' | b'v', b'=', ..] => self.hide(length, "the proof")?,
                _ => self.hide(length, "what may be a password")?,
            }
        }
        Some(())
    }

    fn report_field(&mut self) -> Option<()> {
        let (letter, length) = (*self.rest.first()?, self.text_length()?);
        let what = match letter {
            b'S' => "severity",
            b'V' => "severity in English",
            b'C' => "SQLSTATE",
            b'M' => "message",
            b'D' => "detail",
            b'H' => "hint",
            b'P' => "position in the SQL",
            b'F' | b'L' | b'R' => "place in the server's source",
            _ => "more",
        };
        let (label, text) = (format!("{:?}, {what}", char::from(letter)), quote(&self.rest[1..length - 1]));
        match letter {
            b'S' | b'C' | b'M' => self.take_gist(length, &label, text),
            _ => self.take(length, format!("{label} {text}")),
        }
    }

    fn value(&mut self) -> Option<()> {
        if self.rest.starts_with(&(-1i32).to_be_bytes()) {
            return self.take_gist(4, "length -1, which means", "NULL".into());
        }
        let length = self.number(4, |length| format!("length {length}"))?;
        self.data(length as usize)
    }

    fn data(&mut self, length: usize) -> Option<()> {
        let bytes = self.rest.get(..length)?;
        let is_text =
            str::from_utf8(bytes).is_ok_and(|text| text.chars().all(|c| !c.is_control() || c.is_whitespace()));
        let gist = match bytes.try_into() {
            _ if is_text => quote(bytes),
            Ok(four) => format!("in binary; as an int4, {}", i32::from_be_bytes(four)),
            Err(_) => "in binary".into(),
        };
        self.take_gist(length, "value", gist)
    }

    fn sql_type(&mut self) -> Option<()> {
        let name = |oid| Type::from_oid(oid).map_or_else(String::new, |known| format!(", {}", known.name()));
        self.number(4, |oid| format!("type {oid}{}", name(oid))).map(drop)
    }

    fn format(&mut self) -> Option<()> {
        self.number(2, format_name).map(drop)
    }

    fn name(&mut self, what: &str) -> Option<()> {
        match self.text_length()? {
            1 => self.take(1, format!("the unnamed {what}")),
            _ => self.text(what).map(drop),
        }
    }

    fn list(&mut self, what: &str, item: impl Fn(&mut Self) -> Option<()>) -> Option<()> {
        let (noun, remark) = what.split_at(what.find(';').unwrap_or(what.len()));
        (0..self.number(2, |count| format!("{noun}: {count}{remark}"))?).try_for_each(|_| item(self))
    }

    fn until_zero(&mut self, item: impl Fn(&mut Self) -> Option<()>) -> Option<()> {
        while self.rest.first()? != &0 {
            item(self)?;
        }
        self.take(1, "the end of the list".into())
    }

    /// Text that ends with a zero byte.
    fn text(&mut self, label: &str) -> Option<&'body [u8]> {
        let text = &self.rest[..self.text_length()? - 1];
        self.take_gist(text.len() + 1, label, quote(text)).map(|()| text)
    }

    fn text_length(&self) -> Option<usize> {
        self.rest.iter().position(|byte| *byte == 0).map(|end| end + 1)
    }

    fn number(&mut self, length: usize, label: impl Fn(u32) -> String) -> Option<u32> {
        let number = self.rest.get(..length)?.iter().fold(0, |number, byte| number << 8 | u32::from(*byte));
        self.take(length, label(number)).map(|()| number)
    }

    fn take_gist(&mut self, length: usize, label: &str, gist: String) -> Option<()> {
        let bytes = self.rest.split_off(..length)?;
        self.fields.push(Field { bytes: Seen::Bytes(bytes), label: format!("{label} {gist}"), gist: Some(gist) });
        Some(())
    }

    fn take(&mut self, length: usize, label: String) -> Option<()> {
        let bytes = self.rest.split_off(..length)?;
        self.fields.push(Field { bytes: Seen::Bytes(bytes), label, gist: None });
        Some(())
    }

    fn hide(&mut self, length: usize, label: &str) -> Option<()> {
        self.rest.split_off(..length)?;
        self.fields.push(Field { bytes: Seen::Hidden { length }, label: format!("{label} (not shown)"), gist: None });
        Some(())
    }
}

fn format_name(code: u32) -> String {
    if code == 0 { "as text" } else { "in binary" }.into()
}

/// With escapes for whatever a terminal would act on.
fn quote(bytes: &[u8]) -> String {
    let start = String::from_utf8_lossy(&bytes[..bytes.len().min(LONGEST_TEXT)]);
    format!("{start:?}{}", if bytes.len() > LONGEST_TEXT { "..." } else { "" })
}
