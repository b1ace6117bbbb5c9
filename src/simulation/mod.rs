//! Drives the real state machines on one thread and on virtual time, against a model of a cluster.
//!
//! The hub, the planners, the rings and the workers are the product's own. Sockets, threads and brokers are modelled.
//! A seed fixes a plan, its faults and the order in which threads run. The [`ledger`] checks the promises as things
//! happen; then the faults end, and every record must be handled and committed, and all memory returned.
//!
//! `PINLANE_SEEDS=0..100000` picks the seeds. With a single one, as in `PINLANE_SEEDS=17`, each event is printed.
//! `tests/mutations.py` breaks the engine on purpose, to show that these checks can fail.

mod classic;
mod cluster;
mod consumer;
mod faults;
mod fetcher;
mod handler;
mod ledger;
mod links;
mod log;
mod process;
mod reports;
mod run;
mod wire;
mod world;

use std::collections::BTreeSet;
use std::ops::Range;

use self::run::simulate;
use self::world::Seen;

const DEFAULT_SEEDS: Range<u64> = 0..300;
/// A run ends after this many failures.
const MAX_FAILURES: usize = 20;

fn chosen_seeds() -> Option<Range<u64>> {
    let text = std::env::var("PINLANE_SEEDS").ok()?;
    let number = |text: &str| text.parse::<u64>().expect("PINLANE_SEEDS is a seed, or a range such as 0..1000");
    let seeds = match text.split_once("..") {
        Some((first, end)) => number(first)..number(end),
        None => number(&text)..number(&text) + 1,
    };
    assert!(!seeds.is_empty(), "PINLANE_SEEDS names no seed");
    Some(seeds)
}

#[test]
fn the_promises_hold_through_faults_and_all_recovers() {
    let seeds = chosen_seeds().unwrap_or(DEFAULT_SEEDS);
    let is_verbose = seeds.end - seeds.start == 1;
    let (mut failures, mut seen, mut steps, mut records) = (Vec::new(), BTreeSet::new(), 0, 0);
    for seed in seeds.clone() {
        match simulate(seed, is_verbose) {
            Ok(summary) => {
                seen.extend(summary.seen);
                (steps, records) = (steps + summary.steps, records + summary.deliveries);
            }
            Err(why) => failures.push(format!("PINLANE_SEEDS={seed} {why}")),
        }
        if failures.len() == MAX_FAILURES {
            break;
        }
    }
    assert!(failures.is_empty(), "these seeds failed:\n{}", failures.join("\n"));
    println!("seeds {seeds:?} passed: {steps} steps, {records} records delivered");
    let expected = Seen::ALL.iter().filter(|event| seeds.end - seeds.start >= event.seeds_needed());
    let missed: Vec<_> = expected.filter(|event| !seen.contains(event)).collect();
    assert!(missed.is_empty(), "no seed brought about {missed:?}");
}

#[test]
fn a_seed_always_runs_the_same_way() {
    for seed in 0..5 {
        assert_eq!(simulate(seed, false).expect("it passes"), simulate(seed, false).expect("it passes"), "seed {seed}");
    }
}
