//! The batches that one worker is filling. A message costs no lock and no allocation here.
//!
//! Each message leaves a mark, so that a call that fails can take its messages back. A batch is therefore sealed only
//! between two calls.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use crate::config::ProducerSettings;
use crate::error::Error;
use crate::ids::{TopicName, TopicPartition};
use crate::limits::BATCH_OVERHEAD_BYTES;
use crate::produce::limits::NARROWING;
use crate::produce::message::{Message, OwnedMessage};
use crate::produce::outbox::SealedBatch;
use crate::produce::parcels::{BatchCharge, InputOffset, OutputClaim, Parcel};
use crate::produce::partitioner::TopicLayout;
use crate::produce::spares::SpareBuilders;
use crate::wire::{BatchBuilder, BatchMark};

pub(super) struct OutputBatches {
    settings: ProducerSettings,
    /// The flags of every batch.
    flags: u16,
    topics: Vec<OutputTopic>,
    topic_numbers: FxHashMap<TopicName, usize>,
    /// The topic of the last message, which is usually that of the next.
    last_topic: usize,
    slots: Vec<OutputSlot>,
    /// The slots that have a batch, or had one that was taken back.
    open_slots: Vec<usize>,
    /// The messages that wait for metadata, and those sent after them.
    held: VecDeque<HeldMessage>,
    /// How to take back each message of the current call.
    undo: Vec<UndoStep>,
    /// The record that the current call is for.
    input: InputOffset,
    spares: SpareBuilders,
    /// The memory of all output that is not stored yet. A sealed batch counts with its compressed size.
    bytes: usize,
    /// How much of its part of `buffer.memory` the worker may fill. It is less only after a transaction has overrun.
    usable_bytes: usize,
    /// When the batches that are not full have lingered enough.
    due: Option<Instant>,
    /// Some batch may be ready to be sealed.
    needs_scan: bool,
}

struct OutputTopic {
    name: TopicName,
    layout: TopicLayout,
    /// The slot of each partition.
    slots: Vec<usize>,
}

/// One partition's output.
struct OutputSlot {
    partition: TopicPartition,
    topic: usize,
    /// Only the last takes more records.
    batches: Vec<OutputBatch>,
    /// The number of its batches that the courier has.
    unconfirmed: usize,
    /// It has lingered enough, and goes on filling only until those are stored.
    is_due: bool,
    is_listed: bool,
    /// The size of its last batch, which the next is likely to have too.
    last_size: usize,
}

struct OutputBatch {
    builder: BatchBuilder,
    inputs: Vec<InputOffset>,
    /// A message has found no space in it.
    is_full: bool,
}

struct HeldMessage {
    topic: usize,
    message: OwnedMessage,
    input: InputOffset,
}

#[derive(Clone, Copy)]
enum UndoStep {
    Truncate(usize, BatchMark),
    DropHeld,
}

/// Which batches to seal, apart from the full ones.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Sealing {
    Lingered,
    All,
}

const INPUT_BYTES: usize = size_of::<InputOffset>();

impl OutputBatch {
    fn charge(&self) -> usize {
        self.builder.size() + self.inputs.len() * INPUT_BYTES + BATCH_OVERHEAD_BYTES
    }
}

impl OutputBatches {
    /// `settings.memory` is this worker's part.
    pub(super) fn new(settings: ProducerSettings, flags: u16) -> Self {
        Self {
            spares: SpareBuilders::new(&settings),
            usable_bytes: settings.memory,
            settings,
            flags,
            topics: Vec::new(),
            topic_numbers: FxHashMap::default(),
            last_topic: 0,
            slots: Vec::new(),
            open_slots: Vec::new(),
            held: VecDeque::new(),
            undo: Vec::new(),
            input: None,
            bytes: 0,
            due: None,
            needs_scan: false,
        }
    }

    // During a call

    #[inline(always)]
    pub(super) fn begin_call(&mut self, input: InputOffset) {
        self.input = input;
        self.undo.clear();
    }

    /// Returns whether the worker must look at its output before the next record.
    #[inline]
    pub(super) fn append(&mut self, message: &Message<'_>) -> Result<bool, Error> {
        let size = message.size();
        message.check(size)?;
        let topic = match self.topics.get(self.last_topic) {
            Some(last) if *last.name == *message.topic => self.last_topic,
            _ => self.find_topic(message)?,
        };
        if !self.held.is_empty() || !self.try_append(topic, message, size, self.input) {
            self.hold(topic, message);
            return Ok(true);
        }
        Ok(self.needs_scan || self.is_full())
    }

