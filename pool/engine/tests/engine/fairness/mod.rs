//! The default queue beside arrival order, on named loads and on random ones.
//!
//! Run with `--nocapture` to see the figures. `PGWEIR_FAIRNESS_SEEDS=FIRST..END` chooses other random loads.

mod load;

use std::sync::Mutex;

use fastrand::Rng;
use load::Time::{Between, Exponential, Fixed, LongTailed};
use load::{Class, Load, Score, WEB, goodput};
use pgweir_engine::QueueOrder::{Adaptive, Fifo};

type Figure = fn(&[Score]) -> f64;

const PATIENT: load::Time = Fixed(60_000);

fn web(rate: f64) -> Class {
    Class { rate, ..WEB }
}

fn load(classes: &[Class]) -> Load {
    Load { size: 10, stall: 0, classes: classes.to_vec(), counted: 12_000..66_000 }
}

fn first_answered(scores: &[Score]) -> f64 {
    scores[0].percent_answered()
}

#[test]
fn each_named_load_is_served_as_the_guarantees_say() {
    let quick = Class { statement: Fixed(5), patience: Fixed(500), ..WEB };
    let slow = Class { statement: Between(1_500, 2_500), patience: Fixed(10_000), ..web(8.0) };
    let after_burst = Class { burst: Some((600.0, None)), ..WEB };
    let jobs = Class { loops: 20, statement: Between(25, 75), patience: PATIENT, ..web(0.0) };
    let crowd = |loops, patience| Class { loops, patience, ..web(0.0) };
    let quitters = Class { statement: Fixed(40), ..crowd(150, Between(0, 4_000)) };
    let spread = Class { steps: 3, gap: 150, patience: Fixed(1_500), ..web(100.0) };
    let rows: [(&str, Load, Figure, f64); 15] = [
        ("twice capacity", load(&[web(400.0)]), goodput, 94.0),
        ("a quick route beside a slow flood", load(&[quick, slow]), first_answered, 88.0),
        ("a quiet tenant beside a noisy one", load(&[web(30.0), web(500.0)]), first_answered, 95.0),
        ("web beside job loops, after a burst", load(&[after_burst, jobs]), first_answered, 95.0),
        (
            "keep-alive clients, after a lock",
            Load { stall: 1_500, ..load(&[crowd(170, WEB.patience)]) },
            first_answered,
            95.0,
        ),
        ("3 statements", load(&[Class { steps: 3, ..web(133.0) }]), goodput, 89.0),
        ("5 statements", load(&[Class { steps: 5, statement: Fixed(25), ..web(120.0) }]), goodput, 76.0),
        ("3 statements, 150 ms apart", load(&[spread]), goodput, 19.0),
        (
            "3 statements from one line",
            load(&[Class { steps: 3, steps_share_a_line: true, ..web(133.0) }]),
            goodput,
            14.0,
        ),
        ("a patient crowd beside a flood", load(&[crowd(600, PATIENT), web(400.0)]), first_answered, 77.0),
        (
            "short bursts at 80% load",
            load(&[Class { burst: Some((2_500.0, Some(4_000))), ..web(100.0) }]),
            first_answered,
            80.0,
        ),
        (
            "quiet beside a flood that leaves at random",
            load(&[web(30.0), Class { patience: Exponential(300), ..web(500.0) }]),
            first_answered,
            99.0,
        ),
        (
            "a crowd beside quitters",
            load(&[Class { statement: Fixed(40), ..crowd(450, PATIENT) }, quitters]),
            first_answered,
            100.0,
        ),
        ("1,000 labels at twice capacity", load(&[Class { labels: 1_000, ..web(400.0) }]), goodput, 90.0),
        // Its share is half of the pool.
        ("twice the capacity of a limit", load(&[Class { limit: Some(5), ..web(200.0) }]), goodput, 47.0),
    ];
    let mut misses = Vec::new();
    for (name, load, figure, least) in rows {
        let [fifo, fair] = [Fifo, Adaptive].map(|order| figure(&load.run(order)));
        println!("{name:45} arrival order {fifo:5.1}, default {fair:5.1}");
        misses.extend((fair < least).then_some(name));
    }
    assert!(misses.is_empty(), "{misses:?}");
}

