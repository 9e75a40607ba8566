//! A table of text, and its layout in a fixed-width font.

use std::collections::BTreeMap;

use comfy_table::presets::{ASCII_MARKDOWN, UTF8_FULL_CONDENSED};
use comfy_table::{CellAlignment, ContentArrangement};

use super::Verdict;
use super::text::{escape_markdown, terminal_width};

/// A cell that is longer than this is prose, even if it starts with a digit.
const LONGEST_FIGURE: usize = 24;

/// Rows under a header. Columns of figures are aligned to the right.
#[derive(Clone, Debug)]
pub struct Table {
    pub(super) header: Vec<String>,
    pub(super) rows: Vec<Vec<String>>,
    /// By row and column.
    pub(super) marks: BTreeMap<(usize, usize), Verdict>,
}

impl Table {
    /// A table with these column titles.
    pub fn new(header: impl IntoIterator<Item: ToString>) -> Self {
        let header = header.into_iter().map(|title| title.to_string()).collect();
        Self { header, rows: Vec::new(), marks: BTreeMap::new() }
    }

    /// Adds a row.
    pub fn row(&mut self, cells: impl IntoIterator<Item: ToString>) -> &mut Self {
        self.rows.push(cells.into_iter().map(|cell| cell.to_string()).collect());
        self
    }

    /// Gives a cell of the last row the colour of a verdict. Only the page has colours, so its text must say the same.
    pub fn mark(&mut self, column: usize, verdict: impl Into<Verdict>) -> &mut Self {
        self.marks.insert((self.rows.len().saturating_sub(1), column), verdict.into());
        self
    }

    /// The table as a terminal shows it.
    pub fn to_terminal(&self) -> String {
        let mut table = self.laid_out(str::to_owned);
        table.load_style(UTF8_FULL_CONDENSED).set_content_arrangement(ContentArrangement::Dynamic);
        table.set_width(terminal_width()).to_string()
    }

    pub(super) fn to_markdown(&self) -> String {
        self.laid_out(escape_markdown).load_style(ASCII_MARKDOWN).to_string()
    }

    pub(super) fn holds_figures(&self, column: usize) -> bool {
        let figures = self.cells(column).filter(|cell| cell.starts_with(|first: char| first.is_ascii_digit()));
        column > 0 && 2 * figures.count() >= self.rows.len() && !self.holds_prose(column)
    }

    pub(super) fn holds_prose(&self, column: usize) -> bool {
        self.cells(column).any(|cell| cell.len() > LONGEST_FIGURE)
    }

    fn cells(&self, column: usize) -> impl Iterator<Item = &String> {
        self.rows.iter().filter_map(move |row| row.get(column))
    }

    fn laid_out(&self, escape: fn(&str) -> String) -> comfy_table::Table {
        let escaped = |row: &Vec<String>| row.iter().map(|cell| escape(cell)).collect::<Vec<_>>();
        let mut table = comfy_table::Table::new();
        table.set_header(escaped(&self.header)).add_rows(self.rows.iter().map(escaped));
        for column in table.column_iter_mut().filter(|column| self.holds_figures(column.index)) {
            column.set_cell_alignment(CellAlignment::Right);
        }
        table
    }
}
