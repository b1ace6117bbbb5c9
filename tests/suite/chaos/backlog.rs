//! The reader of the chaos run that has a backlog, so that faults meet many lanes and stripes in flight.

use crate::support::Brokers;
use crate::support::ledger::Ledger;
use crate::support::run::{Run, config};
use crate::support::shared::Lease;

const PARTITIONS: i32 = 2;
const RECORDS: i64 = 12_000;
const RECORD_BYTES: usize = 2000;

pub struct Backlog {
    pub topic: String,
    bootstrap: String,
    readings: usize,
    most_lanes: usize,
}

impl Backlog {
    pub fn new(kafka: &Lease, bootstrap: &str) -> Self {
        let topic = kafka.topic_with(PARTITIONS, 3, &[("min.insync.replicas", "2")]);
        kafka.producer(&[]).fill(&topic, 0..PARTITIONS, RECORDS, RECORD_BYTES);
        assert_eq!(kafka.end_offsets(&topic), [RECORDS; PARTITIONS as usize]);
        Self { topic, bootstrap: bootstrap.to_owned(), readings: 0, most_lanes: 0 }
    }

    /// Returns when a quarter of the backlog has been read.
    pub fn start_reading(&mut self) -> Run {
        let config = config(&self.bootstrap)
            .set("run.partitions", &self.topic)
            .set("auto.offset.reset", "earliest")
            .set("request.timeout.ms", 5000);
        let mut run = Run::start(config, &Ledger::new());
        let ledger = run.ledger.clone();
        run.wait_until("a quarter of the backlog is read", |status| {
            self.most_lanes = status.brokers().iter().map(|broker| broker.lanes()).fold(self.most_lanes, usize::max);
            ledger.count() as i64 >= i64::from(PARTITIONS) * RECORDS / 4
        });
        run
    }

    pub fn finish_reading(&mut self, mut run: Run) {
        let ends = [RECORDS; PARTITIONS as usize];
        let ledger = run.ledger.clone();
        run.wait_until("the backlog is read", |_| ledger.has_reached(&self.topic, &ends));
        ledger.assert_each_once_in_order(&self.topic, &ends);
        run.stop().unwrap();
        self.readings += 1;
    }

    /// Prints the figures, and complains if the run has shown nothing about stripes.
    pub fn finish(&self) -> Option<String> {
        println!("backlog: read {} times, over up to {} lanes to a broker", self.readings, self.most_lanes);
        (self.most_lanes <= 3).then(|| "backlog: it never had extra lanes".to_owned())
    }
}
