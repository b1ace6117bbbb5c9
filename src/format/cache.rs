//! The schemas that all clones of a decoder share. Each is fetched once, on a thread of its own, so a registry that
//! hangs holds up only the records that need a new schema.

use std::collections::HashMap;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread;
use std::time::Instant;

use super::fetch::{self, FetchedSchema, SchemaError};
use super::framing::SchemaId;
use super::limits::{CACHED_SCHEMA_BYTES, CACHED_SCHEMAS, FETCH_PATIENCE, MAX_FETCHES, REFETCH_DELAY};
use crate::error::catch;
use crate::net::RegistryClient;
use crate::sync::lock;

type SchemaOutcome = Result<Arc<FetchedSchema>, SchemaError>;

pub(super) struct SchemaCache {
    client: RegistryClient,
    table: Mutex<SchemaTable>,
    fetch_ended: Condvar,
}

#[derive(Default)]
struct SchemaTable {
    /// The last outcome for each id, and when it came.
    outcomes: HashMap<SchemaId, (SchemaOutcome, Instant)>,
    /// When each fetch that is under way began.
    fetches: HashMap<SchemaId, Instant>,
}

impl SchemaCache {
    pub(super) fn new(client: RegistryClient) -> Self {
        Self { client, table: Mutex::default(), fetch_ended: Condvar::new() }
    }

    pub(super) fn client(&self) -> &RegistryClient {
        &self.client
    }

    /// Waits only during the first moments of a fetch, and not at all while the registry is known to be down.
    pub(super) fn get(self: &Arc<Self>, id: SchemaId) -> SchemaOutcome {
        let mut table = lock(&self.table);
        let outage = match table.outcomes.get(&id) {
            Some((outcome, since)) if outcome.is_ok() || since.elapsed() < REFETCH_DELAY => return outcome.clone(),
            Some((Err(outage @ SchemaError::Unavailable(_)), _)) => Some(outage.clone()),
            _ => None,
        };
        if outage.is_none() {
            table.outcomes.remove(&id);
        }
        if !table.fetches.contains_key(&id) && table.fetches.len() < MAX_FETCHES {
            self.start_fetch(id)?;
            table.fetches.insert(id, Instant::now());
        }
        if let Some(outage) = outage {
            return Err(outage);
        }
        if let Some(began) = table.fetches.get(&id) {
            let patience = FETCH_PATIENCE.saturating_sub(began.elapsed());
            let waited = self.fetch_ended.wait_timeout_while(table, patience, |table| table.fetches.contains_key(&id));
            table = waited.unwrap_or_else(PoisonError::into_inner).0;
        }
        match table.outcomes.get(&id) {
            Some((outcome, _)) => outcome.clone(),
            None => Err(SchemaError::Unavailable(format!("the schema registry has not sent schema {id} yet"))),
        }
    }

    fn start_fetch(self: &Arc<Self>, id: SchemaId) -> Result<(), SchemaError> {
        let cache = Arc::clone(self);
        let started = thread::Builder::new().name("pl-registry".into()).spawn(move || {
            let outcome = catch("compiling a schema", || fetch::fetch(&cache.client, id));
            let outcome = outcome.unwrap_or_else(|panic| Err(SchemaError::Unusable(format!("schema {id}: {panic}"))));
            lock(&cache.table).end_fetch(id, outcome.map(Arc::new));
            cache.fetch_ended.notify_all();
        });
        started.map(drop).map_err(|error| SchemaError::Unavailable(format!("cannot start a thread: {error}")))
    }
}

impl SchemaTable {
    /// Stores the outcome. To make room it forgets failures first, and then the oldest schemas.
    fn end_fetch(&mut self, id: SchemaId, outcome: SchemaOutcome) {
        self.fetches.remove(&id);
        let size = |outcome: &SchemaOutcome| outcome.as_ref().map_or(0, |fetched| fetched.bytes);
        let mut bytes = size(&outcome) + self.outcomes.values().map(|(outcome, _)| size(outcome)).sum::<usize>();
        while self.outcomes.len() >= CACHED_SCHEMAS || bytes > CACHED_SCHEMA_BYTES {
            let oldest = self.outcomes.iter().min_by_key(|(_, (outcome, since))| (outcome.is_ok(), *since));
            let Some((&oldest, (outcome, _))) = oldest else { break };
            bytes -= size(outcome);
            self.outcomes.remove(&oldest);
        }
        self.outcomes.insert(id, (outcome, Instant::now()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::schema::CompiledSchema;

    #[test]
    fn a_flood_of_unknown_ids_evicts_no_schema_and_large_schemas_evict_the_oldest() {
        let schema = |bytes| Ok(Arc::new(FetchedSchema { schema: CompiledSchema::Json, bytes }));
        let mut table = SchemaTable::default();
        table.end_fetch(SchemaId::Number(0), schema(10));
        for id in 1..1100 {
            table.end_fetch(SchemaId::Number(id), Err(SchemaError::Unknown(String::new())));
        }
        assert_eq!(table.outcomes.len(), CACHED_SCHEMAS);
        assert!(table.outcomes.contains_key(&SchemaId::Number(0)));

        table.end_fetch(SchemaId::Number(2000), schema(CACHED_SCHEMA_BYTES / 2));
        table.end_fetch(SchemaId::Number(2001), schema(CACHED_SCHEMA_BYTES / 2));
        assert_eq!(table.outcomes.len(), 2);
        assert!(!table.outcomes.contains_key(&SchemaId::Number(0)));
    }
}
