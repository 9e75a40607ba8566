//! The look that pgweir's lab reports and live page share: SVG charts and one stylesheet.
//!
//! A [`Figure`] is a grid of [`Panel`]s. The panels of a row share one legend and one scale, so that
//! "before" and "after" can be compared by eye. A figure can also show [`Ratio`]s, as bars.
//!
//! ```
//! use pgweir_chart::{Colour, Figure, Panel, Row, Series};
//!
//! let waiting = Series::steps("waiting", Colour::Red, [(0.0, 0.0), (1.0, 45.0), (2.0, 45.0)]);
//! let row = Row::new("seconds", "callers", [Panel::new("before", [waiting]).marker(1.5, "load ends")]);
//! assert!(Figure::new("Starvation").row(row).to_svg()?.starts_with("<svg"));
//! # Ok::<(), pgweir_chart::Error>(())
//! ```

mod axis;
mod canvas;
mod ratios;
mod rows;

use canvas::Screen;

/// The stylesheet for a page with these charts.
pub const STYLESHEET: &str = include_str!("page.css");

/// A figure could not be laid out.
#[derive(Debug, thiserror::Error)]
#[error("could not draw a chart: {0}")]
pub struct Error(#[from] plotters::drawing::DrawingAreaErrorKind<std::io::Error>);

/// Colours that stay apart for colour-blind readers, from Okabe and Ito's palette.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Colour {
    Blue,
    Green,
    Red,
    Orange,
    Purple,
    Grey,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Shape {
    Steps,
    FilledSteps,
    Line,
    Dots,
    Rings,
    Whiskers,
}

/// Named points, and how to draw them.
#[derive(Clone, Debug)]
pub struct Series {
    name: String,
    colour: Colour,
    shape: Shape,
    points: Vec<(f64, f64)>,
}

impl Series {
    /// A gauge, which keeps each value until the next.
    pub fn steps(name: &str, colour: Colour, points: impl IntoIterator<Item = (f64, f64)>) -> Self {
        Self::new(name, colour, Shape::Steps, points)
    }

    /// The same, shaded down to zero.
    pub fn filled_steps(name: &str, colour: Colour, points: impl IntoIterator<Item = (f64, f64)>) -> Self {
        Self::new(name, colour, Shape::FilledSteps, points)
    }

    /// Measurements joined by straight lines.
    pub fn line(name: &str, colour: Colour, points: impl IntoIterator<Item = (f64, f64)>) -> Self {
        Self::new(name, colour, Shape::Line, points)
    }

    /// One dot for each event.
    pub fn dots(name: &str, colour: Colour, points: impl IntoIterator<Item = (f64, f64)>) -> Self {
        Self::new(name, colour, Shape::Dots, points)
    }

    /// A ring around each point, to pick it out from another series.
    pub fn rings(name: &str, colour: Colour, points: impl IntoIterator<Item = (f64, f64)>) -> Self {
        Self::new(name, colour, Shape::Rings, points)
    }

    /// The spread of repeated measurements, each given as x, lowest and highest.
    pub fn whiskers(name: &str, colour: Colour, spreads: impl IntoIterator<Item = (f64, f64, f64)>) -> Self {
        Self::new(name, colour, Shape::Whiskers, spreads.into_iter().flat_map(|(x, low, high)| [(x, low), (x, high)]))
    }

    fn new(name: &str, colour: Colour, shape: Shape, points: impl IntoIterator<Item = (f64, f64)>) -> Self {
        let points = points.into_iter().filter(|(x, y)| x.is_finite() && y.is_finite()).collect();
        Self { name: name.to_owned(), colour, shape, points }
    }
}

/// One pair of axes.
#[derive(Clone, Debug)]
pub struct Panel {
    title: String,
    series: Vec<Series>,
    markers: Vec<(f64, String)>,
}

impl Panel {
    /// A panel whose later series are drawn over the earlier. The title may be empty.
    pub fn new(title: &str, series: impl IntoIterator<Item = Series>) -> Self {
        Self { title: title.to_owned(), series: series.into_iter().collect(), markers: Vec::new() }
    }

    /// Adds a dashed upright line. The label may be empty.
    #[must_use]
    pub fn marker(mut self, x: f64, label: &str) -> Self {
        self.markers.push((x, label.to_owned()));
        self
    }
}

/// Panels side by side.
#[derive(Clone, Debug)]
pub struct Row {
    x_title: String,
    y_title: String,
    panels: Vec<Panel>,
    x_range: Option<(f64, f64)>,
    y_scale: axis::Scale,
    separate_scales: bool,
}

impl Row {
    /// A row with these axis titles, whose y axis starts at zero.
    pub fn new(x_title: &str, y_title: &str, panels: impl IntoIterator<Item = Panel>) -> Self {
        let (x_title, y_title, panels) = (x_title.to_owned(), y_title.to_owned(), panels.into_iter().collect());
        Self { x_title, y_title, panels, x_range: None, y_scale: axis::Scale::Linear, separate_scales: false }
    }

    /// Fixes the x axis, which otherwise runs from zero to the last point.
    #[must_use]
    pub fn x_range(self, from: f64, to: f64) -> Self {
        Self { x_range: Some((from, to)), ..self }
    }

    /// Says that the y values are counts, so that no tick is a fraction.
    #[must_use]
    pub fn counts(self) -> Self {
        Self { y_scale: axis::Scale::Counts, ..self }
    }

    /// Says that the y values are seconds, and draws them on a logarithmic axis.
    #[must_use]
    pub fn log_seconds(self) -> Self {
        Self { y_scale: axis::Scale::LogSeconds, ..self }
    }

    /// Gives each panel a y axis of its own, for panels that are not to be compared.
    #[must_use]
    pub fn separate_scales(self) -> Self {
        Self { separate_scales: true, ..self }
    }
}

/// How many times one thing is another, with the range of the measurements.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub struct Ratio {
    pub label: String,
    pub value: f64,
    pub low: f64,
    pub high: f64,
    /// A second ratio, which is drawn as a ring.
    pub mark: Option<f64>,
}

