//! The handlers behind `read`. They run on its one worker.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::ops::Range;
use std::sync::{Arc, Mutex};

use rustc_hash::FxHashMap;

use crate::cli::cluster::PartitionKey;
use crate::sink::StdoutSink;
use crate::sync::lock;
use crate::{Context, Failure, Handle, Handler, Partition, Record, Start};

/// Which records are wanted.
pub(super) struct RecordFilter {
    pub ranges: BTreeMap<PartitionKey, Range<i64>>,
    pub key: Option<Vec<u8>>,
}

/// Passes the selected records on to another handler.
pub(super) struct Selector<H> {
    selection: Arc<RecordFilter>,
    inner: H,
    ends: FxHashMap<Partition, i64>,
}

impl<H> Selector<H> {
    pub(super) fn new(selection: Arc<RecordFilter>, inner: H) -> Self {
        Self { selection, inner, ends: FxHashMap::default() }
    }
}

impl<H: Handler> Handler for Selector<H> {
    fn record(&mut self, record: Record<'_>, cx: &mut Context<'_>) -> Result<(), Failure> {
        if self.ends.get(record.partition()).is_some_and(|&end| record.offset() >= end) {
            // From there, `run.until=end` counts the partition as finished.
            cx.seek(record.partition(), Start::Latest);
            return Ok(());
        }
        let has_other_key = self.selection.key.as_deref().is_some_and(|key| record.key() != Some(key));
        if has_other_key { Ok(()) } else { self.inner.record(record, cx) }
    }

    fn flush(&mut self, cx: &mut Context<'_>) -> Result<(), Failure> {
        self.inner.flush(cx)
    }

    fn idle(&mut self, cx: &mut Context<'_>) -> Result<(), Failure> {
        self.inner.idle(cx)
    }

    fn assigned(&mut self, partitions: &[Partition], cx: &mut Context<'_>) -> Result<(), Failure> {
        for partition in partitions {
            let range = self.selection.ranges.get(&(partition.topic().into(), partition.index()));
            if let Some(range) = range.filter(|range| range.end < i64::MAX) {
                self.ends.insert(partition.clone(), range.end);
            }
        }
        self.inner.assigned(partitions, cx)
    }
}

/// Prints records, and stops the runtime after a number of lines.
pub(super) struct Printer {
    sink: StdoutSink,
    lines_left: usize,
    handle: Handle,
}

impl Printer {
    pub(super) fn new(sink: StdoutSink, count: usize, handle: Handle) -> Self {
        Self { sink, lines_left: count, handle }
    }
}

impl Handler for Printer {
    fn record(&mut self, record: Record<'_>, cx: &mut Context<'_>) -> Result<(), Failure> {
        if self.lines_left == 0 {
            return Ok(());
        }
        self.lines_left -= self.sink.print_at_most(&record, self.lines_left, cx)?;
        if self.lines_left == 0 {
            self.handle.stop();
        }
        Ok(())
    }

    fn flush(&mut self, cx: &mut Context<'_>) -> Result<(), Failure> {
        self.sink.flush(cx)
    }

    fn idle(&mut self, cx: &mut Context<'_>) -> Result<(), Failure> {
        self.sink.idle(cx)
    }
}

/// The newest offsets that were seen in each partition, oldest first.
pub(super) type Tails = Arc<Mutex<HashMap<Partition, VecDeque<i64>>>>;

/// Remembers the offsets of each partition's last `count` records.
pub(super) fn tail_finder(tails: Tails, count: usize) -> impl Handler {
    crate::handler_fn(move |record| {
        let mut tails = lock(&tails);
        let tail = tails.entry(record.partition().clone()).or_default();
        tail.push_back(record.offset());
        if tail.len() > count {
            tail.pop_front();
        }
        Ok(())
    })
}
