//! `run.until=end` in a group.

use pinlane::{Context, Failure, Handler, Record};

use super::{Group, await_assignments};
use crate::support::ledger::Ledger;
use crate::support::run::Run;

under_both_protocols!(
    a_member_alone_reads_to_the_end_and_the_next_run_goes_on_from_there,
    members_that_start_together_read_to_the_end_between_them,
    a_member_that_joins_a_running_one_waits_for_its_share_before_it_ends,
);

fn to_the_end(group: &Group, topic: &str, ledger: &Ledger) -> Run {
    Run::start(group.reading(topic).set("run.until", "end"), ledger)
}

#[track_caller]
fn assert_all_is_done(group: &Group, topic: &str, ledger: &Ledger) {
    ledger.assert_each_once_in_order(topic, &group.kafka.end_offsets(topic));
    assert!(group.kafka.has_committed_all(&group.id, topic));
}

fn a_member_alone_reads_to_the_end_and_the_next_run_goes_on_from_there(group: &Group) {
    let topic = group.kafka.topic(6);
    let ledger = Ledger::new();
    for count in [100, 0, 100] {
        group.kafka.fill(&topic, count);
        to_the_end(group, &topic, &ledger).join().unwrap();
        assert_all_is_done(group, &topic, &ledger);
    }
}

fn members_that_start_together_read_to_the_end_between_them(group: &Group) {
    let topic = group.kafka.topic(6);
    let ledger = Ledger::new();
    group.kafka.fill(&topic, 500);
    [(); 3].map(|()| to_the_end(group, &topic, &ledger)).into_iter().for_each(|run| run.join().unwrap());
    assert_all_is_done(group, &topic, &ledger);
}

/// Finishes no record, and so leaves them all to the next owner.
struct Idler;

impl Handler for Idler {
    fn record(&mut self, _: Record<'_>, _: &mut Context<'_>) -> Result<(), Failure> {
        Err(Failure::retry("not yet", std::time::Duration::from_secs(600)))
    }

    fn flush(&mut self, _: &mut Context<'_>) -> Result<(), Failure> {
        Ok(())
    }
}

fn a_member_that_joins_a_running_one_waits_for_its_share_before_it_ends(group: &Group) {
    let topic = group.kafka.topic(4);
    let ledger = Ledger::new();
    group.kafka.fill(&topic, 10);
    let idler = Run::with(group.reading(&topic), |_| Ok(Idler));
    await_assignments(&[&idler], &[4]);
    to_the_end(group, &topic, &ledger).join().unwrap();
    assert_eq!(ledger.count(), 20);
}
