//! Reads one Avro value and writes its JSON.

use super::{AvroType, TypeIndex, logical};
use crate::format::framing::uuid_text;
use crate::format::json;
use crate::format::limits::{MAX_DECIMAL_BYTES, MAX_JSON_BYTES, MAX_NESTING};
use crate::format::schema::too_much_json;
use crate::varint;

/// It is one byte, so that the walk's results stay in registers.
#[derive(Clone, Copy)]
enum AvroFault {
    EndsEarly,
    BadNumber,
    BadBoolean,
    BadIndex,
    NotText,
    BadTime,
    LongDecimal,
    TooDeep,
    TooLong,
}

pub(super) struct AvroWalk<'a> {
    types: &'a [AvroType],
    input: &'a [u8],
    out: &'a mut Vec<u8>,
    /// The length that `out` may reach.
    limit: usize,
    /// The innermost field in which the walk has failed.
    failed_field: Option<&'a str>,
}

impl<'a> AvroWalk<'a> {
    pub(super) fn new(types: &'a [AvroType], input: &'a [u8], out: &'a mut Vec<u8>) -> Self {
        Self { types, input, limit: out.len() + MAX_JSON_BYTES, out, failed_field: None }
    }

    pub(super) fn run(mut self, root: TypeIndex) -> Result<(), String> {
        let why = match self.value(root, 0) {
            Ok(()) if self.input.is_empty() => return Ok(()),
            Ok(()) => format!("{} bytes are left over after it", self.input.len()),
            Err(AvroFault::EndsEarly) => "it ends early".into(),
            Err(AvroFault::BadNumber) => "a number or a length is cut short or out of range".into(),
            Err(AvroFault::BadBoolean) => "a boolean is neither 0 nor 1".into(),
            Err(AvroFault::BadIndex) => "an index names no branch of its union or symbol of its enum".into(),
            Err(AvroFault::NotText) => "a string is not UTF-8".into(),
            Err(AvroFault::BadTime) => "a time is not within a day".into(),
            Err(AvroFault::LongDecimal) => format!("a decimal is over the limit of {MAX_DECIMAL_BYTES} bytes"),
            Err(AvroFault::TooDeep) => format!("it nests deeper than the limit of {MAX_NESTING}"),
            Err(AvroFault::TooLong) => too_much_json(),
        };
        Err(match self.failed_field {
            Some(name) => format!("{why}, in the field {name:?}"),
            None => why,
        })
    }

    /// `depth` counts the records, arrays and maps around the value.
    fn value(&mut self, index: TypeIndex, depth: usize) -> Result<(), AvroFault> {
        let types = self.types;
        let mut avro_type = &types[index];
        while let AvroType::Union(branches) = avro_type {
            avro_type = &types[*self.choose(branches)?];
        }
        match avro_type {
            AvroType::Record(_) | AvroType::Array(_) | AvroType::Map(_) if depth == MAX_NESTING => {
                return Err(AvroFault::TooDeep);
            }
            AvroType::Record(fields) => {
                self.out.push(b'{');
                for field in fields {
                    self.out.extend_from_slice(&field.label);
                    self.value(field.value, depth + 1).inspect_err(|_| {
                        self.failed_field.get_or_insert(&field.name);
                    })?;
                }
                self.out.push(b'}');
            }
            AvroType::Array(item) => self.blocks(*b"[]", |walk| walk.value(*item, depth + 1))?,
            AvroType::Map(value) => self.blocks(*b"{}", |walk| {
                walk.string()?;
                walk.out.push(b':');
                walk.value(*value, depth + 1)
            })?,
            scalar => self.scalar(scalar)?,
        }
        if self.out.len() > self.limit { Err(AvroFault::TooLong) } else { Ok(()) }
    }