    fn find_topic(&mut self, message: &Message<'_>) -> Result<usize, Error> {
        self.last_topic = match self.topic_numbers.get(message.topic) {
            Some(number) => *number,
            None => {
                let name = message.topic_name()?;
                let layout = TopicLayout::new(self.settings.partitioner, fastrand::u16(..));
                self.topic_numbers.insert(name.clone(), self.topics.len());
                self.topics.push(OutputTopic { name, layout, slots: Vec::new() });
                self.topics.len() - 1
            }
        };
        Ok(self.last_topic)
    }

    /// Returns false if the message's partition is not known yet.
    #[inline]
    fn try_append(&mut self, topic: usize, message: &Message<'_>, size: usize, input: InputOffset) -> bool {
        let OutputTopic { layout, slots, .. } = &mut self.topics[topic];
        let limit = self.settings.batch_bytes;
        let has_space = |batch: &OutputBatch| !batch.is_full && batch.builder.size() + size <= limit;
        let index = layout.choose(message.partition, message.key, |index| {
            let last = self.slots[slots[index]].batches.last_mut();
            let Some(batch) = last.filter(|batch| !batch.is_full && !has_space(batch)) else { return false };
            batch.is_full = true;
            self.needs_scan = true;
            true
        });
        let Some(number) = index.map(|index| slots[index]) else { return false };
        if !self.slots[number].batches.last().is_some_and(has_space) {
            self.begin_batch(number);
        }
        let Some(batch) = self.slots[number].batches.last_mut() else { unreachable!("a batch has been begun") };
        self.undo.push(UndoStep::Truncate(number, batch.builder.mark()));
        let size_before = batch.builder.size();
        message.write_to(&mut batch.builder, message.timestamp_or_now());
        batch.inputs.push(input);
        self.bytes += batch.builder.size() - size_before + INPUT_BYTES;
        true
    }

    #[cold]
    fn begin_batch(&mut self, number: usize) {
        let slot = &mut self.slots[number];
        if let Some(last) = slot.batches.last_mut() {
            last.is_full = true;
            slot.last_size = last.builder.size();
            self.needs_scan = true;
        }
        let mut builder = self.spares.take(slot.last_size);
        builder.flags = self.flags;
        let batch = OutputBatch { builder, inputs: Vec::new(), is_full: false };
        self.bytes += batch.charge();
        slot.batches.push(batch);
        if !slot.is_listed {
            slot.is_listed = true;
            self.open_slots.push(number);
        }
        // The scan starts the time of lingering.
        self.needs_scan |= self.due.is_none();
    }

    #[cold]
    fn hold(&mut self, topic: usize, message: &Message<'_>) {
        let message = message.detach();
        self.bytes += message.size();
        self.held.push_back(HeldMessage { topic, message, input: self.input });
        self.undo.push(UndoStep::DropHeld);
    }

    /// Takes back the messages of the current call.
    pub(super) fn take_back(&mut self) {
        while let Some(step) = self.undo.pop() {
            let UndoStep::Truncate(number, mark) = step else {
                self.bytes -= self.held.pop_back().map_or(0, |held| held.message.size());
                continue;
            };
            let batches = &mut self.slots[number].batches;
            let Some(mut batch) = batches.pop() else { continue };
            self.bytes -= batch.charge();
            batch.builder.truncate(mark);
            batch.inputs.pop();
            if batch.inputs.is_empty() {
                self.spares.give(batch.builder);
            } else {
                self.bytes += batch.charge();
                batches.push(batch);
            }
        }
    }

    // Between calls

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    #[inline]
    pub(super) fn is_full(&self) -> bool {
        self.bytes >= self.usable_bytes
    }

    /// The brokers did not take all that waited within `transaction.timeout.ms`. The same records are read again, and
    /// as much would wait and overrun for ever.
    pub(super) fn narrow(&mut self) {
        self.usable_bytes = (self.usable_bytes.min(self.bytes) / NARROWING).max(1);
    }

    /// A transaction has committed, so the next may be a little larger.
    pub(super) fn widen(&mut self) {
        let step = self.usable_bytes.div_ceil(NARROWING);
        self.usable_bytes = self.usable_bytes.saturating_add(step).min(self.settings.memory);
    }

    /// Whether it has messages that are not sealed.
    pub(super) fn has_unsealed(&self) -> bool {
        !self.held.is_empty() || self.open_slots.iter().any(|number| !self.slots[*number].batches.is_empty())
    }

