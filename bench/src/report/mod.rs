//! What a command found, written once and rendered for the terminal, Markdown, HTML and JSON.
//!
//! A report opens with its [finding](Report::finding), and its blocks follow in the order in which they were added.
//! Add the chart or table that shows the finding first, and the set-up after it.

mod html;
mod machine;
mod table;
mod text;
pub mod units;

use std::path::{Path, PathBuf};
use std::{fmt, fs, io};

use pgweir_chart::Figure;
use serde::Serialize;
use serde_json::{Map, Value};

pub use machine::machine;
pub use table::Table;

/// How a check, or a whole report, came out. Worse compares as greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    /// The measurements show what was claimed.
    Pass,
    /// They neither show it nor rule it out. The exit status is still 0.
    Inconclusive,
    /// They do not show it.
    Fail,
}

impl From<bool> for Verdict {
    fn from(passed: bool) -> Self {
        if passed { Self::Pass } else { Self::Fail }
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(&format!("{self:?}").to_lowercase())
    }
}

/// A claim about the measurements.
#[derive(Clone, Debug, Serialize)]
pub struct Check {
    /// The claim.
    pub name: String,
    /// Whether the verdict is [`Verdict::Pass`].
    pub pass: bool,
    /// How it came out.
    pub verdict: Verdict,
    /// The figures that decided it.
    pub observed: String,
}

#[derive(Clone, Debug)]
enum Block {
    Heading { depth: usize, text: String },
    Text(String),
    Code(String),
    Table(Table),
    Chart { file: PathBuf, title: String, caption: String, html: String },
    Checks(Vec<Check>),
}

/// Two sentences: what was measured, and why it came out so.
#[derive(Clone, Debug)]
struct Finding {
    result: String,
    cause: String,
}

/// A document with its checks and data files. Every string in it is plain text, never markup.
#[derive(Clone, Debug)]
pub struct Report {
    title: String,
    finding: Option<Finding>,
    blocks: Vec<Block>,
    summary: Map<String, Value>,
    files: Vec<(PathBuf, Vec<u8>)>,
}

impl Report {
    /// An empty report.
    pub fn new(title: impl Into<String>) -> Self {
        Self { title: title.into(), finding: None, blocks: Vec::new(), summary: Map::new(), files: Vec::new() }
    }

    /// Sets the two sentences that stand under the title and end the terminal's output.
    ///
    /// `result` gives measured figures, so it is true of any run. `cause` explains them, and is shown only if every
    /// check passes. Otherwise the second sentence names the check that did not.
    pub fn finding(&mut self, result: impl Into<String>, cause: impl Into<String>) -> &mut Self {
        self.finding = Some(Finding { result: result.into(), cause: cause.into() });
        self
    }

    /// Starts a section.
    pub fn heading(&mut self, text: impl Into<String>) -> &mut Self {
        self.push(Block::Heading { depth: 2, text: text.into() })
    }

    /// Adds a paragraph.
    pub fn text(&mut self, text: impl Into<String>) -> &mut Self {
        self.push(Block::Text(text.into()))
    }

    /// Adds lines that are shown as they are, such as a log.
    pub fn code(&mut self, text: impl Into<String>) -> &mut Self {
        self.push(Block::Code(text.into()))
    }

    /// Adds a table.
    pub fn table(&mut self, table: Table) -> &mut Self {
        self.push(Block::Table(table))
    }

    /// Adds a chart, which is also saved as `NAME.svg`. The terminal leaves it out.
    pub fn chart(&mut self, name: &str, caption: &str, figure: &Figure) -> Result<&mut Self, pgweir_chart::Error> {
        let (file, title) = (PathBuf::from(format!("{name}.svg")), figure.title().to_owned());
        self.file(&file, figure.to_svg()?);
        Ok(self.push(Block::Chart { file, title, caption: caption.to_owned(), html: figure.to_html()? }))
    }

    /// Adds a check, given as a `bool` or a [`Verdict`]. One that fails makes the exit status 1.
    pub fn check(
        &mut self,
        name: impl Into<String>,
        verdict: impl Into<Verdict>,
        observed: impl Into<String>,
    ) -> &mut Self {
        let verdict = verdict.into();
        let check = Check { name: name.into(), pass: verdict == Verdict::Pass, verdict, observed: observed.into() };
        match self.blocks.last_mut() {
            Some(Block::Checks(checks)) => checks.push(check),
            _ => self.blocks.push(Block::Checks(vec![check])),
        }
        self
    }

