//! A report as one HTML page that needs no other file.

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::{Block, Report, Table, machine};

impl Report {
    /// The contents of `report.html`.
    pub fn to_html(&self) -> String {
        let page = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    title { (self.title) }
                    style { (PreEscaped(pgweir_chart::STYLESHEET)) }
                }
                body {
                    h1 { (self.title) }
                    @if let Some(tally) = self.tally() {
                        p { span class={ "badge " (self.verdict()) } { (tally) } }
                    }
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
            Block::Table(table) => (render_table(table)),
            Block::Chart { caption, svg, .. } => figure { (PreEscaped(svg)) figcaption { (caption) } },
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

fn render_table(table: &Table) -> Markup {
    let figures = |column| table.holds_figures(column);
    html! {
        div.scrolls { table {
            thead {
                tr { @for (column, text) in table.header.iter().enumerate() { th.figure[figures(column)] { (text) } } }
            }
            tbody {
                @for row in &table.rows {
                    tr { @for (column, cell) in row.iter().enumerate() { td.figure[figures(column)] { (cell) } } }
                }
            }
        } }
    }
}
