//! The wait against the load, shortened.

use std::time::Duration;

use pgweir_bench::scenarios::wait::Wait;

#[tokio::test(flavor = "multi_thread")]
async fn more_callers_have_to_wait_at_the_highest_load_than_at_the_lowest() {
    let summary = Wait { duration: Duration::from_secs(2), seed: 1 }.run().await.unwrap().to_json();
    for pool in summary["points"].as_array().unwrap().chunks(6) {
        let [lowest, highest] = [0, 5].map(|place| pool[place]["waited_percent"].as_f64().unwrap());
        assert!(lowest < highest, "{pool:?}");
    }
}
