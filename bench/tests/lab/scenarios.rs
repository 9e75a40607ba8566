//! Each scenario, shortened: it passes, and each of its checks fails without the fix or without the fault.

use crate::support::{Finished, run, start};

const STARVE: &str =
    "--pool 2 --workers 16 --slow 400ms --slow-rate 16 --ping-rate 5 --duration 4s --timeout 200ms --max-waiters 4";
const LEAK: &str =
    "--pool 4 --rate 20 --fail-every 8 --timeout 500ms --leak-threshold 500ms --reclaim-after 800ms --duration 4s";
const STALE: &str = "--pool 2 --server-limit 1s --idle 2500ms --lifetime 500ms";
const HOLD: &str = "--pool 4 --rate 25 --rows 4 --decorate 250ms --duration 4s --timeout 3s";
const LOCKS: &str = "--pool 3 --rate 25 --call 2400ms --duration 3s --timeout 700ms --lock-timeout 50ms";
const STORM: &str = "--pool 6 --query 150ms --client-timeout 600ms --timeout 300ms --rate 20 --burst-rate 120 \
    --burst-at 1s --burst 1s --recovery 3500ms --duration 7s";
const SIZE: &str = "--cores 1 --spindles 0 --max-pool 4 --rounds 1 --duration 200ms";

/// `harmless` are flags under which the fault does not arise. The three runs mostly sleep, so they overlap.
fn passes_and_every_check_can_fail(scenario: &str, flags: &str, harmless: &str) -> Finished {
    let [fixed, unfixed, faultless] = ["", "--no-fix", harmless]
        .map(|more| start(&format!("{scenario} {flags} {more}"), &[]))
        .map(|running| running.finish());
    fixed.assert_ended(0, "Verdict: pass");
    unfixed.assert_ended(1, "Verdict: fail");
    faultless.assert_ended(1, "Verdict: fail");
    for finished in [&fixed, &unfixed, &faultless] {
        leads_with_its_finding_and_then_its_chart(finished);
    }
    let failed = [unfixed.checks("fail"), faultless.checks("fail")].concat();
    for check in fixed.checks("pass") {
        assert!(failed.contains(&check), "nothing makes this check fail: {check}");
    }
    for run in fixed.summary()["runs"].as_array().unwrap() {
        let count = |outcome: &str| run["requests"][outcome].as_u64().unwrap();
        assert_eq!(count("sent"), count("ok") + count("rejected") + count("failed") + count("timed_out"));
    }
    fixed
}

/// The terminal ends on the same finding, and a failed run does not claim that the repair worked.
fn leads_with_its_finding_and_then_its_chart(finished: &Finished) {
    let report = finished.file("report.md").replace('\\', "");
    let [_title, finding, chart] = report.split("\n\n").take(3).collect::<Vec<_>>()[..] else { panic!("{report}") };
    assert!(chart.starts_with("!["), "{report}");
    assert!(Vec::from_iter(finished.output.split_whitespace()).join(" ").ends_with(finding), "{}", finished.output);
    assert_eq!(finding.ends_with(")."), finished.summary()["verdict"] != "pass", "{finding}");
}

