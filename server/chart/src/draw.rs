//! Lays a figure out and draws it, with type large enough for a projector.

use plotters::coord::Shift;
use plotters::element::DashedPathElement;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use crate::axis::Axis;
use crate::{Colour, Error, Figure, Panel, Row, Series, Shape};

const WIDTH: u32 = 1280;
const TITLE_HEIGHT: u32 = 52;
const PANEL_TITLE_HEIGHT: u32 = 30;
const LEGEND_HEIGHT: u32 = 30;
const X_TITLE_HEIGHT: u32 = 24;
const TICKS_HEIGHT: u32 = 30;
const TICKS_WIDTH: u32 = 68;
const GUTTER: u32 = 18;
/// The plots share this height, down to a least height for each.
const PLOTS_HEIGHT: u32 = 400;
const LEAST_PLOT_HEIGHT: u32 = 150;

const INK: RGBColor = RGBColor(31, 41, 51);
const FAINT: RGBColor = RGBColor(97, 110, 124);
const GRID: RGBColor = RGBColor(228, 232, 237);

type Area<'svg> = DrawingArea<SVGBackend<'svg>, Shift>;
type Plot<'svg> = DrawingArea<SVGBackend<'svg>, Cartesian2d<Axis, Axis>>;

pub(crate) fn figure(figure: &Figure) -> Result<String, Error> {
    let plot_height = (PLOTS_HEIGHT / figure.rows.len().max(1) as u32).max(LEAST_PLOT_HEIGHT);
    let height_of = |row: &Row| {
        let x_title = if row.x_title.is_empty() { 0 } else { X_TITLE_HEIGHT };
        titles_height(row) + LEGEND_HEIGHT + plot_height + TICKS_HEIGHT + x_title
    };
    let title_height = if figure.title.is_empty() { 0 } else { TITLE_HEIGHT };
    let height = title_height + figure.rows.iter().map(height_of).sum::<u32>() + GUTTER / 2;

    let mut svg = String::new();
    {
        let page = SVGBackend::with_string(&mut svg, (WIDTH, height)).into_drawing_area();
        page.fill(&WHITE)?;
        page.draw_text(&figure.title, &bold(32, HPos::Left), (GUTTER as i32, 26))?;
        let mut top = title_height;
        for row in &figure.rows {
            draw_row(&page.clone().shrink((0, top), (WIDTH, height_of(row))), row, plot_height)?;
            top += height_of(row);
        }
        page.present()?;
    }
    Ok(svg)
}

fn titles_height(row: &Row) -> u32 {
    if row.panels.iter().all(|panel| panel.title.is_empty()) { 0 } else { PANEL_TITLE_HEIGHT }
}

fn draw_row(area: &Area<'_>, row: &Row, plot_height: u32) -> Result<(), Error> {
    let plot_top = titles_height(row) + LEGEND_HEIGHT;
    draw_legend(area, row, (plot_top - LEGEND_HEIGHT / 2) as i32)?;

    let last_x = points_of(&row.panels).map(|(x, _)| x).fold(0.0, f64::max);
    let (from, to) = row.x_range.unwrap_or((0.0, last_x * 1.03));
    let columns = area.split_evenly((1, row.panels.len().max(1)));
    for (panel, column) in row.panels.iter().zip(&columns) {
        let scaled_with = if row.separate_scales { std::slice::from_ref(panel) } else { &row.panels };
        let y_axis = Axis::covering(row.y_scale, points_of(scaled_with).map(|(_, y)| y));
        let (width, height) = column.dim_in_pixel();
        let middle = (width + TICKS_WIDTH - GUTTER) as i32 / 2;
        column.draw_text(&panel.title, &bold(25, HPos::Center), (middle, PANEL_TITLE_HEIGHT as i32 / 2))?;
        column.draw_text(&row.x_title, &font(20, &FAINT, HPos::Center), (middle, height as i32 - 14))?;

        let framed = column.clone().shrink((0, plot_top), (width - GUTTER, plot_height + TICKS_HEIGHT));
        let mut chart = ChartBuilder::on(&framed)
            .x_label_area_size(TICKS_HEIGHT)
            .y_label_area_size(TICKS_WIDTH)
            .build_cartesian_2d(Axis::between(from, to), y_axis)?;
        let mut mesh = chart.configure_mesh();
        mesh.x_labels(width as usize / 60)
            .y_labels(6)
            .disable_x_mesh()
            .light_line_style(TRANSPARENT)
            .max_light_lines(0);
        mesh.bold_line_style(GRID).axis_style(FAINT).label_style(font(19, &FAINT, HPos::Center)).draw()?;
        draw_panel(chart.plotting_area(), panel, y_axis)?;
    }
    Ok(())
}

fn points_of(panels: &[Panel]) -> impl Iterator<Item = (f64, f64)> {
    panels.iter().flat_map(|panel| &panel.series).flat_map(|series| series.points.iter().copied())
}

