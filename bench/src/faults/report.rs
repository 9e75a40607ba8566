//! The matrix, and then what was seen in each trial.

use super::{Cell, Contender, Fault, KNOWN_LIMIT, PGWEIR, POOL_SIZE};
use crate::report::{Report, Table};

/// `cells` has a row for each fault, with the pools in the order of `contenders`.
pub(super) fn of(faults: &[&Fault], contenders: &[Contender], cells: &[Cell], version: &str) -> Report {
    let verdict = |cell: &Cell| if cell.pass { "pass" } else { "✗ FAIL" };
    let title = |fault: &Fault| format!("{}. {}", fault.id, fault.name);
    let rows = || faults.iter().zip(cells.chunks(contenders.len()));
    let passed = |pool: &str| cells.iter().filter(|cell| cell.pool == pool && cell.pass).count();
    let score = |pool: &str| format!("{} of {}", passed(pool), faults.len());

    let mut report = Report::new("Faults: what the next user saw");
    report.summary("faults", cells).summary("postgres", version);
    let peers = contenders.iter().map(|contender| contender.name).filter(|name| *name != PGWEIR.name);
    let best_peer = peers.max_by_key(|name| passed(name));
    let beside = best_peer.map(|name| format!(", and the best of the other set-ups ({name}) {}", passed(name)));
    let failed = rows().filter(|(_, row)| row.iter().any(|cell| cell.pool == PGWEIR.name && !cell.pass));
    let failed = String::from_iter(failed.map(|(fault, _)| {
        let remedy = if fault.id == KNOWN_LIMIT { ", which needs a query_timeout" } else { "" };
        format!(" pgweir failed fault {} ({}){remedy}.", fault.id, fault.name)
    }));
    report.finding(
        format!(
            "On its defaults, pgweir survived {} faults{}.{failed}",
            score(PGWEIR.name),
            beside.unwrap_or_default()
        ),
        "To survive, a pool must leave its next user unharmed or give a prompt error that names the cause, and \
         pgweir's checks and clean-up are on unless you turn them off.",
    );

    let mut matrix = Table::new(["fault"].into_iter().chain(contenders.iter().map(|contender| contender.name)));
    matrix.row(["Survived".to_owned()].into_iter().chain(contenders.iter().map(|contender| score(contender.name))));
    for (fault, cells) in rows() {
        matrix.row([title(fault)].into_iter().chain(cells.iter().map(|cell| verdict(cell).to_owned())));
        for (cell, column) in cells.iter().zip(1..) {
            matrix.mark(column, cell.pass);
        }
    }
    let is_our_miss = |cell: &Cell| cell.pool == PGWEIR.name && !cell.pass && cell.id != KNOWN_LIMIT;
    let missed = Vec::from_iter(rows().filter(|(_, row)| row.iter().any(is_our_miss)).map(|(fault, _)| title(fault)));
    let observed = if missed.is_empty() { score(PGWEIR.name) } else { format!("it failed {}", missed.join("; ")) };
    let claim =
        format!("pgweir survives every fault on its defaults, but for {KNOWN_LIMIT}, which needs a query_timeout");
    report.table(matrix).check(&claim, missed.is_empty(), observed);

    let mut set_ups = Table::new(["pool", "settings"]);
    for contender in contenders {
        set_ups.row([contender.name, contender.settings]);
    }
    report.heading("The pools").text(format!("Pools of {POOL_SIZE}, on PostgreSQL {version}.")).table(set_ups);
    if contenders.len() == 1 {
        report.text("Build with `--features peers`, as `make faults` does, to try the other pools too.");
    }

    for (fault, cells) in rows() {
        let mut seen = Table::new(["pool", "result", "observed"]);
        for cell in cells {
            seen.row([cell.pool, verdict(cell), &cell.observed]).mark(1, cell.pass);
        }
        report.heading(title(fault)).text(format!("To pass: {}.", fault.right_result)).table(seen);
    }
    report
}
