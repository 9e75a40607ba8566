//! Figures made from awkward data.

use pgweir_chart::{Colour, Figure, Panel, Ratio, Row, Series};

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

#[test]
fn on_a_phone_each_stacked_panel_is_named_after_its_column() {
    let row = |titles: [&str; 2]| Row::new("", "", titles.map(|title| Panel::new(title, [])));
    let html = Figure::new("").row(row(["before", "after"])).row(row(["", ""])).to_html().unwrap();
    let (wide, narrow) = html.split_once(r#"class="narrow""#).unwrap();
    assert_eq!([wide, narrow].map(|svg| svg.matches("after").count()), [1, 2]);
}

#[test]
fn a_ratio_is_coloured_only_if_its_whole_range_is_on_one_side_of_one() {
    let draw = |value, low, high| {
        Figure::new("").ratios([Ratio { label: "<b>".into(), value, low, high, mark: Some(0.5) }]).to_html()
    };
    let (blue, red) = ("#0072B2", "#D55E00");
    for (value, low, high, expected) in [
        (2.0, 1.5, 100.0, [true, false]),
        (0.5, 0.0, 0.9, [false, true]),
        (1.2, 0.9, 1.3, [false, false]),
        (f64::INFINITY, 2.0, f64::INFINITY, [false, false]),
    ] {
        let html = draw(value, low, high).unwrap();
        assert_eq!([blue, red].map(|colour| html.contains(colour)), expected, "{value}");
        assert!(!html.contains("<b>"));
    }
}
