//! Lays messages out: in full, with each field's bytes beside its meaning, or on one line each.

use console::style;
use pgweir_rig::{Chunk, Side};

use super::fields::{Field, Seen};
use super::{Message, Shape, messages};

const BYTES_TO_A_LINE: usize = 16;
const LINES_TO_A_FIELD: usize = 4;
const LABEL_WIDTH: usize = 50;
/// Of many messages of one kind in a row, this many are shown.
const OF_A_KIND: usize = 3;
const LAST_LINES: usize = 12;

pub(super) fn in_full(messages: &[Message]) -> String {
    let mut lines = Vec::new();
    for turn in messages.chunk_by(|one, next| (one.flow, one.from) == (next.flow, next.from)) {
        let is_one_write = turn.len() > 1 && turn.iter().all(|message| message.chunk == turn[0].chunk);
        let together = if is_one_write { format!(": {} messages in one write", turn.len()) } else { String::new() };
        let heading = style(format!("{}, on socket {}{together}", direction(&turn[0]), turn[0].flow));
        lines.push(format!("\n{}", if turn[0].from == Side::Client { heading.cyan() } else { heading.green() }));
        lines.extend(abridged(turn, "  ", message_in_full));
    }
    lines.join("\n")
}

/// The end of a recording, or nothing if it is empty.
pub(crate) fn last_messages(recording: &[Chunk]) -> String {
    let messages = messages(recording);
    let has_several_flows = messages.iter().any(|message| message.flow != messages[0].flow);
    let lines = abridged(&messages, "", |message| {
        let socket = if has_several_flows { format!("socket {}, ", message.flow) } else { String::new() };
        let gist = message.fields().into_iter().filter_map(|field| field.gist).take(8);
        let line = format!("{socket}{}  {} {}", direction(message), message.name(), Vec::from_iter(gist).join(" "));
        vec![console::truncate_str(line.trim_end(), 110, "...").into_owned()]
    });
    lines[lines.len().saturating_sub(LAST_LINES)..].join("\n")
}

fn abridged(messages: &[Message], indent: &str, show: impl Fn(&Message) -> Vec<String>) -> Vec<String> {
    let mut lines = Vec::new();
    for run in messages.chunk_by(|one, next| (one.flow, one.from, one.name()) == (next.flow, next.from, next.name())) {
        lines.extend(run.iter().take(OF_A_KIND).flat_map(&show));
        if run.len() > OF_A_KIND {
            lines.push(format!("{indent}... and {} more of {}", run.len() - OF_A_KIND, run[0].name()));
        }
    }
    lines
}

fn direction(message: &Message) -> &'static str {
    if message.from == Side::Client { "client -> server" } else { "server -> client" }
}

fn message_in_full(message: &Message) -> Vec<String> {
    let length = 4 + message.body.len() as u32;
    let (header, label) = match message.shape {
        Shape::Tagged(tag) => {
            ([&[tag], &length.to_be_bytes()[..]].concat(), format!("tag {:?}, length {length}", char::from(tag)))
        }
        Shape::First => (length.to_be_bytes().to_vec(), format!("length {length}")),
        _ => Default::default(),
    };
    let header = (!header.is_empty()).then_some(Field { bytes: Seen::Bytes(&header), label, gist: None });
    let title = format!("  {}  {}", style(message.name()).bold(), message.meaning());
    [title].into_iter().chain(header.into_iter().chain(message.fields()).flat_map(side_by_side)).collect()
}

fn side_by_side(Field { bytes, label, .. }: Field) -> Vec<String> {
    let most = BYTES_TO_A_LINE * LINES_TO_A_FIELD;
    let (mut digits, length) = match bytes {
        Seen::Bytes(bytes) => (Vec::from_iter(bytes.iter().take(most).map(|byte| format!("{byte:02x}"))), bytes.len()),
        Seen::Hidden { length } => (vec!["**".to_owned(); length.min(most)], length),
    };
    if length > most {
        digits[most - 1] = "..".into();
    }
    let (left, right) = (Vec::from_iter(digits.chunks(BYTES_TO_A_LINE)), textwrap::wrap(&label, LABEL_WIDTH));
    let line = |place: usize| {
        let hex = format!("{:1$}", left.get(place).map_or(String::new(), |line| line.join(" ")), 3 * BYTES_TO_A_LINE);
        format!("    {} {}", style(hex).dim(), right.get(place).map_or("", |words| words)).trim_end().to_owned()
    };
    (0..left.len().max(right.len())).map(line).collect()
}