    /// The topic, partition and input of the oldest message that waits for metadata.
    pub(super) fn oldest_held(&self) -> Option<(&TopicName, Option<i32>, InputOffset)> {
        let held = self.held.front()?;
        Some((&self.topics[held.topic].name, held.message.as_message().partition, held.input))
    }

    pub(super) fn linger(&self) -> Duration {
        self.settings.linger
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.due
    }

    /// Takes new metadata, and puts the messages that have waited for it into batches.
    pub(super) fn route(&mut self, name: &TopicName, leaders: Vec<bool>) {
        let Some(&number) = self.topic_numbers.get(name) else { return };
        let topic = &mut self.topics[number];
        for index in topic.slots.len()..leaders.len() {
            topic.slots.push(self.slots.len());
            self.slots.push(OutputSlot {
                partition: TopicPartition { topic: name.clone(), index: index as i32 },
                topic: number,
                batches: Vec::new(),
                unconfirmed: 0,
                is_due: false,
                is_listed: false,
                last_size: 0,
            });
        }
        topic.layout.leaders = leaders;
        while let Some(held) = self.held.pop_front() {
            let size = held.message.size();
            let is_appended = self.try_append(held.topic, &held.message.as_message(), size, held.input);
            if !is_appended {
                self.held.push_front(held);
                break;
            }
            self.bytes -= size;
        }
        self.undo.clear();
    }

    /// Compresses the batches that are ready, and adds them to `parcels`.
    ///
    /// A batch that is not full goes on filling while its partition has another on its way. Once one has lingered long
    /// enough the others go with it, which saves requests.
    pub(super) fn seal(&mut self, sealing: Sealing, period: u64, now: Instant, parcels: &mut Vec<Parcel>) {
        if !self.needs_scan && sealing == Sealing::Lingered && self.due.is_none_or(|due| now < due) && !self.is_full() {
            return;
        }
        self.needs_scan = false;
        self.undo.clear();
        let due = self.due.unwrap_or(now + self.settings.linger);
        let is_due = due <= now || self.is_full();
        let mut is_lingering = false;
        let mut open_slots = std::mem::take(&mut self.open_slots);
        open_slots.retain(|&number| {
            let slot = &mut self.slots[number];
            slot.is_due |= is_due;
            let full = slot.batches.iter().take_while(|batch| batch.is_full).count();
            let is_free = slot.unconfirmed + full == 0;
            let count = if sealing == Sealing::All || (slot.is_due && is_free) { slot.batches.len() } else { full };
            for batch in slot.batches.drain(..count) {
                self.bytes -= batch.charge();
                let OutputBatch { builder, mut inputs, is_full } = batch;
                slot.last_size = builder.size();
                inputs.shrink_to_fit();
                let overhead = inputs.len() * INPUT_BYTES + BATCH_OVERHEAD_BYTES;
                let mut sealed = SealedBatch::new(&builder, OutputClaim { period, charge: None, inputs }, now, is_full);
                let bytes = sealed.bytes.len() + overhead;
                sealed.claim.charge = Some(BatchCharge { slot: number, bytes });
                self.bytes += bytes;
                self.spares.give(builder);
                parcels.push(Parcel::Batch(slot.partition.clone(), sealed));
            }
            slot.unconfirmed += count;
            slot.is_listed = !slot.batches.is_empty();
            slot.is_due &= slot.is_listed;
            is_lingering |= slot.is_listed && !slot.is_due;
            if count > 0 && !slot.is_listed {
                self.topics[slot.topic].layout.move_on(slot.partition.index as usize);
            }
            slot.is_listed
        });
        self.open_slots = open_slots;
        self.due = is_lingering.then_some(due);
    }

    pub(super) fn handle_stored(&mut self, charge: &BatchCharge) {
        let slot = &mut self.slots[charge.slot];
        slot.unconfirmed -= 1;
        self.bytes -= charge.bytes;
        self.needs_scan |= slot.unconfirmed == 0 && slot.is_due;
    }

    /// Forgets all output, including what the courier has.
    pub(super) fn clear(&mut self) {
        for slot in &mut self.slots {
            slot.batches.clear();
            slot.unconfirmed = 0;
            slot.is_due = false;
            slot.is_listed = false;
        }
        self.open_slots.clear();
        self.held.clear();
        self.undo.clear();
        self.bytes = 0;
        self.due = None;
    }
}
