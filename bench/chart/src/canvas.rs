//! An SVG that is filled from the top down, and its type and colours.
//!
//! A figure is laid out twice. Scaling the wide drawing down to a phone would leave its text 4 px high.

use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use crate::{Colour, Error};

// `page.css` finds these three, and the blue of a series, by their values, to swap them in dark mode.
pub(crate) const INK: RGBColor = RGBColor(0x1F, 0x29, 0x33);
pub(crate) const FAINT: RGBColor = RGBColor(0x61, 0x6E, 0x7C);
pub(crate) const GRID: RGBColor = RGBColor(0xE4, 0xE8, 0xED);

pub(crate) type Area<'svg> = DrawingArea<SVGBackend<'svg>, Shift>;

/// What a drawing is laid out for. All sizes are in the SVG's pixels.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Screen {
    /// A laptop or a projector.
    Wide,
    /// A phone.
    Narrow,
}

impl Screen {
    pub fn width(self) -> u32 {
        self.choose(1280, 360)
    }

    /// The height of a line of text.
    pub fn line(self) -> u32 {
        self.choose(28, 24)
    }

    pub fn gutter(self) -> u32 {
        self.choose(14, 2)
    }

    /// The room for the labels of a y axis.
    pub fn ticks_width(self) -> u32 {
        self.choose(72, 58)
    }

    /// SVG leaves the font to the viewer, so this can only be an estimate.
    pub fn width_of(self, text: &str) -> i32 {
        text.chars().count() as i32 * self.choose(9, 7) as i32
    }

    pub fn font(self, colour: &'static RGBColor, side: HPos) -> TextStyle<'static> {
        let font = ("Helvetica, Arial, sans-serif", self.choose(21, 17)).into_font();
        font.color(colour).pos(Pos::new(side, VPos::Center))
    }

    pub fn bold(self, side: HPos) -> TextStyle<'static> {
        let plain = self.font(&INK, side);
        TextStyle { font: plain.font.style(FontStyle::Bold), ..plain }
    }

    fn choose(self, wide: u32, narrow: u32) -> u32 {
        match self {
            Self::Wide => wide,
            Self::Narrow => narrow,
        }
    }
}

pub(crate) struct Canvas<'svg> {
    pub screen: Screen,
    page: Area<'svg>,
    used: u32,
}

impl<'svg> Canvas<'svg> {
    /// The next strip of the page, at its full width.
    pub fn take(&mut self, height: u32) -> Area<'svg> {
        self.used += height;
        self.page.clone().shrink((0, self.used - height), (self.screen.width(), height))
    }

    /// Takes a line and puts each text over the middle of its column's plot, unless all are empty.
    pub fn centred_in_columns(&mut self, texts: &[&str], style: &TextStyle<'_>) -> Result<(), Error> {
        if texts.iter().all(|text| text.is_empty()) {
            return Ok(());
        }
        let screen = self.screen;
        for (text, column) in texts.iter().zip(self.take(screen.line()).split_evenly((1, texts.len()))) {
            let middle = (column.dim_in_pixel().0 + screen.ticks_width() - screen.gutter()) / 2;
            column.draw_text(text, style, (middle as i32, screen.line() as i32 / 2))?;
        }
        Ok(())
    }
}

/// An SVG document that is as tall as what `draw` puts in it, under the title if there is one.
pub(crate) fn svg(
    screen: Screen,
    title: &str,
    draw: impl Fn(&mut Canvas<'_>) -> Result<(), Error>,
) -> Result<String, Error> {
    let attempt = |height: u32| -> Result<(String, u32), Error> {
        let mut svg = String::new();
        let page = SVGBackend::with_string(&mut svg, (screen.width(), height)).into_drawing_area();
        page.fill(&WHITE)?;
        let mut canvas = Canvas { screen, page, used: 0 };
        if !title.is_empty() {
            let bold = screen.bold(HPos::Left);
            let large = TextStyle { font: bold.font.resize(32.0), ..bold };
            canvas.take(52).draw_text(title, &large, (screen.gutter() as i32, 26))?;
        }
        draw(&mut canvas)?;
        canvas.page.present()?;
        let used = canvas.used;
        drop(canvas);
        Ok((svg, used))
    };
    // plotters needs the height before anything is drawn, so a first attempt on a very tall page measures it.
    let (_, height) = attempt(u16::MAX.into())?;
    Ok(attempt(height)?.0)
}

pub(crate) fn rgb(colour: Colour) -> RGBColor {
    match colour {
        Colour::Blue => RGBColor(0, 114, 178),
        Colour::Green => RGBColor(0, 158, 115),
        Colour::Red => RGBColor(213, 94, 0),
        Colour::Orange => RGBColor(230, 159, 0),
        Colour::Purple => RGBColor(204, 121, 167),
        Colour::Grey => RGBColor(160, 169, 180),
    }
}
