//! Proves the workshop on its solution. Nothing here builds the learner's pool.

use std::path::Path;
use std::process::Command;
use std::sync::{LazyLock, Mutex};
use std::thread;

use pgweir_rig::Postgres;
use pgweir_workshop::steps::{STEPS, Step};
use pgweir_workshop::{Examiner, Outcome};

const WORKSHOP: &str = env!("CARGO_BIN_EXE_workshop");

static SERVER: LazyLock<Postgres> =
    LazyLock::new(|| Postgres::builder().setting("max_connections", 300).start().unwrap());

/// The tests that use a server start many processes, so they take turns.
static TURN: Mutex<()> = Mutex::new(());

fn examine(stage: usize, step: &Step) -> Vec<Outcome> {
    Examiner::new(&SERVER, WORKSHOP.into(), vec![format!("--solution={stage}").into()]).examine(step).unwrap()
}

fn output(arguments: &str) -> Result<String, String> {
    let mut command = Command::new(WORKSHOP);
    let output = command.args(arguments.split(' ')).current_dir(env!("CARGO_TARGET_TMPDIR")).output().unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    if output.status.success() { Ok(text) } else { Err(text) }
}

#[test]
fn the_solution_to_each_step_passes_that_step_and_all_before_it() {
    let _turn = TURN.lock();
    for stage in 1..=STEPS.len() {
        for outcome in STEPS[..stage].iter().flat_map(|step| examine(stage, step)) {
            assert_eq!(outcome.fault, None, "after step {stage}: {}", outcome.name);
        }
    }
}

/// Before step 1 there is only the learner's file, which `.ci/run` tests.
#[test]
fn every_test_of_a_step_fails_with_an_explanation_before_that_steps_solution() {
    let _turn = TURN.lock();
    // Most of these failures are a wait that runs out, so the steps wait side by side.
    thread::scope(|scope| {
        for step in &STEPS[1..] {
            scope.spawn(move || {
                for Outcome { name, fault, .. } in examine(step.number - 1, step) {
                    let fault = fault.unwrap_or_else(|| panic!("\"{name}\" passes before step {}", step.number));
                    let is_accident =
                        ["panicked", "crashed", "blocked its thread"].iter().any(|sign| fault.contains(sign));
                    assert!(!is_accident, "{name}: {fault}");
                }
            });
        }
    });
}

#[test]
fn every_mishap_breaks_the_first_pool_and_the_last_survives_it_or_says_why() {
    const UNHARMED: &str = "is served, as postgres";
    let _turn = TURN.lock();
    let fates = |text: &str, pool: &str| -> [String; 6] {
        let fates = text.lines().filter_map(|line| Some(line.trim().strip_prefix(pool)?.trim().to_owned()));
        Vec::from_iter(fates).try_into().unwrap()
    };
    let (first, last) = (output("--mishaps --solution 1").unwrap(), output("--mishaps --solution").unwrap());
    assert!(fates(&first, "solution").iter().all(|fate| fate != UNHARMED), "{first}");
    for (pool, of_the_leak) in [("solution", "a leak was reported"), ("pgweir", "probably a leak")] {
        for (number, fate) in (1..).zip(fates(&last, pool)) {
            assert!(fate.contains(if number == 3 { of_the_leak } else { UNHARMED }), "{last}");
        }
    }
}

#[test]
fn every_step_has_a_page_and_hints_that_open_one_at_a_time_and_end_at_its_solution() {
    for Step { number, title, page, .. } in STEPS {
        let page = std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("steps").join(page)).unwrap();
        assert!(page.starts_with(&format!("# Step {number}: {title}\n")), "{page}");

        let (mut command, mut hints) = (format!("--hint {number}"), 0);
        while command.starts_with("--hint") {
            let hint = output(&command).unwrap();
            assert!(!hint.contains("<summary>"), "{hint}");
            command = hint.rsplit('"').nth(1).unwrap().to_owned();
            hints += 1;
        }
        assert!(hints >= 2 && command == format!("--show {number}"), "step {number}: {hints} hints, then {command}");
        let shown = output(&command).unwrap();
        assert!(shown.contains("fn ") && !shown.contains(&format!("Step {}:", number + 1)), "{shown}");
    }
}

#[test]
fn a_step_or_hint_that_does_not_exist_is_refused_in_words() {
    for (arguments, expected) in
        [("--hint", "--hint 3.1"), ("--hint x", "--hint 3.1"), ("--hint 3.9", "no hint 3.9"), ("--show 0", "1..=8")]
    {
        let error = output(arguments).unwrap_err();
        assert!(error.contains(expected), "{arguments}: {error}");
    }
}