/// The y axis's title leads the legend, where it can be read without a tilt of the head.
fn draw_legend(area: &Area<'_>, row: &Row, y: i32) -> Result<(), Error> {
    // SVG leaves the font to the viewer, so a width can only be an estimate.
    let width_of = |text: &str| text.chars().count() as i32 * 9 + 26;
    area.draw_text(&row.y_title, &bold(21, HPos::Left), (GUTTER as i32, y))?;
    let mut x = GUTTER as i32 + width_of(&row.y_title) + 14;
    let mut listed = Vec::new();
    for series in row.panels.iter().flat_map(|panel| &panel.series).filter(|series| !series.points.is_empty()) {
        if listed.contains(&&series.name) {
            continue;
        }
        listed.push(&series.name);
        let colour = rgb(series.colour).filled();
        match series.shape {
            Shape::Dots => area.draw(&Circle::new((x + 13, y), 5, colour))?,
            Shape::Whiskers => area.draw(&Rectangle::new([(x + 12, y - 8), (x + 15, y + 8)], colour))?,
            _ => area.draw(&Rectangle::new([(x, y - 2), (x + 20, y + 3)], colour))?,
        }
        area.draw_text(&series.name, &font(21, &INK, HPos::Left), (x + 26, y))?;
        x += 20 + width_of(&series.name);
    }
    Ok(())
}

fn draw_panel(plot: &Plot<'_>, panel: &Panel, y_axis: Axis) -> Result<(), Error> {
    for series in &panel.series {
        draw_series(plot, series, y_axis.low)?;
    }
    let x_range = plot.get_x_range();
    for (x, label) in &panel.markers {
        plot.draw(&DashedPathElement::new([(*x, y_axis.low), (*x, y_axis.high)], 5, 4, FAINT))?;
        let near_the_end = (x - x_range.start) > 0.72 * (x_range.end - x_range.start);
        let (side, offset) = if near_the_end { (HPos::Right, -5) } else { (HPos::Left, 5) };
        let label = Text::new(label.clone(), (offset, 8), font(18, &FAINT, side));
        plot.draw(&(EmptyElement::at((*x, y_axis.high)) + label))?;
    }
    Ok(())
}

fn draw_series(plot: &Plot<'_>, series: &Series, floor: f64) -> Result<(), Error> {
    let (colour, points) = (rgb(series.colour), &series.points);
    let (Some(first), Some(last)) = (points.first(), points.last()) else { return Ok(()) };
    let dots =
        |radius: u32, style: ShapeStyle| points.iter().try_for_each(|at| plot.draw(&Circle::new(*at, radius, style)));
    match series.shape {
        Shape::Steps | Shape::FilledSteps => {
            let changes = points.windows(2).filter(|pair| pair[0].1 != pair[1].1);
            let corners = changes.flat_map(|pair| [(pair[1].0, pair[0].1), pair[1]]);
            let path: Vec<_> = [*first].into_iter().chain(corners).chain([*last]).collect();
            if series.shape == Shape::FilledSteps {
                let outline = [path.as_slice(), &[(last.0, floor), (first.0, floor)]].concat();
                plot.draw(&Polygon::new(outline, colour.mix(0.16)))?;
            }
            // Gauges often coincide, and a thinner line on top leaves the one below in sight.
            let thickness = if series.colour == Colour::Grey { 6 } else { 2 };
            plot.draw(&PathElement::new(path, colour.stroke_width(thickness)))?;
        }
        Shape::Line => {
            plot.draw(&PathElement::new(points.clone(), colour.stroke_width(3)))?;
            dots(4, colour.filled())?;
        }
        Shape::Dots if points.len() < 50 => dots(5, colour.mix(0.8).filled())?,
        Shape::Dots => dots(2, colour.mix(0.8).filled())?,
        Shape::Whiskers => {
            points.chunks(2).try_for_each(|ends| plot.draw(&PathElement::new(ends, colour.stroke_width(3))))?;
        }
    }
    Ok(())
}

fn font(size: u32, colour: &'static RGBColor, side: HPos) -> TextStyle<'static> {
    ("Helvetica, Arial, sans-serif", size).into_font().color(colour).pos(Pos::new(side, VPos::Center))
}

fn bold(size: u32, side: HPos) -> TextStyle<'static> {
    let plain = font(size, &INK, side);
    TextStyle { font: plain.font.style(FontStyle::Bold), ..plain }
}

fn rgb(colour: Colour) -> RGBColor {
    match colour {
        Colour::Blue => RGBColor(0, 114, 178),
        Colour::Green => RGBColor(0, 158, 115),
        Colour::Red => RGBColor(213, 94, 0),
        Colour::Orange => RGBColor(230, 159, 0),
        Colour::Purple => RGBColor(204, 121, 167),
        Colour::Grey => RGBColor(190, 197, 206),
    }
}
