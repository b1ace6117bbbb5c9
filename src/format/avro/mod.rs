//! Avro. A schema is compiled into a table of types, and a walk over that table writes JSON straight from the bytes,
//! with no tree of values in between.

mod compile;
mod logical;
#[cfg(test)]
mod tests;
mod walk;

use self::compile::AvroCompiler;
use self::walk::AvroWalk;
use super::schema::SchemaText;
use crate::varint;

/// A type's place in the table. Types refer to each other in this way, because a record can contain itself.
type TypeIndex = usize;

enum AvroType {
    Null,
    Boolean,
    Int,
    Long,
    Float,
    Double,
    Bytes,
    String,
    Fixed(usize),
    /// Each symbol is a JSON string already.
    Enum(Vec<Vec<u8>>),
    Array(TypeIndex),
    Map(TypeIndex),
    Union(Vec<TypeIndex>),
    Record(Vec<AvroField>),
    /// `size` is that of a `fixed`. Without it the number is `bytes`.
    Decimal {
        size: Option<usize>,
        scale: i64,
    },
    BigDecimal,
    FixedUuid,
    Date,
    /// `digits` is the number of decimal places of a second.
    Time {
        digits: u32,
    },
    Timestamp {
        digits: u32,
        is_utc: bool,
    },
    Duration,
}

struct AvroField {
    name: String,
    /// The JSON before the field's value: a comma unless it is the first, its name, and a colon.
    label: Vec<u8>,
    value: TypeIndex,
}

pub(crate) struct AvroSchema {
    types: Vec<AvroType>,
    root: TypeIndex,
}

impl AvroSchema {
    pub(super) fn compile(text: &str, references: &[SchemaText]) -> Result<Self, String> {
        let mut compiler = AvroCompiler::default();
        for SchemaText { name, text } in references {
            compiler.add_schema(text).map_err(|why| format!("in its reference {name:?}, {why}"))?;
        }
        let root = compiler.add_schema(text)?;
        Ok(Self { types: compiler.into_types(), root })
    }

    pub(super) fn decode(&self, payload: &[u8], out: &mut Vec<u8>) -> Result<(), String> {
        // Confluent's serializers write a value that is only `bytes` without its length.
        if matches!(
            self.types[self.root],
            AvroType::Bytes | AvroType::Decimal { size: None, .. } | AvroType::BigDecimal
        ) {
            let mut with_length = Vec::new();
            varint::put_signed(&mut with_length, payload.len() as i64);
            with_length.extend_from_slice(payload);
            return AvroWalk::new(&self.types, &with_length, out).run(self.root);
        }
        AvroWalk::new(&self.types, payload, out).run(self.root)
    }
}
