//! Reads an Avro schema. It checks only what decoding needs, because registries hold schemas with names and defaults
//! that the specification forbids, and their records are sound.

use std::collections::HashMap;

use serde_json::Value;

use super::{AvroField, AvroType, TypeIndex};
use crate::format::json;

#[derive(Default)]
pub(super) struct AvroCompiler {
    types: Vec<AvroType>,
    by_full_name: HashMap<String, TypeIndex>,
}

impl AvroCompiler {
    /// Later schemas can use the names that this one defines. The JSON parser bounds the nesting.
    pub(super) fn add_schema(&mut self, text: &str) -> Result<TypeIndex, String> {
        let schema: Value = serde_json::from_str(text).map_err(|error| format!("it is not JSON: {error}"))?;
        self.add(&schema, "")
    }

    pub(super) fn into_types(self) -> Vec<AvroType> {
        self.types
    }

    fn push(&mut self, new: AvroType) -> TypeIndex {
        self.types.push(new);
        self.types.len() - 1
    }

    fn add(&mut self, schema: &Value, namespace: &str) -> Result<TypeIndex, String> {
        let name = match schema {
            Value::String(name) => name,
            Value::Array(branches) => {
                let branches = branches.iter().map(|branch| self.add(branch, namespace)).collect::<Result<_, _>>()?;
                return Ok(self.push(AvroType::Union(branches)));
            }
            Value::Object(members) => match members.get("type") {
                Some(Value::String(name)) => name,
                Some(inner) => return self.add(inner, namespace),
                None => return Err("an object has no `type`".into()),
            },
            _ => return Err("a type is missing, or is not a name, a list or an object".into()),
        };
        let plain = match name.as_str() {
            "null" => AvroType::Null,
            "boolean" => AvroType::Boolean,
            "int" => AvroType::Int,
            "long" => AvroType::Long,
            "float" => AvroType::Float,
            "double" => AvroType::Double,
            "bytes" => AvroType::Bytes,
            "string" => AvroType::String,
            "array" if schema.is_object() => AvroType::Array(self.add(&schema["items"], namespace)?),
            "map" if schema.is_object() => AvroType::Map(self.add(&schema["values"], namespace)?),
            "record" | "error" | "enum" | "fixed" if schema.is_object() => return self.define(name, schema, namespace),
            _ => return self.find(name, namespace),
        };
        Ok(self.push(with_logical_type(plain, schema)))
    }

    fn find(&self, name: &str, namespace: &str) -> Result<TypeIndex, String> {
        let in_namespace = self.by_full_name.get(&full_name(name, namespace));
        let found = in_namespace.or_else(|| self.by_full_name.get(name));
        found.copied().ok_or_else(|| format!("the type {name:?} is not defined"))
    }

    fn define(&mut self, kind: &str, schema: &Value, enclosing: &str) -> Result<TypeIndex, String> {
        let name = schema["name"].as_str().ok_or_else(|| format!("a {kind} has no name"))?;
        let name = full_name(name, schema["namespace"].as_str().unwrap_or(enclosing));
        let namespace = name.rsplit_once('.').map_or("", |(namespace, _)| namespace);
        let lacks = |member: &str| format!("the {kind} {name:?} has no valid `{member}`");
        // The place is taken first, so that a field can refer to its own record.
        let index = self.push(AvroType::Null);
        self.by_full_name.insert(name.clone(), index);
        self.types[index] = match kind {
            "fixed" => {
                let size = schema["size"].as_u64().and_then(|size| size.try_into().ok());
                with_logical_type(AvroType::Fixed(size.ok_or_else(|| lacks("size"))?), schema)
            }
            "enum" => {
                let symbols = schema["symbols"].as_array().ok_or_else(|| lacks("symbols"))?;
                AvroType::Enum(symbols.iter().map(|symbol| symbol.to_string().into_bytes()).collect())
            }
            _ => {
                let mut fields = Vec::new();
                for field in schema["fields"].as_array().ok_or_else(|| lacks("fields"))? {
                    let name = field["name"].as_str().ok_or_else(|| lacks("fields"))?;
                    let mut label = if fields.is_empty() { Vec::new() } else { vec![b','] };
                    json::push_serialized(&mut label, &name);
                    label.push(b':');
                    fields.push(AvroField { name: name.into(), label, value: self.add(&field["type"], namespace)? });
                }
                AvroType::Record(fields)
            }
        };
        Ok(index)
    }
}

fn full_name(name: &str, namespace: &str) -> String {
    if name.contains('.') || namespace.is_empty() { name.into() } else { format!("{namespace}.{name}") }
}

/// As the specification says, a logical type that is unknown or does not suit its base type is ignored.
fn with_logical_type(plain: AvroType, schema: &Value) -> AvroType {
    let scale = schema.get("scale").map_or(Some(0), Value::as_i64).filter(|scale| *scale >= 0);
    match (schema["logicalType"].as_str().unwrap_or_default(), &plain, scale) {
        ("decimal", AvroType::Bytes, Some(scale)) => AvroType::Decimal { size: None, scale },
        ("decimal", &AvroType::Fixed(size), Some(scale)) => AvroType::Decimal { size: Some(size), scale },
        ("big-decimal", AvroType::Bytes, _) => AvroType::BigDecimal,
        ("uuid", AvroType::Fixed(16), _) => AvroType::FixedUuid,
        ("duration", AvroType::Fixed(12), _) => AvroType::Duration,
        ("date", AvroType::Int, _) => AvroType::Date,
        ("time-millis", AvroType::Int, _) => AvroType::Time { digits: 3 },
        ("time-micros", AvroType::Long, _) => AvroType::Time { digits: 6 },
        (name, AvroType::Long, _) => {
            let local = name.strip_prefix("local-");
            let digits = match local.unwrap_or(name) {
                "timestamp-millis" => 3,
                "timestamp-micros" => 6,
                "timestamp-nanos" => 9,
                _ => return plain,
            };
            AvroType::Timestamp { digits, is_utc: local.is_none() }
        }
        _ => plain,
    }
}
