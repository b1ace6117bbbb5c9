//! Protobuf. protox compiles the schema, and prost-reflect decodes with it.

mod built_in;

use std::collections::HashMap;
use std::io;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use prost_reflect::prost::Message;
use prost_reflect::prost_types::FileDescriptorProto;
use prost_reflect::{DynamicMessage, FileDescriptor, MessageDescriptor, SerializeOptions};
use protox::file::{File, FileResolver, GoogleFileResolver};

use super::framing::Framed;
use super::limits::{MAX_JSON_BYTES, MAX_NESTING, MAX_PROTOBUF_BYTES};
use super::schema::{SchemaText, too_much_json};
use crate::limits::MIB;

/// The name of the schema's own file, which the registry does not keep.
const ROOT_FILE: &str = "registry-schema.proto";

/// Fields keep the names that the schema gives them, numbers are numbers, and a default is written like any value.
const JSON_OPTIONS: SerializeOptions =
    SerializeOptions::new().use_proto_field_name(true).stringify_64_bit_integers(false).skip_default_fields(false);

pub(crate) struct ProtobufSchema {
    file: FileDescriptor,
    /// Whether message indexes count the nested types that stand for maps. Serializers count what the registry holds:
    /// a descriptor has those types, and text has them only if it spells them out.
    counts_map_entries: bool,
}

/// The text of each file that can be imported, by its path. Nothing is read from the disk.
struct SchemaFiles(HashMap<String, String>);

/// A buffer that refuses to grow past a length.
struct BoundedJson<'a> {
    out: &'a mut Vec<u8>,
    limit: usize,
}

/// Counts the objects that are open. Decoding has a limit of its own, but an `Any` is decoded only as it is written.
#[derive(Default)]
struct BoundedNesting {
    depth: usize,
}

impl ProtobufSchema {
    pub(super) fn compile(text: &str, references: &[SchemaText]) -> Result<Self, String> {
        let mut files: HashMap<_, _> = references.iter().map(|it| (it.name.clone(), it.text.clone())).collect();
        files.insert(ROOT_FILE.into(), text.into());
        let mut compiler = protox::Compiler::with_file_resolver(SchemaFiles(files));
        compiler.open_file(ROOT_FILE).map_err(|error| error.to_string())?;
        let file = compiler.descriptor_pool().get_file_by_name(ROOT_FILE).expect("the file has just been compiled");
        let spells_out_maps = text.split_whitespace().collect::<String>().contains("optionmap_entry=");
        Ok(Self { file, counts_map_entries: spells_out_maps || descriptor(text).is_some() })
    }

    pub(super) fn decode(&self, framed: Framed<'_>, out: &mut Vec<u8>) -> Result<(), String> {
        let (path, payload) = framed.split_message_indexes().ok_or("its message indexes are cut short or negative")?;
        let message_type = self.message_at(&path).ok_or("its message indexes name no message of the schema")?;
        if payload.len() > MAX_PROTOBUF_BYTES {
            return Err(format!("it is over the limit of {} MiB", MAX_PROTOBUF_BYTES / MIB));
        }
        let message = DynamicMessage::decode(message_type, payload).map_err(|error| error.to_string())?;
        let limit = out.len() + MAX_JSON_BYTES;
        let mut serializer =
            serde_json::Serializer::with_formatter(BoundedJson { out, limit }, BoundedNesting::default());
        let written = message.serialize_with_options(&mut serializer, &JSON_OPTIONS);
        written.map_err(|error| error.to_string())
    }

    fn message_at(&self, path: &[usize]) -> Option<MessageDescriptor> {
        let (&first, nested) = path.split_first()?;
        let mut message = self.file.messages().nth(first)?;
        for &index in nested {
            let child =
                message.child_messages().filter(|child| self.counts_map_entries || !child.is_map_entry()).nth(index)?;
            message = child;
        }
        Some(message)
    }
}

impl FileResolver for SchemaFiles {
    fn open_file(&self, name: &str) -> Result<File, protox::Error> {
        // Some serializers register Google's own files as references, in editions that protox does not read.
        if let Ok(file) = GoogleFileResolver::new().open_file(name) {
            return Ok(file);
        }
        let text = self.0.get(name).cloned().or_else(|| built_in::source(name));
        let text = text.ok_or_else(|| protox::Error::file_not_found(name))?;
        match descriptor(&text) {
            Some(descriptor) => Ok(FileDescriptorProto { name: Some(name.into()), ..descriptor }.into()),
            None => File::from_source(name, &text),
        }
    }
}

