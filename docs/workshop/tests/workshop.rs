//! Proves both tracks on their solutions. Nothing here builds the learner's code.

use std::path::Path;
use std::process::Command;
use std::sync::{LazyLock, Mutex};
use std::{fs, thread};

use pgweir_rig::Postgres;
use pgweir_workshop::{Examiner, Outcome, POOL, Step, Track, WIRE, start_server};

const WORKSHOP: &str = env!("CARGO_BIN_EXE_workshop");
const TRACKS: [&Track; 2] = [&POOL, &WIRE];

static SERVER: LazyLock<Postgres> = LazyLock::new(|| start_server().unwrap());

/// The tests that use a server start many processes, so they take turns.
static TURN: Mutex<()> = Mutex::new(());

/// Runs a step's tests on the track's solution as it stands after `stage`.
fn examine(track: &Track, stage: &Step, step: &Step) -> Vec<Outcome> {
    let arguments = format!("{}--solution={}", track.flag, stage.id);
    Examiner::new(&SERVER, WORKSHOP.into(), arguments.split(' ').map(Into::into).collect()).examine(step).unwrap()
}

fn output(arguments: &str) -> Result<String, String> {
    let mut command = Command::new(WORKSHOP);
    let output = command.args(arguments.split(' ')).current_dir(env!("CARGO_TARGET_TMPDIR")).output().unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    if output.status.success() { Ok(text) } else { Err(text) }
}

fn read(path: impl AsRef<Path>) -> String {
    fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(path)).unwrap()
}

#[test]
fn the_solution_to_each_step_passes_that_step_and_all_before_it() {
    let _turn = TURN.lock();
    thread::scope(|scope| {
        for track in TRACKS {
            scope.spawn(move || {
                for (place, stage) in track.steps.iter().enumerate() {
                    for outcome in track.steps[..=place].iter().flat_map(|step| examine(track, stage, step)) {
                        assert_eq!(outcome.fault, None, "the {} after step {}: {}", track.noun, stage.id, outcome.name);
                    }
                }
            });
        }
    });
}

/// Before step 1 there is only the learner's file, which `.ci/run` tests.
#[test]
fn every_test_of_a_step_fails_with_an_explanation_before_that_steps_solution() {
    let _turn = TURN.lock();
    for track in TRACKS {
        // Most of these failures are a wait that runs out, so the steps wait side by side.
        thread::scope(|scope| {
            for (before, step) in track.steps.iter().zip(&track.steps[1..]) {
                scope.spawn(move || {
                    for Outcome { name, fault, .. } in examine(track, before, step) {
                        let fault = fault.unwrap_or_else(|| panic!("\"{name}\" passes before step {}", step.id));
                        let is_accident =
                            ["panicked", "crashed", "blocked its thread"].iter().any(|sign| fault.contains(sign));
                        assert!(!is_accident, "{name}: {fault}");
                    }
                });
            }
        });
    }
}

#[test]
fn the_solutions_pool_passes_every_step_on_the_solutions_connection() {
    let _turn = TURN.lock();
    for outcome in POOL.steps.iter().flat_map(|step| examine(&WIRE, WIRE.steps.last().unwrap(), step)) {
        assert_eq!(outcome.fault, None, "{}", outcome.name);
    }
}

#[test]
fn a_failure_in_the_wire_track_shows_the_last_messages_and_names_that_tracks_page() {
    let _turn = TURN.lock();
    let text = output("--wire --solution 5 --step 6").unwrap_err();
    for expected in ["server -> client  DataRow \"for the caller who left\"", "wire/6-dropped.md", "--wire --hint 6.1"]
    {
        assert!(text.contains(expected), "{text}");
    }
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
fn every_step_has_a_page_that_links_to_a_lesson_and_hints_that_open_one_at_a_time_and_end_at_its_solution() {
    for track in TRACKS {
        for (place, Step { id, title, page, .. }) in track.steps.iter().enumerate() {
            let page = read(Path::new(track.pages).join(page));
            assert!(page.starts_with(&format!("# Step {id}: {title}\n")) && page.contains("](../../course/"), "{page}");

            let (mut command, mut hints) = (format!("{}--hint {id}", track.flag), 0);
            while command.contains("--hint") {
                let hint = output(&command).unwrap();
                assert!(!hint.contains("<summary>"), "{hint}");
                command = hint.rsplit('"').nth(1).unwrap().to_owned();
                hints += 1;
            }
            assert!(hints >= 2 && command == format!("{}--show {id}", track.flag), "{hints} hints, then {command}");
            let shown = output(&command).unwrap();
            let gives_away = |later: &Step| shown.contains(&format!("Step {}:", later.id));
            assert!(shown.contains("fn ") && !track.steps[place + 1..].iter().any(gives_away), "{shown}");
        }
    }
}

#[test]
fn no_step_after_the_first_adds_more_than_fifty_lines_of_code_and_no_solution_has_four_hundred_in_all() {
    for track in TRACKS {
        for step in &track.steps[1..] {
            let shown = output(&format!("{}--show {}", track.flag, step.id)).unwrap();
            let added = shown.lines().filter_map(|line| line.strip_prefix('+')).map(str::trim);
            let count = added.filter(|line| !line.is_empty() && !line.starts_with("//")).count();
            println!("step {} of the {} adds {count} lines", step.id, track.noun);
            assert!((1..=50).contains(&count));
        }
        assert!(read(format!("solution/{}.rs", track.noun)).lines().count() < 400);
    }
}

#[test]
fn a_number_stands_for_both_halves_of_its_step() {
    let shown = output("--show 3").unwrap();
    assert!(shown.contains("+        // Step 3a:") && shown.contains("+        // Step 3b:"), "{shown}");
    assert!(output("--hint 3.2").unwrap().starts_with("Hint 3a.2"));
    assert!(output("--hint 3B").unwrap().starts_with("Hint 3b.1"));
}

#[test]
fn a_step_or_hint_that_does_not_exist_is_refused_in_words() {
    for (arguments, expected) in [
        ("--hint", "--hint 2.1"),
        ("--wire --hint x", "--wire --hint 2.1"),
        ("--hint 4.9", "no hint 4.9"),
        ("--show 0", "1, 2, 3a, 3b, 4"),
        ("--wire --solution 8", "no step \"8\""),
        ("--solution --step 3c", "no step \"3c\""),
        ("--watch --step 9", "no step \"9\""),
        ("--watch --solution", "cannot be used with"),
    ] {
        let error = output(arguments).unwrap_err();
        assert!(error.contains(expected), "{arguments}: {error}");
    }
}
