//! A report as one HTML page that needs no other file.

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::{Block, Report, Table, machine};

const MOST_COLUMNS_ON_A_PHONE: usize = 6;
/// Longer figures, such as the four gauges, would run into their neighbours.
const LONGEST_ON_A_PHONE: usize = 10;

impl Report {
    /// The contents of `report.html`.
    pub fn to_html(&self) -> String {
        let page = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    link rel="icon" href="data:,";
                    title { (self.title) }
                    style { (PreEscaped(pgweir_chart::STYLESHEET)) }
                }
                body {
                    header {
                        h1 { (self.title) }
                        @if let Some(tally) = self.tally() { span class={ "badge " (self.verdict()) } { (tally) } }
                    }
                    @if let Some(finding) = self.two_sentences() { p.finding { (finding) } }
                    @for block in &self.blocks { (render(block)) }
                    footer { "Measured on: " (machine()) "." }
                }
            }
        };
        page.into_string()
    }
}

fn render(block: &Block) -> Markup {
    html! {
        @match block {
            Block::Heading { depth: 2, text } => h2 { (text) },
            Block::Heading { text, .. } => h3 { (text) },
            Block::Text(text) => p { (text) },
            Block::Code(text) => pre { (text) },
            Block::Table(table) => (table.to_html()),
            Block::Chart { title, caption, html, .. } => figure {
                figcaption { b { (title) "." } " " (caption) }
                (PreEscaped(html))
            },
            Block::Checks(checks) => ul.checks {
                @for check in checks {
                    li {
                        span class={ "badge " (check.verdict) } { (check.verdict) }
                        span { (check.name) small { (check.observed) } }
                    }
                }
            },
        }
    }
}

impl Table {
    /// The table as a page shows it.
    pub fn to_html(&self) -> Markup {
        let columns = 0..self.header.len();
        let figures = Vec::from_iter(columns.clone().map(|column| self.holds_figures(column)));
        let prose = Vec::from_iter(columns.map(|column| self.holds_prose(column)));
        let fits_a_phone = self.header.len() <= MOST_COLUMNS_ON_A_PHONE && !prose.iter().skip(1).any(|prose| *prose);
        let classes = |row: usize, column: usize| {
            let kind = match (figures[column], prose[column]) {
                (true, _) => "figure",
                (_, true) => "prose",
                _ => "word",
            };
            self.marks.get(&(row, column)).map_or(kind.to_owned(), |verdict| format!("{kind} {verdict}"))
        };
        let is_long_figure = |(cell, is_figure): (&String, &bool)| *is_figure && cell.len() > LONGEST_ON_A_PHONE;
        html! {
            table.records[!fits_a_phone] {
                thead { tr { @for (title, figure) in self.header.iter().zip(&figures) { th.figure[*figure] { (title) } } } }
                tbody {
                    @for (row, cells) in self.rows.iter().enumerate() {
                        tr.records[cells.iter().zip(&figures).any(is_long_figure)] {
                            @for (column, (cell, title)) in cells.iter().zip(&self.header).enumerate() {
                                td class=(classes(row, column)) data-title=(title) { (cell) }
                            }
                        }
                    }
                }
            }
        }
    }
}
