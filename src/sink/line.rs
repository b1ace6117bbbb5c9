//! The one step between a record and any sink: decode it, run the jq program, and lend the outputs as lines of JSON.

mod fields;

use std::ops::Range;

pub(super) use self::fields::push_place;
use self::fields::{FieldWriter, push_in_pieces};
use super::format::object::RecordObject;
use super::format::{DecodedFields, FieldFormat, Formats};
use super::limits::SINK_BUFFER_BYTES;
pub(super) use crate::format::json::push_serialized as push_json;
use crate::{BoxError, Failure, Record};

/// Writes the buffer out and empties it. It is called in the middle of a line.
pub(crate) type Spill<'a> = &'a mut dyn FnMut(&mut Vec<u8>) -> Result<(), BoxError>;

/// One worker's encoder.
#[derive(Default)]
pub(crate) struct LineEncoder {
    formats: Formats,
    /// Whether `prepare` has anything to do.
    has_work: bool,
    decoded: DecodedFields,
    writer: FieldWriter,
    /// The record's object, where it is needed whole.
    object: Vec<u8>,
    /// The results of the jq program, each with a newline.
    results: Vec<u8>,
    /// Where each of them lies, without its newline.
    result_ranges: Vec<Range<usize>>,
}

impl LineEncoder {
    pub(super) fn new(formats: Formats) -> Self {
        let writer = FieldWriter::new(formats.key, formats.value);
        Self { has_work: formats.has_work(), formats, writer, ..Self::default() }
    }

    /// Decodes the record and runs the jq program. A sink calls this first, and returns its failure as it is. The other
    /// methods are about the record that was prepared last.
    #[inline]
    pub(super) fn prepare(&mut self, record: &Record<'_>) -> Result<(), Failure> {
        if self.has_work { self.decode_and_filter(record) } else { Ok(()) }
    }

    fn decode_and_filter(&mut self, record: &Record<'_>) -> Result<(), Failure> {
        reset(&mut self.decoded.key);
        reset(&mut self.decoded.value);
        self.formats.decode(record, &mut self.decoded)?;
        if self.has_jq() {
            self.build_object(record);
        }
        let Some(program) = &self.formats.jq else { return Ok(()) };
        reset(&mut self.results);
        self.result_ranges.clear();
        program.run(&self.object, &mut self.results)?;
        let mut start = 0;
        for line in self.results.split_inclusive(|&byte| byte == b'\n') {
            self.result_ranges.push(start..start + line.len() - 1);
            start += line.len();
        }
        Ok(())
    }

    fn build_object(&mut self, record: &Record<'_>) {
        reset(&mut self.object);
        self.object.push(b'{');
        let pushed = self.writer.push_fields(&mut self.object, record, &self.decoded, &mut |_| Ok(()));
        pushed.expect("only spilling can fail");
        self.object.push(b'}');
    }

    /// Whether the outputs are the results of a jq program, and so may be any JSON and of any number.
    pub(super) fn has_jq(&self) -> bool {
        self.formats.jq.is_some()
    }

    pub(super) fn output_count(&self) -> usize {
        if self.has_jq() { self.result_ranges.len() } else { 1 }
    }

    /// Drops all results of the jq program but the first `count`.
    #[inline]
    pub(super) fn keep_results(&mut self, count: usize) {
        if let Some(first_dropped) = self.result_ranges.get(count) {
            self.results.truncate(first_dropped.start);
            self.result_ranges.truncate(count);
        }
    }

    /// The record's key: its bytes, or their JSON under the `registry` format.
    pub(super) fn key<'a>(&'a self, record: &Record<'a>) -> Option<&'a [u8]> {
        record.key().map(|bytes| if self.formats.key == FieldFormat::Registry { &self.decoded.key } else { bytes })
    }

    /// The record's value: its bytes, or their JSON under the `registry` format.
    pub(super) fn value<'a>(&'a self, record: &Record<'a>) -> Option<&'a [u8]> {
        record
            .value()
            .map(|bytes| if self.formats.value == FieldFormat::Registry { &self.decoded.value } else { bytes })
    }

    /// Lends each output as JSON on one line, without a newline.
    pub(super) fn outputs(&mut self, record: &Record<'_>) -> impl Iterator<Item = &[u8]> + use<'_> {
        if !self.has_jq() {
            self.build_object(record);
        }
        let this = &*self;
        let object = (!this.has_jq()).then_some(&this.object[..]);
        object.into_iter().chain(this.result_ranges.iter().map(|range| &this.results[range.clone()]))
    }

    /// Appends each output and a newline.
    #[inline]
    pub(crate) fn push_record(
        &mut self,
        out: &mut Vec<u8>,
        record: &Record<'_>,
        spill: Spill<'_>,
    ) -> Result<(), BoxError> {
        if self.has_jq() {
            return push_raw(out, &self.results, spill);
        }
        out.push(b'{');
        self.writer.push_fields(out, record, &self.decoded, spill)?;
        out.extend_from_slice(b"}\n");
        Ok(())
    }

    /// Appends one output as the members of a record's object, without its braces. It has the record's own place, and
    /// whatever else a result of the jq program leaves out.
    pub(super) fn push_fields(
        &mut self,
        out: &mut Vec<u8>,
        record: &Record<'_>,
        output: usize,
        spill: Spill<'_>,
    ) -> Result<(), BoxError> {
        if !self.has_jq() {
            return self.writer.push_fields(out, record, &self.decoded, spill);
        }
        let result = RecordObject::of_result(&self.results[self.result_ranges[output].clone()]);
        let original = RecordObject::of_result(&self.object);
        push_place(out, record.partition());
        push_json(out, &record.offset());
        for (label, member) in [
            (",\"timestamp\":", result.timestamp.or(original.timestamp)),
            (",\"key\":", result.key.or(original.key)),
            (",\"value\":", Some(result.value)),
            (",\"headers\":", result.headers.or(original.headers)),
        ] {
            out.extend_from_slice(label.as_bytes());
            push_raw(out, member.map_or("null", |json| json.get()).as_bytes(), spill)?;
        }
        Ok(())
    }
}

/// Appends the bytes as they are.
pub(super) fn push_raw(out: &mut Vec<u8>, bytes: &[u8], spill: Spill<'_>) -> Result<(), BoxError> {
    push_in_pieces(out, bytes, Vec::extend_from_slice, spill)
}

/// Empties a buffer, and gives back what one large record has made it grow by.
fn reset(buffer: &mut Vec<u8>) {
    buffer.clear();
    buffer.shrink_to(16 * SINK_BUFFER_BYTES);
}
