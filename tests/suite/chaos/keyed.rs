//! The group of the chaos run whose members have async handlers.

use super::{MEMBERS, MemberFault};
use crate::key_order::witness::{Judge, Members, Repeat};
use crate::support::unique;

pub struct KeyedGroup {
    pub members: Members,
}

impl KeyedGroup {
    pub fn start(topic: &str, bootstrap: &str) -> Self {
        let mut members = Members::new(&[
            ("bootstrap.servers", bootstrap),
            ("group.id", &unique("chaos")),
            ("group.protocol", "classic"),
            ("session.timeout.ms", "6000"),
            ("heartbeat.interval.ms", "500"),
            ("request.timeout.ms", "5000"),
            ("run.topics", topic),
        ]);
        for _ in 0..MEMBERS {
            members.start();
        }
        Self { members }
    }

    /// Begins a fault of the member at this place in the list, and returns that member's number.
    pub fn hurt(&mut self, fault: MemberFault, place: usize) -> usize {
        let member = self.members.numbers()[place];
        match fault {
            MemberFault::Kill => self.members.kill(member),
            MemberFault::Freeze | MemberFault::Stall => self.members.freeze(member),
            MemberFault::Restart => self.stop(member),
            MemberFault::None => {}
        }
        member
    }

    pub fn mend(&mut self, fault: MemberFault, member: usize) {
        match fault {
            MemberFault::Kill | MemberFault::Restart => _ = self.members.start(),
            MemberFault::Freeze => self.members.thaw(member),
            MemberFault::Stall | MemberFault::None => {}
        }
    }

    /// Waits until each partition has finished a record beyond those that it has now.
    pub fn await_flow(&mut self, partitions: i32) {
        let highest = |judge: &Judge, index| judge.done.range((index, 0)..(index + 1, 0)).next_back().map(|it| it.0.1);
        let before: Vec<_> = (0..partitions).map(|index| highest(self.members.audit(), index)).collect();
        self.members.wait_until("every partition flows in the async group", |judge| {
            before.iter().zip(0..).all(|(before, index)| highest(judge, index) > *before)
        });
    }

    /// Waits for every record, stops the members, and returns every broken promise.
    pub fn finish(&mut self, topic: &str, ends: &[i64]) -> Vec<String> {
        let records = ends.iter().sum::<i64>() as usize;
        self.members.wait_until("the async group has finished every record", |judge| judge.done.len() == records);
        for member in self.members.numbers() {
            self.stop(member);
        }
        let Judge { repeats, breaches, killed, .. } = &self.members.judge;
        println!("async: {records} records, {} repeats", repeats.len());
        let is_excused = |Repeat { partition, finished_by, .. }: &&Repeat| {
            let reports_it =
                |line: &str| line.contains("not committed") && line.contains(&format!("{topic}-{partition}"));
            killed.contains(finished_by) || self.members.log(*finished_by).lines().any(reports_it)
        };
        let unexcused = repeats.iter().filter(|repeat| !is_excused(repeat)).map(|repeat| format!("{repeat:?}"));
        breaches.iter().cloned().chain(unexcused).map(|breach| format!("async: {breach}")).collect()
    }

    /// A member may fail only because its last commit did.
    fn stop(&mut self, member: usize) {
        let has_succeeded = self.members.stop(member);
        let log = self.members.log(member);
        assert!(has_succeeded || log.lines().last().is_some_and(|last| last.contains("not committed")), "{log}");
    }
}
