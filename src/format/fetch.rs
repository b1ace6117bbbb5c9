//! Asks the registry for a schema and all that it refers to. It blocks, so it runs on a helper thread.

use std::collections::HashSet;

use serde::Deserialize;

use super::framing::SchemaId;
use super::limits::{MAX_REFERENCES, MAX_SCHEMA_BYTES};
use super::schema::{CompiledSchema, SchemaText};
use crate::limits::MIB;
use crate::net::{RegistryClient, RegistryError};

/// Why there is no schema, sorted by what becomes of the records that need it.
#[derive(Clone)]
pub(super) enum SchemaError {
    /// The registry may yet answer, so they are held.
    Unavailable(String),
    /// The registry has no such schema, so they are rejected.
    Unknown(String),
    /// The settings or the schema are at fault, so the runtime stops.
    Unusable(String),
}

pub(super) struct FetchedSchema {
    pub schema: CompiledSchema,
    /// The length of the text that it was compiled from.
    pub bytes: usize,
}

#[derive(Deserialize)]
struct SchemaReply {
    schema: String,
    #[serde(rename = "schemaType")]
    schema_type: Option<String>,
    references: Option<Vec<SchemaReference>>,
}

#[derive(Clone, Deserialize, PartialEq, Eq, Hash)]
struct SchemaReference {
    name: String,
    subject: String,
    version: i64,
}

struct SchemaFetch<'a> {
    client: &'a RegistryClient,
    id: SchemaId,
    seen: HashSet<SchemaReference>,
    references: Vec<SchemaText>,
    bytes: usize,
}

pub(super) fn fetch(client: &RegistryClient, id: SchemaId) -> Result<FetchedSchema, SchemaError> {
    let mut fetch = SchemaFetch { client, id, seen: HashSet::new(), references: Vec::new(), bytes: 0 };
    let Some(reply) = fetch.get_by_id()? else {
        return Err(SchemaError::Unknown(format!("the schema registry has no schema {id}")));
    };
    let schema_type = reply.schema_type.as_deref().unwrap_or("AVRO");
    if schema_type != "JSON" {
        fetch.follow(reply.references.unwrap_or_default())?;
    }
    match CompiledSchema::compile(schema_type, &reply.schema, &fetch.references) {
        Ok(schema) => Ok(FetchedSchema { schema, bytes: fetch.bytes }),
        Err(why) => Err(fetch.unusable(&why)),
    }
}

impl SchemaFetch<'_> {
    fn get_by_id(&mut self) -> Result<Option<SchemaReply>, SchemaError> {
        let id = self.id.to_string();
        let is_guid = matches!(self.id, SchemaId::Guid(_));
        let client = self.client;
        let ask = || client.get(&["schemas", if is_guid { "guids" } else { "ids" }, &id], "");
        let reply = match ask() {
            // A registry that works, and still has no such path, has never given out a GUID.
            Err(error) if is_guid && error.is_unknown_path && client.probe().is_ok() => {
                ask().or_else(|error| if error.is_unknown_path { Ok(None) } else { Err(error) })
            }
            reply => reply,
        };
        self.accept(reply)
    }

    fn accept(
        &mut self,
        reply: Result<Option<SchemaReply>, RegistryError>,
    ) -> Result<Option<SchemaReply>, SchemaError> {
        let reply = reply.map_err(|error| self.explain(error))?;
        self.bytes += reply.as_ref().map_or(0, |reply| reply.schema.len());
        if self.bytes > MAX_SCHEMA_BYTES {
            return Err(self.unusable(&format!("it is over the limit of {} MiB", MAX_SCHEMA_BYTES / MIB)));
        }
        Ok(reply)
    }

    /// Adds each reference once, after those that it needs.
    fn follow(&mut self, references: Vec<SchemaReference>) -> Result<(), SchemaError> {
        for reference in references {
            if self.seen.contains(&reference) {
                continue;
            }
            if self.seen.len() == MAX_REFERENCES {
                return Err(self.unusable(&format!("it is over the limit of {MAX_REFERENCES} references")));
            }
            self.seen.insert(reference.clone());
            let SchemaReference { name, subject, version } = reference;
            // Old records still need a version that has been deleted since.
            let reply = self.client.get(&["subjects", &subject, "versions", &version.to_string()], "?deleted=true");
            let reply = self.accept(reply)?;
            let missing = || self.unusable(&format!("it refers to version {version} of {subject:?}, which is gone"));
            let reply = reply.ok_or_else(missing)?;
            self.follow(reply.references.unwrap_or_default())?;
            self.references.push(SchemaText { name, text: reply.schema });
        }
        Ok(())
    }

    fn explain(&self, error: RegistryError) -> SchemaError {
        let message = format!("cannot fetch schema {}: {}", self.id, error.message);
        if error.may_pass { SchemaError::Unavailable(message) } else { SchemaError::Unusable(message) }
    }

    fn unusable(&self, why: &str) -> SchemaError {
        SchemaError::Unusable(format!("schema {} cannot be used: {}", self.id, why.replace(char::is_control, " ")))
    }
}
