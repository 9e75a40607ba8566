//! A report in each of its forms.

use pgweir_bench::report::{Report, Table, Verdict};

#[test]
fn markup_stays_text_in_html_and_markdown() {
    let markup = "<b>a|b</b> ```";
    let mut table = Table::new([markup]);
    table.row([markup]);
    let mut report = Report::new(markup);
    report.heading(markup).text(markup).table(table).check(markup, true, markup);
    assert!(!report.to_html().contains("<b>"));
    assert!(!report.to_markdown().contains("<b>") && !report.to_markdown().contains("a|b"));
    assert!(report.code(markup).to_markdown().contains("````text\n<b>a|b</b> ```\n````"));
}

#[test]
fn the_verdict_is_the_worst_of_any_check_in_any_section() {
    let (mut whole, mut part) = (Report::new("whole"), Report::new("part"));
    assert_eq!(whole.check("a", true, "").verdict(), Verdict::Pass);
    assert_eq!(whole.check("b", Verdict::Inconclusive, "").verdict(), Verdict::Inconclusive);
    part.check("c", false, "");
    let summary = whole.section("part", part).to_json();
    assert_eq!((&summary["verdict"], &summary["checks"][2]["pass"]), (&"fail".into(), &false.into()));
}
