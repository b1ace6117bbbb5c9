//! Stores what is finished beyond a commit in that commit's metadata.
//!
//! This is a stored format. The text is `pinlane:1:` and then, in Base64 without padding:
//!
//! | Field | Form |
//! | --- | --- |
//! | Checksum | The first 8 bytes of a SHA-256 over the [`MapScope`] and all the fields below |
//! | Span | A varint: the number of offsets from the commit to the end of the highest finished run |
//! | Epochs | A varint count, and for each leader epoch its distance from the one before and its zigzag value |
//! | Form | A byte: 0 if the list holds each unfinished offset, 1 if it holds each offset at which the state changes |
//! | List | Rising offsets, counted from the commit, as [`rice`] writes them |
//!
//! The scope holds the committed offset itself, so a map is void once it is moved to another offset, partition, topic,
//! group or cluster. Whatever cannot be read is no map at all, which repeats records and never skips one.

mod rice;
#[cfg(test)]
mod tests;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD as BASE64;
use ring::digest;

use crate::ids::{TopicId, TopicPartition};
use crate::partition::{FinishedOffsets, FinishedRun};
use crate::varint;

/// The default of the broker's `offset.metadata.max.bytes`.
pub(crate) const METADATA_CHARS: usize = 4096;

const PREFIX: &str = "pinlane:1:";
const CHECKSUM_BYTES: usize = 8;
/// The most that the checksum, the span, the counts, the form and the list's parameter take.
const FIXED_BYTES: usize = CHECKSUM_BYTES + varint::MAX_BYTES + 3 + 1 + 1 + 3;
/// The most that one leader epoch takes.
const EPOCH_BYTES: usize = varint::MAX_BYTES + 5;

const LISTS_UNFINISHED: u8 = 0;
const LISTS_CHANGES: u8 = 1;

/// The one commit for which a map is valid.
#[derive(Clone, Copy)]
pub(crate) struct MapScope<'a> {
    pub cluster_id: &'a str,
    pub group_id: &'a str,
    pub partition: &'a TopicPartition,
    pub topic_id: TopicId,
    pub offset: i64,
}

/// What decides how large the map of a partition's unfinished records can become, in whatever order they finish.
#[derive(Clone, Copy, Debug)]
pub(crate) struct MapLoad {
    pub records: u64,
    /// The stretches of adjacent records that can only finish from the front.
    pub stretches: u64,
    /// The number of offsets from the oldest of them to the end of what has been read.
    pub span: u64,
    pub epochs: usize,
}

impl MapLoad {
    /// Whether every map that can come of these records has at most `limit` characters.
    #[inline]
    pub(crate) fn fits(self, limit: usize) -> bool {
        let bytes = limit.saturating_sub(PREFIX.len()) * 3 / 4;
        let bits = bytes.saturating_sub(FIXED_BYTES + EPOCH_BYTES * self.epochs) as u64 * 8;
        self.span <= bits || rice::most_bits(self.records.min(2 * self.stretches), self.span) <= bits
    }
}