    fn scalar(&mut self, scalar: &'a AvroType) -> Result<(), AvroFault> {
        match *scalar {
            AvroType::Null => self.out.extend_from_slice(b"null"),
            AvroType::Boolean => match self.array()? {
                [0] => self.out.extend_from_slice(b"false"),
                [1] => self.out.extend_from_slice(b"true"),
                _ => return Err(AvroFault::BadBoolean),
            },
            AvroType::Int => {
                let number = self.int()?;
                json::push_integer(self.out, number);
            }
            AvroType::Long => {
                let number = self.long()?;
                json::push_integer(self.out, number);
            }
            AvroType::Float => {
                let number = f32::from_le_bytes(self.array()?);
                logical::push_float(self.out, number);
            }
            AvroType::Double => {
                let number = f64::from_le_bytes(self.array()?);
                logical::push_float(self.out, number);
            }
            AvroType::String => self.string()?,
            AvroType::Bytes => {
                let bytes = self.bytes()?;
                json::push_binary(self.out, bytes);
            }
            AvroType::Fixed(size) => {
                let bytes = self.take(size)?;
                json::push_binary(self.out, bytes);
            }
            AvroType::Enum(ref symbols) => {
                let symbol = self.choose(symbols)?;
                self.out.extend_from_slice(symbol);
            }
            AvroType::Decimal { size, scale } => {
                let unscaled = if let Some(size) = size { self.take(size)? } else { self.bytes()? };
                self.decimal(unscaled, scale)?;
            }
            AvroType::BigDecimal => {
                // These bytes hold two more Avro values: the unscaled number, and its scale.
                let inner = self.bytes()?;
                let after = std::mem::replace(&mut self.input, inner);
                let unscaled = self.bytes()?;
                let scale = self.int()?;
                self.input = after;
                self.decimal(unscaled, scale.into())?;
            }
            AvroType::FixedUuid => {
                let text = uuid_text(self.array()?);
                json::push_serialized(self.out, &text);
            }
            AvroType::Date => {
                let days = self.int()?;
                logical::push_date(self.out, days.into());
            }
            AvroType::Time { digits } => {
                let ticks = self.long()?;
                logical::push_time(self.out, ticks, digits).ok_or(AvroFault::BadTime)?;
            }
            AvroType::Timestamp { digits, is_utc } => {
                let ticks = self.long()?;
                logical::push_timestamp(self.out, ticks, digits, is_utc);
            }
            AvroType::Duration => {
                for label in [&b"{\"months\":"[..], b",\"days\":", b",\"milliseconds\":"] {
                    let count = u32::from_le_bytes(self.array()?);
                    self.out.extend_from_slice(label);
                    json::push_integer(self.out, count);
                }
                self.out.push(b'}');
            }
            AvroType::Array(_) | AvroType::Map(_) | AvroType::Union(_) | AvroType::Record(_) => {
                unreachable!("`value` handles the types that contain others")
            }
        }
        Ok(())
    }

    /// Writes the items of an array or a map, which come in counted blocks.
    fn blocks(
        &mut self,
        [open, close]: [u8; 2],
        mut item: impl FnMut(&mut Self) -> Result<(), AvroFault>,
    ) -> Result<(), AvroFault> {
        self.out.push(open);
        let start = self.out.len();
        loop {
            let count = self.long()?;
            if count == 0 {
                self.out.push(close);
                return Ok(());
            }
            if count < 0 {
                // The block's size in bytes follows, for readers that skip it.
                self.long()?;
            }
            if count.unsigned_abs() > MAX_JSON_BYTES as u64 {
                return Err(AvroFault::TooLong);
            }
            for _ in 0..count.unsigned_abs() {
                if self.out.len() > start {
                    self.out.push(b',');
                }
                item(self)?;
            }
        }
    }

    fn string(&mut self) -> Result<(), AvroFault> {
        let text = self.bytes()?;
        json::push_string(self.out, text).map_err(|_| AvroFault::NotText)
    }

    fn decimal(&mut self, unscaled: &[u8], scale: i64) -> Result<(), AvroFault> {
        if unscaled.len() > MAX_DECIMAL_BYTES {
            return Err(AvroFault::LongDecimal);
        }
        logical::push_decimal(self.out, unscaled, scale);
        Ok(())
    }

    fn choose<T>(&mut self, choices: &'a [T]) -> Result<&'a T, AvroFault> {
        let index = usize::try_from(self.long()?).ok();
        index.and_then(|index| choices.get(index)).ok_or(AvroFault::BadIndex)
    }

    fn long(&mut self) -> Result<i64, AvroFault> {
        if self.input.is_empty() {
            return Err(AvroFault::EndsEarly);
        }
        varint::take_signed(&mut self.input).ok_or(AvroFault::BadNumber)
    }

    fn int(&mut self) -> Result<i32, AvroFault> {
        self.long()?.try_into().map_err(|_| AvroFault::BadNumber)
    }

    fn bytes(&mut self) -> Result<&'a [u8], AvroFault> {
        let length = self.long()?.try_into().map_err(|_| AvroFault::BadNumber)?;
        self.take(length)
    }

    fn take(&mut self, length: usize) -> Result<&'a [u8], AvroFault> {
        self.input.split_off(..length).ok_or(AvroFault::EndsEarly)
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N], AvroFault> {
        Ok(self.take(N)?.try_into().expect("`take` gives the length that it was asked for"))
    }
}
