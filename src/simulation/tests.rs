//! Runs ranges of seeds, and checks that together they reach what the simulation is meant to test.

use std::collections::BTreeMap;
use std::ops::Range;

use super::run::simulate;
use super::scenario::Workload;
use super::world::Coverage;

/// A test ends after this many seeds have failed.
const MAX_FAILURES: usize = 20;

/// What a range of seeds brought about, when all of them have passed.
struct SeedsReport {
    seed_count: u64,
    /// How many seeds brought each thing about.
    covered: BTreeMap<Coverage, u64>,
}

impl SeedsReport {
    /// Checks that some seed brought each of `events` about, provided that there were `enough_seeds`.
    #[track_caller]
    fn assert_covers(&self, enough_seeds: u64, events: &[Coverage]) {
        let missed: Vec<_> = events.iter().filter(|event| !self.covered.contains_key(event)).collect();
        assert!(missed.is_empty() || self.seed_count < enough_seeds, "no seed brought about {missed:?}");
    }
}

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

fn run_seeds(workload: Workload, default_count: u64) -> SeedsReport {
    let seeds = chosen_seeds().unwrap_or(0..default_count);
    let mut report = SeedsReport { seed_count: seeds.end - seeds.start, covered: BTreeMap::new() };
    let mut failures = Vec::new();
    let mut steps = 0;
    let mut records = 0;
    for seed in seeds.clone() {
        match simulate(workload, seed, report.seed_count == 1) {
            Ok(summary) => {
                for event in summary.covered {
                    *report.covered.entry(event).or_default() += 1;
                }
                steps += summary.steps;
                records += summary.deliveries;
            }
            Err(why) => failures.push(format!("PINLANE_SEEDS={seed} {why}")),
        }
        if failures.len() == MAX_FAILURES {
            break;
        }
    }
    println!("{workload:?} seeds {seeds:?}: {steps} steps, {records} records, seeds by event {:?}", report.covered);
    assert!(failures.is_empty(), "these seeds failed:\n{}", failures.join("\n"));
    report
}

#[test]
fn the_promises_hold_through_faults_and_all_recovers() {
    use Coverage::*;
    let report = run_seeds(Workload::Trickle, 300);
    report.assert_covers(300, &[CleanHandover, ReportedHandover, LostPartition, FencedCommit]);
    report.assert_covers(300, &[Rewind, Reset, Oversized, StaleReply]);
    // The planner asks for what fits, so a reply that finds no memory is rare.
    report.assert_covers(10_000, &[Discard]);
}

#[test]
fn stripes_keep_the_promises_through_faults() {
    use Coverage::*;
    let report = run_seeds(Workload::Backlog, 60);
    report.assert_covers(60, &[Stripes, StripeBeginsInGap, StripeBeginsInAbortedTransaction]);
    report.assert_covers(60, &[LeaderMoveDuringStripes, SeekDuringStripes, CompactionDuringStripes]);
    report.assert_covers(300, &[TruncationDuringStripes]);
}

#[test]
fn without_faults_little_is_fetched_twice() {
    let report = run_seeds(Workload::BacklogWithoutFaults, 30);
    report.assert_covers(30, &[Coverage::Stripes]);
}

#[test]
fn output_is_committed_exactly_once_through_faults() {
    use Coverage::*;
    let report = run_seeds(Workload::Transactions, 150);
    report.assert_covers(150, &[CommittedTransaction, FencedProducer, FencedCommit, FrozenBeforeCommit, LostPartition]);
}

#[test]
#[cfg(feature = "tokio")]
fn async_calls_keep_key_order_and_repeat_nothing_through_faults() {
    use Coverage::*;
    let report = run_seeds(Workload::Calls, 400);
    report.assert_covers(150, &[CancelledCall, FinishedRecordSkipped, WorkerMove, FencedCommit]);
}

#[test]
fn a_seed_always_runs_the_same_way() {
    for (workload, seeds) in [(Workload::Trickle, 0..5), (Workload::Backlog, 0..2), (Workload::Transactions, 0..5)] {
        for seed in seeds {
            let run = || simulate(workload, seed, false).expect("it passes");
            assert_eq!(run(), run(), "{workload:?} seed {seed}");
        }
    }
}