/// Rows, or ratios, under a title.
#[derive(Clone, Debug)]
pub struct Figure {
    title: String,
    rows: Vec<Row>,
    ratios: Vec<Ratio>,
}

impl Figure {
    /// An empty figure. The title may be empty.
    pub fn new(title: &str) -> Self {
        Self { title: title.to_owned(), rows: Vec::new(), ratios: Vec::new() }
    }

    /// Adds a row at the bottom.
    #[must_use]
    pub fn row(mut self, row: Row) -> Self {
        self.rows.push(row);
        self
    }

    /// Adds a bar for each ratio. It is blue if its whole range is above 1, red if below, and otherwise grey.
    #[must_use]
    pub fn ratios(mut self, ratios: impl IntoIterator<Item = Ratio>) -> Self {
        self.ratios.extend(ratios);
        self
    }

    /// Its title.
    pub fn title(&self) -> &str {
        &self.title
    }

    /// The figure as an SVG document, in which every string is escaped.
    pub fn to_svg(&self) -> Result<String, Error> {
        self.draw(Screen::Wide, &self.title)
    }

    /// The figure for a page: one drawing for wide screens and one for phones, of which [`STYLESHEET`] shows one.
    /// The title is left to the page, where it can wrap.
    pub fn to_html(&self) -> Result<String, Error> {
        let (wide, narrow) = (self.draw(Screen::Wide, "")?, self.draw(Screen::Narrow, "")?);
        Ok(format!(r#"<div class="wide">{wide}</div><div class="narrow">{narrow}</div>"#))
    }

    fn draw(&self, screen: Screen, title: &str) -> Result<String, Error> {
        canvas::svg(screen, title, |canvas| {
            rows::draw(canvas, &self.rows)?;
            if self.ratios.is_empty() { Ok(()) } else { ratios::draw(canvas, &self.ratios) }
        })
    }
}
