//! A report as text: for the terminal, and as Markdown.

use super::{Block, Check, Report, machine};

/// Longer lines are hard to read, however wide the terminal. A pipe gets this too.
const WIDEST: u16 = 118;

pub(super) fn terminal_width() -> u16 {
    console::Term::stdout().size_checked().map_or(WIDEST, |(_, columns)| columns.min(WIDEST))
}

impl Report {
    /// The report without its charts. Its finding is left to [`closing_words`](Self::closing_words).
    pub fn to_terminal(&self) -> String {
        let underlined = |text: &str, line: &str| format!("{text}\n{}", line.repeat(text.chars().count()));
        let check = |check: &Check| wrap(&format!("[{}] {}: {}", check.verdict, check.name, check.observed), "       ");
        let blocks = self.blocks.iter().filter_map(|block| match block {
            Block::Heading { depth, text } => Some(underlined(text, if *depth == 2 { "─" } else { "·" })),
            Block::Text(text) => Some(wrap(text, "")),
            Block::Code(text) => Some(textwrap::indent(text, "    ")),
            Block::Table(table) => Some(table.to_terminal()),
            Block::Chart { .. } => None,
            Block::Checks(checks) => Some(checks.iter().map(check).collect::<Vec<_>>().join("\n")),
        });
        let title = format!("\n{}", underlined(&self.title, "═"));
        let verdict = self.tally().map(|tally| format!("Verdict: {tally}"));
        [title].into_iter().chain(blocks).chain(verdict).collect::<Vec<_>>().join("\n\n")
    }

    /// The finding, for the terminal. It is printed last, since that is what stays on the screen.
    pub fn closing_words(&self) -> Option<String> {
        self.two_sentences().map(|finding| format!("\n{}", wrap(&finding, "")))
    }

    /// The contents of `report.md`.
    pub fn to_markdown(&self) -> String {
        let check = |check: &Check| {
            format!("- **{}** {}: {}", check.verdict, escape_markdown(&check.name), escape_markdown(&check.observed))
        };
        let blocks = self.blocks.iter().map(|block| match block {
            Block::Heading { depth, text } => format!("{} {}", "#".repeat(*depth), escape_markdown(text)),
            Block::Text(text) => escape_markdown(text),
            Block::Code(text) => fenced(text),
            Block::Table(table) => table.to_markdown(),
            Block::Chart { file, caption, .. } => format!("![{}]({})", escape_markdown(caption), file.display()),
            Block::Checks(checks) => checks.iter().map(check).collect::<Vec<_>>().join("\n"),
        });
        let title = format!("# {}", escape_markdown(&self.title));
        let verdict = self.tally().map(|tally| format!("Verdict: **{tally}**"));
        let footer = format!("Measured on: {}.\n", escape_markdown(&machine()));
        let finding = self.two_sentences().map(|finding| escape_markdown(&finding));
        [title].into_iter().chain(finding).chain(blocks).chain(verdict).chain([footer]).collect::<Vec<_>>().join("\n\n")
    }
}

fn wrap(text: &str, indent: &str) -> String {
    let options = textwrap::Options::new(terminal_width().into()).subsequent_indent(indent);
    textwrap::fill(text, options.word_splitter(textwrap::WordSplitter::NoHyphenation))
}

/// The fence is longer than any run of backticks inside, so the text cannot close it.
fn fenced(text: &str) -> String {
    let longest_run = text.split(|character| character != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest_run.max(2) + 1);
    format!("{fence}text\n{text}\n{fence}")
}

pub(super) fn escape_markdown(text: &str) -> String {
    let mut escaped = String::new();
    for character in text.chars() {
        match character {
            '\\' | '`' | '*' | '_' | '[' | ']' | '<' | '>' | '|' | '&' | '~' | '$' => escaped.extend(['\\', character]),
            '\n' | '\r' => escaped.push(' '),
            _ => escaped.push(character),
        }
    }
    escaped
}
