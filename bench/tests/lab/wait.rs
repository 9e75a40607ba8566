//! The wait against the load, shortened.

use std::time::Duration;

use pgweir_bench::report::Verdict;
use pgweir_bench::scenarios::wait::Wait;

#[tokio::test(flavor = "multi_thread")]
async fn more_callers_have_to_wait_at_the_highest_load_than_at_the_lowest() {
    let summary = Wait { duration: Duration::from_secs(2), seed: 1 }.run().await.unwrap().to_json();
    for pool in summary["points"].as_array().unwrap().chunks(6) {
        let [lowest, highest] = [0, 5].map(|place| pool[place]["waited_percent"].as_f64().unwrap());
        assert!(lowest < highest, "{pool:?}");
    }
}

#[tokio::test]
async fn a_run_that_is_kept_from_the_processor_says_that_its_figures_do_not_hold() {
    let wait = Wait { duration: Duration::from_millis(500), seed: 1 };
    // The runtime has one thread, and this takes it away as other work on a busy machine would.
    let interfere = async {
        loop {
            tokio::time::sleep(Duration::from_millis(50)).await;
            std::thread::sleep(Duration::from_millis(50));
        }
    };
    let report = tokio::select! { report = wait.run() => report.unwrap(), never = interfere => never };
    assert_eq!(report.verdict(), Verdict::Inconclusive);
    let words = report.closing_words().unwrap().replace('\n', " ");
    assert!(words.contains("too busy for these figures to hold") && !words.contains("spare capacity"), "{words}");
}