/// A registry holds either source text or a descriptor in base64.
fn descriptor(text: &str) -> Option<FileDescriptorProto> {
    FileDescriptorProto::decode(&STANDARD.decode(text).ok()?[..]).ok()
}

impl io::Write for BoundedJson<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.out.len() + bytes.len() > self.limit {
            return Err(io::Error::other(too_much_json()));
        }
        self.out.extend_from_slice(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl serde_json::ser::Formatter for BoundedNesting {
    fn begin_object<W: io::Write + ?Sized>(&mut self, writer: &mut W) -> io::Result<()> {
        self.depth += 1;
        if self.depth > MAX_NESTING {
            return Err(io::Error::other(format!("it nests deeper than the limit of {MAX_NESTING}")));
        }
        writer.write_all(b"{")
    }

    fn end_object<W: io::Write + ?Sized>(&mut self, writer: &mut W) -> io::Result<()> {
        self.depth -= 1;
        writer.write_all(b"}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decode(schema: &str, after_id: &[u8]) -> Result<String, String> {
        let bytes = [b"\0\0\0\0\x01", after_id].concat();
        let mut out = Vec::new();
        let schema = ProtobufSchema::compile(&format!("syntax = \"proto3\"; {schema}"), &[])?;
        schema.decode(Framed::split(None, &bytes)?, &mut out)?;
        Ok(String::from_utf8(out).unwrap())
    }

    /// Makes a field whose value has a length.
    fn field(number: u8, value: &[u8]) -> Vec<u8> {
        let mut bytes = vec![number << 3 | 2];
        prost_reflect::prost::encode_length_delimiter(value.len(), &mut bytes).unwrap();
        [&bytes, value].concat()
    }

    #[test]
    fn indexes_count_the_messages_of_the_text() {
        let schema = "message A {} message B { map<string, int32> m = 1; message C { uint64 big_id = 1; } }";
        let largest = b"\x04\x02\x00\x08\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01";
        assert_eq!(decode(schema, largest).unwrap(), r#"{"big_id":18446744073709551615}"#);
        assert_eq!(decode(schema, b"\x02\x02").unwrap(), r#"{"m":{}}"#);
        assert!(decode(schema, b"\x02\x04").unwrap_err().contains("name no message"));
    }

    #[test]
    fn the_files_that_java_has_built_in_need_no_reference() {
        for (name, _) in built_in::FILES {
            assert_eq!(decode(&format!("import \"{name}\"; message A {{}}"), b"\0").unwrap(), "{}", "{name}");
        }
        let schema = r#"import "confluent/meta.proto"; import "google/type/date.proto";
            message A { google.type.Date day = 1 [(confluent.field_meta) = { doc: "x" tags: "PII" }]; }"#;
        assert_eq!(decode(schema, b"\0\x0a\x02\x10\x03").unwrap(), r#"{"day":{"year":0,"month":3,"day":0}}"#);
        assert!(decode("import \"Cargo.toml\";", b"\0").unwrap_err().contains("not found"));
    }

    #[test]
    fn nesting_is_bounded_also_through_any() {
        let nested = |depth| (0..depth).fold(Vec::new(), |inner, _| field(1, &inner));
        let schema = "message A { A a = 1; }";
        assert!(decode(schema, &[vec![0], nested(99)].concat()).is_ok());
        assert!(decode(schema, &[vec![0], nested(101)].concat()).unwrap_err().contains("recursion limit"));

        let schema = r#"import "google/protobuf/any.proto"; message A { google.protobuf.Any a = 1; }"#;
        let packed = |inner: Vec<u8>, _| field(1, &[field(1, b"type.googleapis.com/A"), field(2, &inner)].concat());
        let one = decode(schema, &[vec![0], packed(Vec::new(), 0)].concat());
        assert_eq!(one.unwrap(), r#"{"a":{"@type":"type.googleapis.com/A"}}"#);
        let deep = decode(schema, &[vec![0], (0..3000).fold(Vec::new(), packed)].concat());
        assert!(deep.unwrap_err().contains("limit of 100"));
    }
}