/// Any trouble in it is over 15 s before the counting starts.
fn random_load(seed: u64) -> Load {
    fn pick<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
        choices[random.usize(..choices.len())]
    }
    let random = &mut Rng::with_seed(seed);
    let (size, count, hold) =
        (pick(random, &[2, 5, 10, 30]), pick(random, &[1, 2, 2, 3]), pick(random, &[20, 50, 150]));
    let demand = pick(random, &[0.7, 0.9, 1.2, 2.0, 3.0]);
    let mut class = |_| {
        let (mean, steps) = (hold * pick(random, &[1, 2, 2, 4]) / 2, pick(random, &[1, 1, 1, 2, 4]));
        let statement = pick(
            random,
            &[Fixed(mean), Fixed(mean), Between(mean / 2, mean * 3 / 2), Exponential(mean), LongTailed(mean)],
        );
        let limit = pick(random, &[300, 1_000, 1_000, 2_000, 4_000]).max(4 * mean * steps as u64);
        let patience = pick(
            random,
            &[Fixed(limit), Fixed(limit), Fixed(limit), Between(limit / 2, limit), Exponential(limit), PATIENT],
        );
        let (class, capacity) = (
            Class { statement, patience, steps, labels: pick(random, &[1, 1, 1, 5]), ..WEB },
            1_000.0 * size as f64 / (mean * steps as u64) as f64,
        );
        if random.u8(..4) == 0 {
            return Class {
                rate: 0.0,
                loops: size * pick(random, &[1, 2, 5, 15]),
                think: pick(random, &[0, 0, 200]),
                ..class
            };
        }
        let burst = random.bool().then_some((4.0 * capacity, None));
        Class { rate: capacity * demand / f64::from(count), burst, retries: pick(random, &[0, 0, 0, 2]), ..class }
    };
    let classes = (0..count).map(&mut class).collect();
    Load { size, stall: pick(random, &[0, 0, 2_000]), classes, counted: 19_000..43_000 }
}

#[derive(Default)]
struct Findings {
    starved: Vec<u64>,
    /// The loads that arrival order serves in full, once their trouble is over.
    recovered: usize,
    /// Those of them on which a class loses by the equal shares, whether or not there was trouble.
    shared_out: Vec<u64>,
    /// Those on which the trouble has left a trace.
    stuck: Vec<u64>,
    /// The default's goodput where that of arrival order is under a half: with no labels, and with some.
    after_collapse: [Vec<f64>; 2],
}

fn judge(seed: u64, findings: &Mutex<Findings>) {
    let load = random_load(seed);
    let [fifo, fair] = [Fifo, Adaptive].map(|order| load.run(order));
    let lines: usize = load.classes.iter().map(|class| class.steps * class.labels).sum();
    // It gets under half of what arrival order gave it, and under half of one line's equal share.
    let is_starved = |(fifo, fair): (&Score, &Score)| {
        fair.percent_answered() < fifo.percent_answered() / 2.0 && fair.goodput < 50.0 / lines as f64
    };
    let has_recovered = fifo.iter().all(|score| score.percent_answered() >= 99.0);
    let untroubled = (has_recovered && fair.iter().any(|score| score.percent_answered() < 95.0)).then(|| {
        let classes = load.classes.iter().map(|&class| Class { burst: None, ..class }).collect();
        Load { stall: 0, classes, ..load.clone() }.run(Adaptive)
    });
    let mut findings = findings.lock().unwrap();
    findings.starved.extend(fifo.iter().zip(&fair).any(is_starved).then_some(seed));
    findings.recovered += usize::from(has_recovered);
    if let Some(untroubled) = untroubled {
        let is_worse = |(calm, fair): (&Score, &Score)| fair.percent_answered() < calm.percent_answered() - 10.0;
        if untroubled.iter().zip(&fair).any(is_worse) { &mut findings.stuck } else { &mut findings.shared_out }
            .push(seed);
    }
    let has_labels = load.classes.iter().any(|class| class.labels > 1);
    findings.after_collapse[usize::from(has_labels)].extend((goodput(&fifo) < 50.0).then(|| goodput(&fair)));
    if findings.starved.last() == Some(&seed) || findings.stuck.last() == Some(&seed) {
        println!("seed {seed}: {load:?}\n  arrival order {fifo:?}\n  default {fair:?}");
    }
}

#[test]
fn no_random_load_starves_a_class_or_keeps_a_trace_of_its_trouble() {
    let chosen = std::env::var("PGWEIR_FAIRNESS_SEEDS").unwrap_or("0..200".into());
    let (first, end) = chosen.split_once("..").expect("FIRST..END");
    let (seeds, findings) = (first.parse::<u64>().unwrap()..end.parse().unwrap(), Mutex::default());
    std::thread::scope(|scope| {
        for half in 0..2 {
            let (seeds, findings) = (seeds.clone().skip(half).step_by(2), &findings);
            scope.spawn(move || seeds.for_each(|seed| judge(seed, findings)));
        }
    });
    let Findings { starved, recovered, shared_out, stuck, after_collapse } = findings.into_inner().unwrap();
    println!(
        "starved: {starved:?}. Of {recovered} that arrival order serves, stuck: {stuck:?}, shared out: {shared_out:?}"
    );
    let [plain, labelled] = after_collapse.each_ref().map(|all| all.iter().sum::<f64>() / all.len() as f64);
    println!(
        "goodput on {:?} collapses: {plain:.1} with no labels, {labelled:.1} with",
        after_collapse.map(|all| all.len())
    );
    assert!(starved.is_empty() && stuck.is_empty() && plain >= 79.0);
}
