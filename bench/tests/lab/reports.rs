//! A report in each of its forms.

use pgweir_bench::report::{Report, Table, Verdict};

#[test]
fn markup_stays_text_in_html_and_markdown() {
    let markup = "<b>a|b</b> ```";
    let mut table = Table::new([markup]);
    table.row([markup]);
    let mut report = Report::new(markup);
    report.finding(markup, markup).heading(markup).text(markup).table(table).check(markup, true, markup);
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

#[test]
fn a_finding_gives_its_cause_only_while_every_check_passes() {
    let mut report = Report::new("");
    report.finding("It took 2 s.", "The lock was why.").check("a", true, "");
    let mut closing_after = |name, verdict: Verdict| report.check(name, verdict, "7").closing_words().unwrap();
    assert_eq!(closing_after("b", Verdict::Pass), "\nIt took 2 s. The lock was why.");
    assert_eq!(closing_after("c", Verdict::Inconclusive), "\nIt took 2 s. One check came out inconclusive: \"c\" (7).");
    assert_eq!(closing_after("d", Verdict::Fail), "\nIt took 2 s. One check failed: \"d\" (7).");
    assert_eq!(closing_after("e", Verdict::Fail), "\nIt took 2 s. Of the checks, 2 failed, starting with \"d\" (7).");
}

#[test]
fn a_marked_cell_takes_the_colour_of_its_verdict() {
    let mut table = Table::new(["", "right", "wrong"]);
    table.row(["a", "1", "0"]).row(["b", "1", "2"]).mark(2, false);
    let page = Report::new("").table(table).to_html();
    assert_eq!(page.matches(r#"fail""#).count(), 1);
    assert!(page.contains(r#"class="figure fail" data-title="wrong">2<"#), "{page}");
}
