//! Draws ratios as bars that start at 1. The scale is logarithmic, so twice and half are equally long.

use plotters::prelude::*;
use plotters::style::text_anchor::HPos;

use crate::canvas::{Canvas, FAINT, INK, Screen, rgb};
use crate::{Colour, Error, Ratio};

pub(crate) fn draw(canvas: &mut Canvas<'_>, ratios: &[Ratio]) -> Result<(), Error> {
    let screen = canvas.screen;
    // Zero and infinity have no place on this scale. They get their label and their figure, but no bar.
    let logs = || {
        ratios
            .iter()
            .flat_map(|ratio| [ratio.low, ratio.high, ratio.mark.unwrap_or(1.0)])
            .map(f64::ln)
            .filter(|log| log.is_finite())
    };
    let (least, most) = (logs().fold(-0.2, f64::min), logs().fold(0.2, f64::max));
    let (left, middle) = (screen.gutter() as i32, screen.line() as i32 / 2);
    let figures_end = screen.ticks_width() as i32
        + match screen {
            Screen::Wide => left + ratios.iter().map(|ratio| screen.width_of(&ratio.label)).max().unwrap_or(0),
            Screen::Narrow => 0,
        };
    let (from, to) = (f64::from(figures_end + 12), f64::from(screen.width() - screen.gutter()));
    let x = |ratio: f64| (from + (ratio.ln().clamp(least, most) - least) / (most - least) * (to - from)) as i32;

    canvas.take(screen.line()).draw_text("1×", &screen.font(&FAINT, HPos::Center), (x(1.0), middle))?;
    for &Ratio { ref label, value, low, high, mark } in ratios {
        let mut line = canvas.take(screen.line());
        line.draw_text(label, &screen.font(&INK, HPos::Left), (left, middle))?;
        if screen == Screen::Narrow {
            line = canvas.take(screen.line());
        }
        let decimals = if value < 10.0 { 2 } else { 0 };
        line.draw_text(&format!("{value:.decimals$}×"), &screen.bold(HPos::Right), (figures_end, middle))?;
        line.draw(&PathElement::new([(x(1.0), 0), (x(1.0), 2 * middle)], FAINT))?;
        if value.ln().is_finite() {
            let colour = match (low > 1.0, high < 1.0) {
                (true, _) => Colour::Blue,
                (_, true) => Colour::Red,
                _ => Colour::Grey,
            };
            line.draw(&Rectangle::new([(x(1.0), middle - 8), (x(value), middle + 8)], rgb(colour).filled()))?;
            line.draw(&PathElement::new([(x(low), middle), (x(high), middle)], INK.stroke_width(2)))?;
        }
        if let Some(mark) = mark.filter(|mark| mark.ln().is_finite()) {
            line.draw(&Circle::new((x(mark), middle), 5, INK.stroke_width(2)))?;
        }
    }
    Ok(())
}
