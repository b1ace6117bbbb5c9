//! Runs ranges of seeds, and checks that together they reach what the simulation is meant to test.

use std::collections::BTreeSet;
use std::ops::Range;

use super::run::simulate;
use super::world::Coverage;

const DEFAULT_SEEDS: Range<u64> = 0..300;
/// A test ends after this many seeds have failed.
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
    let seed_count = seeds.end - seeds.start;
    let mut failures = Vec::new();
    let mut covered = BTreeSet::new();
    let mut steps = 0;
    let mut records = 0;
    for seed in seeds.clone() {
        match simulate(seed, seed_count == 1) {
            Ok(summary) => {
                covered.extend(summary.covered);
                steps += summary.steps;
                records += summary.deliveries;
            }
            Err(why) => failures.push(format!("PINLANE_SEEDS={seed} {why}")),
        }
        if failures.len() == MAX_FAILURES {
            break;
        }
    }
    assert!(failures.is_empty(), "these seeds failed:\n{}", failures.join("\n"));
    println!("seeds {seeds:?} passed: {steps} steps, {records} records delivered");
    let expected = Coverage::ALL.iter().filter(|event| seed_count >= event.seeds_needed());
    let missed: Vec<_> = expected.filter(|event| !covered.contains(event)).collect();
    assert!(missed.is_empty(), "no seed brought about {missed:?}");
}

#[test]
fn a_seed_always_runs_the_same_way() {
    for seed in 0..5 {
        assert_eq!(simulate(seed, false).expect("it passes"), simulate(seed, false).expect("it passes"), "seed {seed}");
    }
}