    /// Sets a top-level field of `summary.json`.
    pub fn summary(&mut self, key: &str, value: impl Serialize) -> &mut Self {
        self.summary.insert(key.to_owned(), serde_json::json!(value));
        self
    }

    /// Adds a file to the result folder.
    pub fn file(&mut self, name: impl Into<PathBuf>, contents: impl Into<Vec<u8>>) -> &mut Self {
        self.files.push((name.into(), contents.into()));
        self
    }

    /// Adds a CSV file, with a column for each field of a row.
    pub fn csv<R: Serialize>(&mut self, name: &str, rows: impl IntoIterator<Item = R>) -> csv::Result<&mut Self> {
        let mut contents = Vec::new();
        let mut writer = csv::Writer::from_writer(&mut contents);
        rows.into_iter().try_for_each(|row| writer.serialize(row))?;
        drop(writer);
        Ok(self.file(name, contents))
    }

    /// Adds another report as a section. Its checks count here, its summary goes under `key`, and its
    /// files into a folder of that name.
    pub fn section(&mut self, key: &str, part: Report) -> &mut Self {
        let folder = Path::new(key);
        self.summary(key, part.to_json()).heading(&part.title);
        self.blocks.extend(part.two_sentences().map(Block::Text));
        self.files.extend(part.all_files().into_iter().map(|(name, contents)| (folder.join(name), contents)));
        self.blocks.extend(part.blocks.into_iter().map(|block| match block {
            Block::Heading { depth, text } => Block::Heading { depth: depth + 1, text },
            Block::Chart { file, title, caption, html } => {
                Block::Chart { file: folder.join(file), title, caption, html }
            }
            other => other,
        }));
        self
    }

    /// Every check, in order.
    pub fn checks(&self) -> impl Iterator<Item = &Check> {
        self.blocks.iter().flat_map(|block| match block {
            Block::Checks(checks) => checks.as_slice(),
            _ => &[],
        })
    }

    /// The worst verdict of any check.
    pub fn verdict(&self) -> Verdict {
        self.checks().map(|check| check.verdict).max().unwrap_or(Verdict::Pass)
    }

    /// The contents of `summary.json`.
    pub fn to_json(&self) -> Value {
        let mut summary = self.summary.clone();
        summary.insert("verdict".into(), serde_json::json!(self.verdict()));
        summary.insert("checks".into(), serde_json::json!(self.checks().collect::<Vec<_>>()));
        summary.insert("machine".into(), machine().into());
        summary.into()
    }

    /// Writes `report.html`, `report.md`, `summary.json`, the charts and the data files.
    pub fn write_to(&self, folder: &Path) -> io::Result<()> {
        for (name, contents) in self.all_files() {
            let path = folder.join(name);
            fs::create_dir_all(path.parent().unwrap_or(folder))?;
            fs::write(path, contents)?;
        }
        Ok(())
    }

    fn all_files(&self) -> Vec<(PathBuf, Vec<u8>)> {
        let json = format!("{:#}\n", self.to_json());
        let own = [("report.html", self.to_html()), ("report.md", self.to_markdown()), ("summary.json", json)];
        own.into_iter().map(|(name, text)| (name.into(), text.into())).chain(self.files.iter().cloned()).collect()
    }

    fn two_sentences(&self) -> Option<String> {
        let (Finding { result, cause }, verdict) = (self.finding.as_ref()?, self.verdict());
        let worst: Vec<_> = self.checks().filter(|check| !check.pass && check.verdict == verdict).collect();
        let Some(Check { name, observed, .. }) = worst.first() else { return Some(format!("{result} {cause}")) };
        let outcome = if verdict == Verdict::Fail { "failed" } else { "came out inconclusive" };
        let which = match worst.len() {
            1 => format!("One check {outcome}:"),
            count => format!("Of the checks, {count} {outcome}, starting with"),
        };
        Some(format!("{result} {which} \"{name}\" ({observed})."))
    }

    /// "pass (7 of 7 checks passed)", or nothing for a report that claims nothing.
    fn tally(&self) -> Option<String> {
        let (all, passed) = (self.checks().count(), self.checks().filter(|check| check.pass).count());
        (all > 0).then(|| format!("{} ({passed} of {all} checks passed)", self.verdict()))
    }

    fn push(&mut self, block: Block) -> &mut Self {
        self.blocks.push(block);
        self
    }
}
