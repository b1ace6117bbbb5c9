//! An account of what handlers were given, with a gate at which a test can block them.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

use pinlane::{OwnedRecord, Partition, Record, Revoke};

use super::label;

type Gate = Box<dyn Fn(&Record<'_>) -> bool + Send>;

/// Clones share one account, so several runtimes, at once or in turn, can be checked together.
#[derive(Clone, Default)]
pub struct Ledger(Arc<(Mutex<Book>, Condvar)>);

#[derive(Default)]
struct Book {
    records: BTreeMap<String, BTreeMap<i32, Vec<OwnedRecord>>>,
    count: usize,
    /// Each present ownership's worker.
    owners: HashMap<Partition, usize>,
    revocations: Vec<(String, i32, Revoke)>,
    gate: Option<Gate>,
    blocked: usize,
}

impl Ledger {
    pub fn new() -> Self {
        Self::default()
    }

    fn book(&self) -> MutexGuard<'_, Book> {
        self.0.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn note_assigned(&self, worker: usize, partitions: &[Partition]) {
        for partition in partitions {
            assert_eq!(self.book().owners.insert(partition.clone(), worker), None, "{partition:?} was assigned twice");
        }
    }

    pub fn note_revoked(&self, worker: usize, partitions: &[Partition], how: Revoke) {
        let mut book = self.book();
        for partition in partitions {
            assert_eq!(book.owners.remove(partition), Some(worker), "{partition:?} was revoked from another worker");
            book.revocations.push((partition.topic().to_owned(), partition.index(), how));
        }
    }

    /// Waits at the gate, and then counts the record as handled. Panics unless `worker` owns its partition.
    pub fn note(&self, worker: usize, record: &Record<'_>) {
        let partition = record.partition();
        let copy = record.detach();
        let mut book = self.book();
        assert_eq!(book.owners.get(partition), Some(&worker), "{partition:?} reached a worker that does not own it");
        book.blocked += 1;
        let is_shut = |book: &mut Book| book.gate.as_ref().is_some_and(|gate| gate(record));
        book = self.0.1.wait_while(book, is_shut).unwrap_or_else(PoisonError::into_inner);
        book.blocked -= 1;
        book.count += 1;
        book.records.entry(partition.topic().to_owned()).or_default().entry(partition.index()).or_default().push(copy);
    }

    /// Blocks a handler before any record of which `gate` is true. Replaces the gate that was there.
    pub fn block(&self, gate: impl Fn(&Record<'_>) -> bool + Send + 'static) {
        self.book().gate = Some(Box::new(gate));
        self.0.1.notify_all();
    }

    pub fn release(&self) {
        self.book().gate = None;
        self.0.1.notify_all();
    }

    /// How many handlers wait at the gate.
    pub fn blocked(&self) -> usize {
        self.book().blocked
    }

    /// How many records have been handled, repeats included.
    pub fn count(&self) -> usize {
        self.book().count
    }

    pub fn revocations(&self) -> Vec<(String, i32, Revoke)> {
        self.book().revocations.clone()
    }

    /// Lends a partition's records, in the order in which they were handled.
    pub fn read<T>(&self, topic: &str, partition: i32, read: impl FnOnce(&[OwnedRecord]) -> T) -> T {
        read(self.book().records.get(topic).and_then(|topic| topic.get(&partition)).map_or(&[], Vec::as_slice))
    }

    pub fn offsets(&self, topic: &str, partition: i32) -> Vec<i64> {
        self.read(topic, partition, |records| records.iter().map(OwnedRecord::offset).collect())
    }

    pub fn values(&self, topic: &str, partition: i32) -> Vec<String> {
        let text = |record: &OwnedRecord| String::from_utf8_lossy(record.value().unwrap_or_default()).into_owned();
        self.read(topic, partition, |records| records.iter().map(text).collect())
    }

    /// Whether each partition's latest record is the one before its end in `ends`.
    pub fn has_reached(&self, topic: &str, ends: &[i64]) -> bool {
        let next = |records: &[OwnedRecord]| records.last().map_or(0, |record| record.offset() + 1);
        ends.iter().zip(0..).all(|(&end, partition)| self.read(topic, partition, next) >= end)
    }

    /// Checks that each partition gave exactly its offsets from 0 to its end, in order, each with its [`label`].
    #[track_caller]
    pub fn assert_each_once_in_order(&self, topic: &str, ends: &[i64]) {
        for (&end, partition) in ends.iter().zip(0..) {
            let is_right = |record: &OwnedRecord, offset| {
                let value = record.value().unwrap_or_default();
                record.offset() == offset && value.starts_with(label(partition, offset).as_bytes())
            };
            let (wrong, count) = self.read(topic, partition, |records| {
                let wrong = records.iter().zip(0..).find(|&(record, offset)| !is_right(record, offset));
                let start = |record: &OwnedRecord| {
                    format!("{:.40}", String::from_utf8_lossy(record.value().unwrap_or_default()))
                };
                (wrong.map(|(record, due)| (due, record.offset(), start(record))), records.len())
            });
            if let Some((due, offset, value)) = wrong {
                panic!("{topic}-{partition}: offset {offset} with the value {value:?} came when {due} was due");
            }
            assert_eq!(count as i64, end, "{topic}-{partition}: the records handled, against those in the log");
        }
    }
}
