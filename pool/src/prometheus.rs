//! The pool's metrics for Prometheus, under OpenTelemetry's `db.client.connection.*` names.
//!
//! Serve [`render`] with [`CONTENT_TYPE`], or add a [`Collector`] to a registry that you already have:
//!
//! ```
//! # fn run(pool: pgweir::Pool) -> prometheus::Result<()> {
//! prometheus::register(Box::new(pgweir::prometheus::Collector::new([pool])))
//! # }
//! ```
//!
//! OpenTelemetry may still change these names, so they are all in this file. What it has no name for
//! starts with `pgweir_`.

use std::collections::HashSet;
use std::time::Duration;

use prometheus::TextEncoder;
use prometheus::core::Desc;
use prometheus::proto::{Bucket, Counter, Gauge, Histogram, LabelPair, Metric, MetricFamily, MetricType};

use crate::{Cause, Pool, QueueMode, RetireReason, Timings};

/// The `Content-Type` of what [`render`] returns.
pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

const POOL_NAME: &str = "db_client_connection_pool_name";
const BUCKETS: [f64; 16] =
    [0.0001, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0];

/// One pool's metrics in Prometheus's text format. For several, see [`Collector::render`].
pub fn render(pool: &Pool) -> String {
    Collector::new([pool.clone()]).render()
}

/// Reports on pools whenever its registry is gathered. It keeps them open.
#[derive(Debug)]
pub struct Collector {
    pools: Vec<(String, Pool)>,
    descriptions: Vec<Desc>,
}

impl Collector {
    /// Give the pools different [names](crate::Builder::name). One whose name is taken is reported as `name#2`, and so on.
    pub fn new(pools: impl IntoIterator<Item = Pool>) -> Self {
        let mut taken = HashSet::new();
        let with_name = |pool: Pool| {
            let mut names =
                std::iter::once(pool.name().to_owned()).chain((2..).map(|n| format!("{}#{n}", pool.name())));
            (names.find(|name| taken.insert(name.clone())).unwrap_or_default(), pool.clone())
        };
        let pools: Vec<_> = pools.into_iter().map(with_name).collect();
        // One description for each pool is enough for a registry to notice a name used twice.
        let describe = |(name, _): &(String, Pool)| {
            let labels = [(POOL_NAME.to_owned(), name.clone())].into();
            Desc::new("pgweir_pool".into(), "A pool".into(), Vec::new(), labels).expect("the names are valid")
        };
        Self { descriptions: pools.iter().map(describe).collect(), pools }
    }

    /// The same series that a registry would gather, in Prometheus's text format.
    pub fn render(&self) -> String {
        let families = prometheus::core::Collector::collect(self);
        let text = TextEncoder::new().encode_to_string(&families).expect("every family has a name and a metric");
        // promtool keeps the ending `_count` for histograms, and lets only an untyped metric off.
        text.replacen("# TYPE db_client_connection_count gauge", "# TYPE db_client_connection_count untyped", 1)
    }
}

impl prometheus::core::Collector for Collector {
    fn desc(&self) -> Vec<&Desc> {
        self.descriptions.iter().collect()
    }

    fn collect(&self) -> Vec<MetricFamily> {
        let mut families = Families::default();
        self.pools.iter().for_each(|(name, pool)| families.add_pool(name, pool));
        families.all
    }
}

#[derive(Default)]
struct Families {
    all: Vec<MetricFamily>,
    pool_name: String,
}

enum Value<'timings> {
    Gauge(usize),
    Count(u64),
    Seconds(Duration),
    TotalSeconds(Duration),
    Histogram(&'timings Timings),
}

