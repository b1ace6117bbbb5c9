//! Stands in for the courier and the brokers, towards one worker's output.

use std::collections::BTreeMap;

use crate::error::{Error, ErrorKind};
use crate::ids::{Position, TopicName, TopicPartition};
use crate::partition::Partition;
use crate::produce::{CourierLink, CourierReport, Parcel, ToCourier};
use crate::record::{OwnedRecord, Record};
use crate::wire::{BatchHeader, Decompressor, Walk};

pub(super) struct StandInCourier {
    link: CourierLink,
    is_transactional: bool,
    partition_counts: BTreeMap<TopicName, usize>,
    /// What is stored, and under `run.exactly.once` committed, in the order in which that happened.
    stored: Vec<OwnedRecord>,
    uncommitted: Vec<OwnedRecord>,
    end_offsets: BTreeMap<TopicPartition, i64>,
    /// The next transaction is aborted instead of committed.
    pub must_abort: bool,
    /// The worker has yet to hear of an abort.
    is_discarding: bool,
}

impl StandInCourier {
    pub(super) fn new(link: CourierLink, is_transactional: bool) -> Self {
        Self {
            link,
            is_transactional,
            partition_counts: BTreeMap::new(),
            stored: Vec::new(),
            uncommitted: Vec::new(),
            end_offsets: BTreeMap::new(),
            must_abort: false,
            is_discarding: false,
        }
    }

    pub(super) fn set_partition_count(&mut self, topic: TopicName, count: usize) {
        self.partition_counts.insert(topic.clone(), count);
        self.link.report(CourierReport::Leaders(topic, vec![true; count]));
    }

    pub(super) fn stored(&self, topic: &str) -> Vec<OwnedRecord> {
        self.stored.iter().filter(|record| record.partition().topic() == topic).cloned().collect()
    }

    /// Answers the worker. Returns the offsets that transactions have committed.
    pub(super) fn step(&mut self) -> Vec<(Partition, Position)> {
        let mut committed = Vec::new();
        while let Some(message) = self.link.inbox.try_receive() {
            match message {
                ToCourier::LookUp(topic, index) => self.look_up(topic, index),
                ToCourier::Parcels(parcels) => {
                    for parcel in parcels {
                        committed.extend(self.handle_parcel(parcel));
                    }
                }
                ToCourier::Restart(_) => {
                    self.uncommitted.clear();
                    self.is_discarding = false;
                }
                ToCourier::Alarm(_) => {}
                ToCourier::Close => self.link.report(CourierReport::Closed),
            }
        }
        committed
    }

    fn look_up(&mut self, topic: TopicName, index: Option<i32>) {
        let count = self.partition_counts.get(&topic).copied().unwrap_or(1);
        let Some(index) = index.filter(|index| *index as usize >= count) else {
            return self.set_partition_count(topic, count);
        };
        let why = format!("there is no such partition; the topic has {count} (see `Driver::set_partitions`)");
        let error =
            Error::new(ErrorKind::UnknownTopic, why).in_partition(&TopicPartition { topic: topic.clone(), index });
        self.link.report(CourierReport::Unroutable(topic, error));
    }

    fn handle_parcel(&mut self, parcel: Parcel) -> Vec<(Partition, Position)> {
        match parcel {
            _ if self.is_discarding => {}
            Parcel::Batch(partition, batch) => {
                self.append(partition, &batch.bytes);
                self.link.report(CourierReport::Stored(batch.claim));
            }
            Parcel::Commit(period, offsets) if self.must_abort || offsets.iter().any(|(it, _)| !it.is_owned()) => {
                self.must_abort = false;
                self.is_discarding = true;
                self.link.report(CourierReport::Aborted(period));
            }
            Parcel::Commit(period, offsets) => {
                self.stored.append(&mut self.uncommitted);
                self.link.report(CourierReport::Committed(period));
                return offsets;
            }
        }
        Vec::new()
    }

    fn append(&mut self, name: TopicPartition, batch: &[u8]) {
        const OURS: &str = "the worker has built this batch";
        let header = BatchHeader::parse(batch).ok().flatten().expect(OURS);
        let mut decompressor = Decompressor::default();
        decompressor.inflate(header.codec(), header.body(batch)).expect(OURS);
        let end = self.end_offsets.entry(name.clone()).or_default();
        let partition = Partition::new(name, 0);
        let log = if self.is_transactional { &mut self.uncommitted } else { &mut self.stored };
        let mut walk = Walk::new(&header);
        while let Some(mut fields) = walk.next(decompressor.output()).expect(OURS) {
            fields.offset = *end;
            *end += 1;
            log.push(Record { partition: &partition, fields }.detach());
        }
    }
}
