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
    let collection = if matches!(id, SchemaId::Guid(_)) { "guids" } else { "ids" };
    let Some(reply) = fetch.get(&["schemas", collection, &id.to_string()], "")? else {
        // A wrong URL gives the same status, and must not turn a whole topic into dead letters.
        client.probe().map_err(|error| fetch.explain(error))?;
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
    fn get(&mut self, path: &[&str], query: &str) -> Result<Option<SchemaReply>, SchemaError> {
        let reply: Option<SchemaReply> = self.client.get(path, query).map_err(|error| self.explain(error))?;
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
            let reply = self.get(&["subjects", &subject, "versions", &version.to_string()], "?deleted=true")?;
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