impl Families {
    fn add_pool(&mut self, name: &str, pool: &Pool) {
        use Value::{Count, Gauge, Histogram, Seconds, TotalSeconds};

        name.clone_into(&mut self.pool_name);
        let (metrics, diagnosis) = (pool.metrics(), pool.diagnose());
        let status = diagnosis.status;
        let newest_first = status.queue_mode == QueueMode::NewestFirst;
        // A counter must never fall, and a lease that is still out may be taken back without ever being counted.
        let in_sql = metrics.hold_returned_in_sql;
        let outside_sql = metrics.hold_returned.sum().saturating_sub(in_sql);
        for (name, help, value) in [
            ("db_client_connection_max", "The most connections allowed", Gauge(status.max_size)),
            ("db_client_connection_idle_max", "The most idle connections allowed", Gauge(status.max_size)),
            ("db_client_connection_idle_min", "Connections kept open with no work", Gauge(status.min_idle)),
            ("db_client_connection_pending_requests", "Callers waiting for a connection", Gauge(status.waiting)),
            ("db_client_connection_timeouts_total", "Acquires that timed out", Count(metrics.timed_out)),
            ("db_client_connection_create_time_seconds", "Time to open a connection", Histogram(&metrics.connect)),
            ("db_client_connection_wait_time_seconds", "Time in acquire, however it ended", Histogram(&metrics.wait)),
            (
                "db_client_connection_use_time_seconds",
                "Time from acquire to release",
                Histogram(&metrics.hold_returned),
            ),
            ("pgweir_waiting_at_limits", "Waiting callers whom a limit holds back", Gauge(status.waiting_at_limits)),
            ("pgweir_connecting", "Connects in flight", Gauge(status.connecting)),
            ("pgweir_maintenance", "Connections being pinged, cleaned or closed", Gauge(status.maintenance)),
            ("pgweir_overdue_leases", "Leases past the leak threshold", Gauge(metrics.overdue)),
            ("pgweir_oldest_lease_seconds", "The age of the oldest lease", Seconds(diagnosis.oldest)),
            ("pgweir_newest_first", "1 while old waiters step aside for fresh ones", Gauge(newest_first.into())),
            ("pgweir_hold_in_sql_seconds_total", "Hold time spent waiting on the server", TotalSeconds(in_sql)),
            ("pgweir_hold_outside_sql_seconds_total", "The rest of hold time", TotalSeconds(outside_sql)),
            ("pgweir_connect_failures_total", "Connects that failed", Count(metrics.connect_failures)),
            ("pgweir_leak_reports_total", "Leak warnings logged", Count(metrics.leak_reports)),
        ] {
            self.add(name, help, None, value);
        }
        let (system, help) = (Some(("db_system_name", "postgresql")), "Time that a statement waited on the server");
        self.add("db_client_operation_duration_seconds", help, system, Histogram(&metrics.statement));
        for (state, count) in [("idle", status.idle), ("used", status.active)] {
            let label = Some(("db_client_connection_state", state));
            self.add("db_client_connection_count", "Connections in each state", label, Gauge(count));
        }
        for (outcome, count) in [
            ("acquired", metrics.acquired),
            ("timed_out", metrics.timed_out),
            ("refused", metrics.refused),
            ("cancelled", metrics.cancelled),
            ("failed", metrics.failed),
        ] {
            self.add("pgweir_acquires_total", "Acquires by how they ended", Some(("outcome", outcome)), Count(count));
        }
        for reason in RetireReason::ALL {
            let count = Count(metrics.retired(reason));
            self.add("pgweir_retired_total", "Connections retired", Some(("reason", &reason.to_string())), count);
        }
        for cause in Cause::ALL {
            let holds = Gauge(diagnosis.has(cause).into());
            self.add(
                "pgweir_diagnosis",
                "1 for each cause in the current diagnosis",
                Some(("cause", &cause.to_string())),
                holds,
            );
        }
    }

    fn add(&mut self, name: &str, help: &str, label: Option<(&str, &str)>, value: Value<'_>) {
        let labels = [(POOL_NAME, self.pool_name.as_str())].into_iter().chain(label).map(|(name, value)| {
            let mut pair = LabelPair::default();
            pair.set_name(name.to_owned());
            pair.set_value(value.to_owned());
            pair
        });
        let mut metric = Metric::from_label(labels.collect());
        let kind = value.write_to(&mut metric);
        match self.all.iter_mut().find(|family| family.name() == name) {
            Some(family) => family.mut_metric().push(metric),
            None => {
                let mut family = MetricFamily::default();
                family.set_name(name.to_owned());
                family.set_help(help.to_owned());
                family.set_field_type(kind);
                family.set_metric(vec![metric]);
                self.all.push(family);
            }
        }
    }
}

impl Value<'_> {
    fn write_to(self, metric: &mut Metric) -> MetricType {
        let (kind, number) = match self {
            Self::Gauge(count) => (MetricType::GAUGE, count as f64),
            Self::Seconds(time) => (MetricType::GAUGE, time.as_secs_f64()),
            Self::Count(count) => (MetricType::COUNTER, count as f64),
            Self::TotalSeconds(time) => (MetricType::COUNTER, time.as_secs_f64()),
            Self::Histogram(timings) => {
                metric.set_histogram(histogram(timings));
                return MetricType::HISTOGRAM;
            }
        };
        if kind == MetricType::COUNTER {
            let mut counter = Counter::default();
            counter.set_value(number);
            metric.set_counter(counter);
        } else {
            let mut gauge = Gauge::default();
            gauge.set_value(number);
            metric.set_gauge(gauge);
        }
        kind
    }
}

fn histogram(timings: &Timings) -> Histogram {
    let bucket = |seconds| {
        let mut bucket = Bucket::default();
        bucket.set_upper_bound(seconds);
        bucket.set_cumulative_count(timings.count_up_to(Duration::from_secs_f64(seconds)));
        bucket
    };
    let mut histogram = Histogram::default();
    histogram.set_sample_count(timings.count());
    histogram.set_sample_sum(timings.sum().as_secs_f64());
    histogram.set_bucket(BUCKETS.map(bucket).into());
    histogram
}
