//! Figures made from awkward data.

use pgweir_chart::{Colour, Figure, Panel, Row, Series};

#[test]
fn markup_in_any_string_stays_text() {
    let markup = "<script>&";
    let panel = Panel::new(markup, [Series::line(markup, Colour::Blue, [(1.0, 1.0)])]).marker(0.5, markup);
    let svg = Figure::new(markup).row(Row::new(markup, markup, [panel])).to_svg().unwrap();
    assert!(!svg.contains("<script"));
    assert_eq!(svg.matches("&lt;script&gt;&amp;").count(), 6);
}

#[test]
fn empty_zero_and_infinite_data_still_draw() {
    for points in [vec![], vec![(0.0, 0.0)], vec![(1.0, f64::NAN), (f64::INFINITY, 1.0)]] {
        let row = Row::new("x", "y", [Panel::new("", [Series::filled_steps("a", Colour::Red, points)])]);
        let figure = Figure::new("").row(row.clone()).row(row.clone().counts()).row(row.log_seconds());
        let svg = figure.to_svg().unwrap();
        assert!(svg.trim_end().ends_with("</svg>") && !svg.contains("NaN"), "{svg}");
    }
}

#[test]
fn the_panels_of_a_row_share_a_scale_unless_told_otherwise() {
    let panel = |height| Panel::new("", [Series::steps("a", Colour::Red, [(1.0, height)])]);
    let row = Row::new("", "", [panel(400.0), panel(3.0)]);
    let ticks_at_400 = |row| Figure::new("").row(row).to_svg().unwrap().lines().filter(|line| *line == "400").count();
    assert_eq!(ticks_at_400(row.clone()), 2);
    assert_eq!(ticks_at_400(row.separate_scales()), 1);
}