impl MapScope<'_> {
    /// Returns at most `limit` characters, which are none if nothing beyond the commit is finished. A map that is too
    /// long loses its highest runs.
    pub(crate) fn encode(&self, finished: &FinishedOffsets, limit: usize) -> String {
        let runs: Vec<_> = finished.runs_from(self.offset).collect();
        let whole = self.encode_runs(&runs, limit);
        if whole.len() <= limit {
            return whole;
        }
        let mut fitting = 0;
        let mut too_many = runs.len();
        while too_many - fitting > 1 {
            let middle = fitting.midpoint(too_many);
            if self.encode_runs(&runs[..middle], limit).len() <= limit {
                fitting = middle;
            } else {
                too_many = middle;
            }
        }
        self.encode_runs(&runs[..fitting], limit)
    }

    /// Returns `None` unless pinlane wrote exactly this text for exactly this commit.
    pub(crate) fn decode(&self, text: &str) -> Option<FinishedOffsets> {
        let bytes = BASE64.decode(text.strip_prefix(PREFIX)?).ok()?;
        let (checksum, body) = bytes.split_at_checked(CHECKSUM_BYTES)?;
        if checksum != self.checksum(body) {
            return None;
        }
        self.decode_body(body)
    }

    /// Whether the text is meant as a map, valid or not.
    pub(crate) fn is_map(text: &str) -> bool {
        text.starts_with("pinlane:")
    }

    /// Makes the text for these fields.
    pub(crate) fn seal(&self, body: &[u8]) -> String {
        format!("{PREFIX}{}", BASE64.encode([&self.checksum(body), body].concat()))
    }

    fn encode_runs(&self, runs: &[FinishedRun], limit: usize) -> String {
        let Some(last) = runs.last() else { return String::new() };
        let distance = |offset: i64| offset.abs_diff(self.offset);
        let mut body = Vec::new();
        varint::put_unsigned(&mut body, distance(last.offsets.end));

        let epochs: Vec<_> = runs.chunk_by(|one, next| one.epoch == next.epoch).map(|same| &same[0]).collect();
        varint::put_unsigned(&mut body, epochs.len() as u64);
        let mut previous = self.offset;
        for run in epochs {
            varint::put_unsigned(&mut body, run.offsets.start.abs_diff(previous));
            varint::put_signed(&mut body, run.epoch.into());
            previous = run.offsets.start;
        }

        let mut holes = Vec::new();
        let mut next = self.offset;
        for run in runs {
            if run.offsets.start > next {
                holes.push(distance(next)..distance(run.offsets.start));
            }
            next = run.offsets.end;
        }
        let changes: Vec<_> = holes.iter().flat_map(|hole| [hole.start, hole.end]).collect();
        let mut form = LISTS_CHANGES;
        let mut list = rice::encode(&changes);
        // Each entry takes at least a bit, so a longer list is not worth making.
        if holes.iter().map(|hole| hole.end - hole.start).sum::<u64>() <= limit as u64 * 8 {
            let unfinished = rice::encode(&holes.into_iter().flatten().collect::<Vec<_>>());
            if unfinished.len() < list.len() {
                form = LISTS_UNFINISHED;
                list = unfinished;
            }
        }
        body.push(form);
        body.extend(list);
        self.seal(&body)
    }

    fn decode_body(&self, mut body: &[u8]) -> Option<FinishedOffsets> {
        let offset_at = |distance: u64| self.offset.checked_add_unsigned(distance);
        let end = offset_at(varint::take_unsigned(&mut body)?)?;

        let mut epochs = Vec::new();
        let mut start = self.offset;
        for _ in 0..varint::take_unsigned(&mut body)? {
            start = start.checked_add_unsigned(varint::take_unsigned(&mut body)?)?;
            epochs.push((start, i32::try_from(varint::take_signed(&mut body)?).ok()?));
        }

        let (&form, list) = body.split_first()?;
        let list: Vec<_> = rice::decode(list)?.into_iter().map(offset_at).collect::<Option<_>>()?;
        if list.last().is_some_and(|last| *last >= end) {
            return None;
        }
        let holes: Vec<_> = match (form, list.as_chunks()) {
            (LISTS_UNFINISHED, _) => list.iter().map(|offset| *offset..offset + 1).collect(),
            (LISTS_CHANGES, (pairs, [])) => pairs.iter().map(|[start, end]| *start..*end).collect(),
            _ => return None,
        };

        let mut finished = FinishedOffsets::default();
        let mut next = self.offset;
        for hole in holes.into_iter().chain(std::iter::once(end..end)) {
            while next < hole.start {
                let later = epochs.partition_point(|(start, _)| *start <= next);
                let (_, epoch) = epochs[later.checked_sub(1)?];
                let until = epochs.get(later).map_or(hole.start, |(start, _)| hole.start.min(*start));
                finished.push(next..until, epoch);
                next = until;
            }
            next = hole.end;
        }
        Some(finished)
    }

    fn checksum(&self, body: &[u8]) -> [u8; CHECKSUM_BYTES] {
        let mut hash = digest::Context::new(&digest::SHA256);
        for name in [self.cluster_id, self.group_id, &self.partition.topic] {
            hash.update(&(name.len() as u64).to_be_bytes());
            hash.update(name.as_bytes());
        }
        hash.update(&self.topic_id.0);
        hash.update(&self.partition.index.to_be_bytes());
        hash.update(&self.offset.to_be_bytes());
        hash.update(body);
        *hash.finish().as_ref().first_chunk().expect("a SHA-256 is longer than the checksum")
    }
}
