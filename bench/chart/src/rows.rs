//! Draws a row of panels under its legend.

use plotters::element::DashedPathElement;
use plotters::prelude::*;
use plotters::style::text_anchor::HPos;

use crate::axis::Axis;
use crate::canvas::{Canvas, FAINT, GRID, INK, Screen, rgb};
use crate::{Colour, Error, Panel, Row, Series, Shape};

/// The rows of a figure share this height, so that it fits a laptop's screen, down to a least height for each.
const PLOTS_HEIGHT: u32 = 350;
const LEAST_PLOT_HEIGHT: u32 = 125;

type Plot<'svg> = DrawingArea<SVGBackend<'svg>, Cartesian2d<Axis, Axis>>;

pub(crate) fn draw(canvas: &mut Canvas<'_>, rows: &[Row]) -> Result<(), Error> {
    let (Some(top), Some(bottom)) = (rows.first(), rows.last()) else { return Ok(()) };
    let plot_height = (PLOTS_HEIGHT / rows.len() as u32).max(LEAST_PLOT_HEIGHT);
    for row in rows {
        match canvas.screen {
            Screen::Wide => {
                draw_titles(canvas, &row.panels)?;
                draw_legend(canvas, row)?;
                draw_plots(canvas, row, &row.panels, plot_height)?;
                draw_x_titles(canvas, &row.x_title, row.panels.len())?;
            }
            // Stacked panels no longer form columns, so each repeats the titles at the ends of its column.
            Screen::Narrow => {
                draw_legend(canvas, row)?;
                for (index, panel) in row.panels.chunks(1).enumerate() {
                    let titled = if panel[0].title.is_empty() { top.panels.get(index..=index) } else { None };
                    draw_titles(canvas, titled.unwrap_or(panel))?;
                    draw_plots(canvas, row, panel, LEAST_PLOT_HEIGHT)?;
                }
                draw_x_titles(canvas, if row.x_title.is_empty() { &bottom.x_title } else { &row.x_title }, 1)?;
            }
        }
    }
    Ok(())
}

fn draw_titles(canvas: &mut Canvas<'_>, panels: &[Panel]) -> Result<(), Error> {
    let titles: Vec<_> = panels.iter().map(|panel| panel.title.as_str()).collect();
    canvas.centred_in_columns(&titles, &canvas.screen.bold(HPos::Center))
}

fn draw_x_titles(canvas: &mut Canvas<'_>, title: &str, columns: usize) -> Result<(), Error> {
    canvas.centred_in_columns(&vec![title; columns], &canvas.screen.font(&FAINT, HPos::Center))
}

/// The y axis's title leads the legend, where it can be read without a tilt of the head.
fn draw_legend(canvas: &mut Canvas<'_>, row: &Row) -> Result<(), Error> {
    let screen = canvas.screen;
    let (mut line, y) = (canvas.take(screen.line()), screen.line() as i32 / 2);
    line.draw_text(&row.y_title, &screen.bold(HPos::Left), (screen.gutter() as i32, y))?;
    let mut x = screen.gutter() as i32 + screen.width_of(&row.y_title) + 30;
    let mut listed = Vec::new();
    for series in row.panels.iter().flat_map(|panel| &panel.series).filter(|series| !series.points.is_empty()) {
        if listed.contains(&&series.name) {
            continue;
        }
        listed.push(&series.name);
        let width = 20 + screen.width_of(&series.name);
        if x + width > screen.width() as i32 {
            (line, x) = (canvas.take(screen.line()), screen.gutter() as i32);
        }
        let colour = rgb(series.colour).filled();
        match series.shape {
            Shape::Dots => line.draw(&Circle::new((x + 9, y), 5, colour))?,
            Shape::Rings => line.draw(&Circle::new((x + 9, y), 6, rgb(series.colour).stroke_width(3)))?,
            Shape::Whiskers => line.draw(&Rectangle::new([(x + 9, y - 8), (x + 12, y + 8)], colour))?,
            _ => line.draw(&Rectangle::new([(x, y - 2), (x + 15, y + 3)], colour))?,
        }
        line.draw_text(&series.name, &screen.font(&INK, HPos::Left), (x + 20, y))?;
        x += width + 12;
    }
    Ok(())
}

/// Draws some of the row's panels side by side.
fn draw_plots(canvas: &mut Canvas<'_>, row: &Row, panels: &[Panel], plot_height: u32) -> Result<(), Error> {
    let screen = canvas.screen;
    let last_x = points_of(&row.panels).map(|(x, _)| x).fold(0.0, f64::max);
    let (from, to) = row.x_range.unwrap_or((0.0, last_x * 1.03));
    let columns = canvas.take(plot_height + screen.line()).split_evenly((1, panels.len().max(1)));
    for (panel, column) in panels.iter().zip(&columns) {
        let scaled_with = if row.separate_scales { std::slice::from_ref(panel) } else { &row.panels };
        let y_axis = Axis::covering(row.y_scale, points_of(scaled_with).map(|(_, y)| y));
        let mut chart = ChartBuilder::on(column)
            .margin_right(screen.gutter() + 6)
            .x_label_area_size(screen.line())
            .y_label_area_size(screen.ticks_width())
            .build_cartesian_2d(Axis::between(from, to), y_axis)?;
        let mut mesh = chart.configure_mesh();
        mesh.x_labels(column.dim_in_pixel().0 as usize / 55).y_labels(6).disable_x_mesh().max_light_lines(0);
        mesh.bold_line_style(GRID).axis_style(FAINT).label_style(screen.font(&FAINT, HPos::Center)).draw()?;
        draw_panel(chart.plotting_area(), panel, y_axis, screen)?;
    }
    Ok(())
}

fn points_of(panels: &[Panel]) -> impl Iterator<Item = (f64, f64)> {
    panels.iter().flat_map(|panel| &panel.series).flat_map(|series| series.points.iter().copied())
}

fn draw_panel(plot: &Plot<'_>, panel: &Panel, y_axis: Axis, screen: Screen) -> Result<(), Error> {
    for series in &panel.series {
        draw_series(plot, series, y_axis.low)?;
    }
    let x_range = plot.get_x_range();
    for (x, label) in &panel.markers {
        plot.draw(&DashedPathElement::new([(*x, y_axis.low), (*x, y_axis.high)], 5, 4, FAINT))?;
        let near_the_end = (x - x_range.start) > 0.72 * (x_range.end - x_range.start);
        let (side, offset) = if near_the_end { (HPos::Right, -5) } else { (HPos::Left, 5) };
        let label = Text::new(label.clone(), (offset, 8), screen.font(&FAINT, side));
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
        Shape::Rings => dots(10, colour.stroke_width(3))?,
        Shape::Whiskers => {
            points.chunks(2).try_for_each(|ends| plot.draw(&PathElement::new(ends, colour.stroke_width(3))))?;
        }
    }
    Ok(())
}
