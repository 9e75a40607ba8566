//! pgweir survives each fault of the matrix and a short soak, and the faults do catch a pool without its safeguards.

use std::rc::Rc;
use std::time::Duration;

use pgweir::{Pool, Validation};
use pgweir_bench::faults::{Arena, Contender, FAULTS, Outcome, PGWEIR};
use pgweir_bench::report::Verdict;
use pgweir_bench::soak;
use tokio::sync::RwLock;

/// Tests share their machine, so each deadline is stretched. It stays far short of what a pool without the
/// safeguard takes, and `pgweir-bench faults` holds pgweir to the real ones.
const SLACK: u32 = 3;
const MEASURES_MEMORY: usize = 16;

/// The process's memory can be measured only while no other test is using any.
static PROCESS: RwLock<()> = RwLock::const_new(());

async fn trial(id: usize, contender: Contender) -> Outcome {
    let _alone = if id == MEASURES_MEMORY { Some(PROCESS.write().await) } else { None };
    let _shared = if id == MEASURES_MEMORY { None } else { Some(PROCESS.read().await) };
    Arena::start(SLACK).await.unwrap().trial(&FAULTS[id - 1], contender).await.unwrap()
}

macro_rules! survives {
    ($($id:literal $name:ident,)*) => {
        $(#[tokio::test]
        async fn $name() {
            let outcome = trial($id, PGWEIR).await;
            assert!(outcome.pass, "wanted: {}\nobserved: {}", FAULTS[$id - 1].right_result, outcome.observed);
        })*
    };
}

survives! {
    1 a_query_succeeds_just_after_the_idle_backends_are_terminated,
    2 queries_succeed_after_the_servers_idle_timeout,
    3 a_query_succeeds_when_idle_connections_are_black_holed,
    4 queries_succeed_after_a_nat_forgets_idle_connections,
    5 service_resumes_as_soon_as_a_restarted_server_is_back,
    6 each_kind_of_failed_connect_names_its_cause,
    7 a_transaction_left_open_is_rolled_back_with_no_further_borrow,
    8 no_session_state_reaches_the_next_borrower,
    9 dropped_queries_stop_on_the_server,
    10 cancelled_acquires_cost_no_connections,
    11 a_leak_is_traced_to_its_line,
    12 a_nested_acquire_is_traced_to_both_lines,
    13 a_cached_statement_survives_an_added_column,
    14 callers_past_the_cap_are_refused_at_once,
    15 the_server_keeps_a_bounded_number_of_statements,
    16 a_huge_rows_buffer_is_given_back,
    17 a_poolers_goodbye_doubles_no_write,
    19 statements_that_wait_for_a_migration_give_its_new_column,
    20 writes_resume_when_a_late_name_is_put_right,
    21 a_silent_address_is_passed_over,
}

/// On its defaults pgweir waits for as long as a middlebox keeps acknowledging, and the matrix reports that.
#[tokio::test]
async fn a_query_that_is_black_holed_as_it_runs_is_ended_by_a_query_timeout() {
    let impatient = Contender {
        open: |url, size| {
            let pool = Pool::builder(url).ignore_environment().max_size(size);
            Ok(Rc::new(pool.query_timeout(Duration::from_secs(3)).build()?))
        },
        ..PGWEIR
    };
    let outcome = trial(18, impatient).await;
    assert!(outcome.pass, "{}", outcome.observed);
}

#[tokio::test]
async fn the_faults_catch_a_pool_whose_safeguards_are_off() {
    let unguarded = Contender {
        open: |url, size| {
            let pool = Pool::builder(url).ignore_environment().max_size(size).validation(Validation::Off);
            Ok(Rc::new(pool.reset_session(false).max_waiters(1_000_000).build()?))
        },
        ..PGWEIR
    };
    for id in [4, 8, 14] {
        let outcome = trial(id, unguarded).await;
        assert!(!outcome.pass, "fault {id} was passed: {}", outcome.observed);
    }
}

async fn assert_a_short_soak_passes(pgbouncer: bool, failover: bool) {
    let _shared = PROCESS.read().await;
    let report =
        soak::run(soak::Options { duration: Duration::from_secs(12), seed: 1, pgbouncer, failover }).await.unwrap();
    assert_ne!(report.verdict(), Verdict::Fail, "{}", report.to_terminal());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_short_soak_loses_nothing_and_crosses_nothing() {
    assert_a_short_soak_passes(false, false).await;
}

#[cfg(feature = "external-tools")]
#[tokio::test(flavor = "multi_thread")]
async fn a_short_soak_through_a_pgbouncer_that_is_killed_and_drained_loses_and_doubles_nothing() {
    assert_a_short_soak_passes(true, false).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_short_soak_across_promotions_doubles_no_write_and_misses_no_notification_in_silence() {
    assert_a_short_soak_passes(false, true).await;
}