fn run_names(finished: &Finished) -> Vec<String> {
    finished.summary()["runs"].as_array().unwrap().iter().map(|run| run["name"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn starvation_fills_the_workers_until_the_timeout_is_short() {
    let finished = passes_and_every_check_can_fail("starve", STARVE, "--slow 5ms");
    assert_eq!(run_names(&finished), ["before", "after", "bulkhead", "fair"]);
    let rejected = &finished.summary()["runs"][1]["requests"]["rejected"];
    assert!(finished.file("report.md").contains(&format!("turning away {rejected} of")));
    assert!(finished.file("report.md").contains("/fast rejected"));
    let before = &finished.summary()["runs"][0];
    assert_eq!(before["peak"], serde_json::json!({ "active": 2, "idle": 0, "total": 2, "waiting": 14 }));

    let requests = finished.file("requests.csv");
    let schedule_of = |run: &str| -> Vec<Vec<&str>> {
        requests
            .lines()
            .filter(|line| line.starts_with(run))
            .map(|line| line.split(',').skip(1).take(2).collect())
            .collect()
    };
    assert_eq!(schedule_of("before").len() as u64, before["requests"]["sent"]);
    assert_eq!(schedule_of("before"), schedule_of("after"));
    assert!(finished.file("gauges.csv").starts_with("run,at_ms,restarts,backends,active,idle,total,waiting,"));
    assert!(finished.file("report.html").contains("<svg"));
    assert!(finished.file("starve.svg").starts_with("<svg"));
    assert!(finished.file("report.md").contains("](starve.svg)"));
}

#[test]
fn a_leak_outlasts_a_restart_and_a_bigger_pool_but_not_a_guard() {
    let finished = passes_and_every_check_can_fail("leak", LEAK, "--fail-every 1000");
    assert_eq!(run_names(&finished), ["before", "restart", "bigger", "reclaim", "after"]);
    assert!(finished.output.contains("let job = jobs.open(pool.acquire().await?);"), "{}", finished.output);
}

#[test]
fn stale_connections_fail_requests_unless_they_are_recycled_or_validated() {
    let finished = passes_and_every_check_can_fail("stale", STALE, "--server-limit 1m");
    assert_eq!(run_names(&finished).len(), 8);
}

#[test]
fn a_long_hold_fails_most_requests_and_releasing_first_fails_none() {
    passes_and_every_check_can_fail("hold", HOLD, "--rate 1");
}

#[test]
fn a_blocked_migration_fills_a_pool_of_any_size_and_its_blocker_is_named() {
    let finished = passes_and_every_check_can_fail("locks", LOCKS, "--call 1ms");
    assert_eq!(run_names(&finished), ["before", "bigger", "lock-timeout", "after"]);
}

#[test]
fn retries_keep_arrival_order_down_after_a_burst_but_not_the_adaptive_queue() {
    let finished = passes_and_every_check_can_fail("storm", STORM, "--burst-rate 20");
    assert_eq!(run_names(&finished), ["before", "after", "short-timeout"]);
    let requests = finished.file("requests.csv");
    let attempts = |run: &str, number: &str| {
        requests.lines().filter(|line| line.starts_with(run) && line.rsplit(',').next() == Some(number)).count()
    };
    assert_eq!([attempts("before", "1"), attempts("after", "1")], [240, 240]);
    assert!(attempts("before", "4") > 0 && attempts("before", "5") == 0);
}

/// Whether the formula is right depends on the machine and on what else it is doing, so this asks only
/// for what holds anywhere.
#[test]
fn sizing_on_instinct_fails_the_checks_against_double() {
    let finished = run(&format!("size {SIZE} --max-pool 48 --duration 400ms --no-fix"), &[]);
    finished.assert_ended(1, "(1 × 2) + 0 = 2");
    let failed = finished.checks("fail");
    assert_eq!(failed.iter().filter(|check| check.contains("less time inside the database")).count(), 2, "{failed:?}");
    assert!(failed.iter().any(|check| check.contains("lower latency")), "{}", finished.output);
    assert_eq!(run_names(&finished), ["formula", "double", "formula-contended", "double-contended"]);
}

#[test]
fn a_statement_that_never_saturates_is_not_given_the_formulas_size() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "\u{feff}-- saved on Windows\r\nselect 1;\r\nselect pg_sleep(0.05);\r\n").unwrap();
    let finished = run(&format!("size {SIZE} --max-pool 8 --duration 500ms --sql"), &[file.path().to_str().unwrap()]);
    finished.assert_ended(1, "raise --max-pool");
    assert!(finished.checks("fail").iter().any(|check| check.contains("peak throughput")), "{}", finished.output);
}

#[test]
fn the_lab_opens_with_before_and_after_and_closes_with_the_levers() {
    let flags = [
        "--starve=--duration 300ms --slow 50ms",
        "--leak=--duration 200ms",
        &format!("--size={SIZE}"),
        "--stale=--idle 10ms --pool 1",
        "--hold=--duration 200ms --rows 1",
        "--locks=--duration 200ms --call 10ms --pool 1",
        "--storm=--query 1ms --burst-at 50ms --burst 50ms --recovery 50ms --duration 200ms",
    ];
    let finished = run("lab", &flags);
    // Loads this short exhaust nothing, and the lab must say so.
    finished.assert_ended(1, "Verdict: fail");
    leads_with_its_finding_and_then_its_chart(&finished);
    let report = finished.file("report.md");
    let parts = [
        "starve before",
        "leak after",
        "## Starvation",
        "## A leak",
        "## Sizing",
        "## Stale",
        "## A long hold",
        "## Locks",
        "## A retry storm",
        "## Which lever",
    ];
    assert!(parts.map(|part| report.find(part).unwrap_or_else(|| panic!("no {part}"))).is_sorted());
    for scenario in ["starve", "leak", "size", "stale", "hold", "locks", "storm"] {
        assert!(report.contains(&format!("]({scenario}/{scenario}.svg)")));
        assert!(finished.file(&format!("{scenario}/{scenario}.svg")).starts_with("<svg"));
        assert!(finished.summary()[scenario]["runs"].is_array());
    }
}

#[test]
fn the_pool_names_each_fault_in_its_errors_in_its_log_and_when_asked() {
    let loads = "impatient-clients,first-rush-of-leaks,payment-gateway,leaked-row,helper-takes,resolvers,blocking,\
                 low-role,slow-tokens,rotated,leader-election";
    run("diagnose --parallel 12 --only", &[loads]).assert_ended(0, "12 of 12");
}
