//! An async handler that does what a test tells it, and checks the order of its calls.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use pinlane::{AsyncContext, AsyncHandler, Config, Failure, OwnedRecord};

use super::STUCK;
use crate::support::run::Run;

/// How long a call takes, and what it returns.
pub type Answer = (Duration, Result<(), Failure>);
type Behaviour = dyn Fn(&OwnedRecord, u32) -> Answer + Send + Sync;

/// Clones share their notes, so several runtimes can be checked together.
#[derive(Clone)]
pub struct Service {
    behaviour: Arc<Behaviour>,
    notes: Arc<Mutex<Notes>>,
}

#[derive(Default)]
pub struct Notes {
    /// The partition and offset of each call that has begun, and of each that has returned `Ok`.
    pub begun: Vec<(i32, i64)>,
    pub finished: Vec<(i32, i64)>,
    pub running: usize,
    pub most_running: usize,
    /// The calls that began while another of their key was running.
    pub overlaps: usize,
    running_by_key: BTreeMap<Key, usize>,
    finished_by_key: BTreeMap<Key, Vec<i64>>,
}

type Key = (i32, Option<Vec<u8>>);

/// Counts a call as running until its future is dropped.
struct Running<'a>(&'a Service, Key);

pub fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub fn is_stuck(record: &OwnedRecord) -> bool {
    record.key() == Some(STUCK.as_bytes())
}

impl Service {
    pub fn new(behaviour: impl Fn(&OwnedRecord, u32) -> Answer + Send + Sync + 'static) -> Self {
        Self { behaviour: Arc::new(behaviour), notes: Arc::default() }
    }

    /// One whose calls all succeed after this time.
    pub fn taking(time: Duration) -> Self {
        Self::new(move |_, _| (time, Ok(())))
    }

    /// Like `taking`, except that the stuck key is retried for ever.
    pub fn with_stuck_key(time: Duration) -> Self {
        Self::new(move |record, _| {
            (time, if is_stuck(record) { Err(Failure::retry("the customer is locked", ms(200))) } else { Ok(()) })
        })
    }

    /// Another handler that adds to the same notes.
    pub fn then(&self, other: Self) -> Self {
        Self { notes: Arc::clone(&self.notes), ..other }
    }

    pub fn notes(&self) -> MutexGuard<'_, Notes> {
        self.notes.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn finished(&self) -> usize {
        self.notes().finished.len()
    }

    /// A partition's finished offsets in rising order, repeats included.
    pub fn offsets(&self, partition: i32) -> Vec<i64> {
        let notes = self.notes();
        let mut offsets: Vec<_> = notes.finished.iter().filter(|call| call.0 == partition).map(|call| call.1).collect();
        offsets.sort_unstable();
        offsets
    }

    #[track_caller]
    pub fn assert_once_in_key_order(&self) {
        let notes = self.notes();
        assert_eq!(notes.overlaps, 0, "a key ran twice at once");
        assert_eq!(notes.finished.len(), BTreeSet::from_iter(&notes.finished).len(), "a finished record repeated");
        for (key, offsets) in &notes.finished_by_key {
            assert!(offsets.is_sorted(), "{key:?} finished in the order {offsets:?}");
        }
    }

    /// Runs it on a tokio runtime of its own.
    pub fn run(&self, config: Config) -> Run {
        let service = self.clone();
        Run::on(config, move |runtime| tokio_runtime().block_on(runtime.run_async(service)))
    }
}

pub fn tokio_runtime() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build().unwrap()
}

impl AsyncHandler for Service {
    async fn record(&self, record: OwnedRecord, cx: AsyncContext) -> Result<(), Failure> {
        let place = (record.partition().index(), record.offset());
        let running = Running::begin(self, (place.0, record.key().map(Vec::from)), place);
        let (time, outcome) = (self.behaviour)(&record, cx.attempt());
        if !time.is_zero() {
            tokio::time::sleep(time).await;
        }
        if outcome.is_ok() {
            let mut notes = self.notes();
            notes.finished.push(place);
            notes.finished_by_key.entry(running.1.clone()).or_default().push(record.offset());
        }
        outcome
    }
}

impl<'a> Running<'a> {
    fn begin(service: &'a Service, key: Key, place: (i32, i64)) -> Self {
        let notes = &mut *service.notes();
        notes.begun.push(place);
        notes.running += 1;
        notes.most_running = notes.most_running.max(notes.running);
        let of_key = notes.running_by_key.entry(key.clone()).or_default();
        *of_key += 1;
        notes.overlaps += usize::from(*of_key > 1);
        Self(service, key)
    }
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        let mut notes = self.0.notes();
        notes.running -= 1;
        *notes.running_by_key.get_mut(&self.1).unwrap() -= 1;
    }
}
