//! The decoder that the sinks and users' handlers call.

use std::fmt;
use std::sync::Arc;

use super::cache::SchemaCache;
use super::fetch::{FetchedSchema, SchemaError};
use super::framing::{Framed, SchemaId};
use super::limits::{HELD_RECORD_DELAY, MAX_SCHEMA_BYTES, RECENT_SCHEMAS};
use crate::config::RegistrySettings;
use crate::net::RegistryClient;
use crate::{Config, Error, ErrorKind, Failure, Record};

/// Decodes Avro, Protobuf and JSON Schema into plain JSON, with schemas from the registry at `schema.registry.url`. It
/// needs the Cargo feature `registry`.
///
/// Give each handler a clone. Clones share the schemas, so each is fetched once.
///
/// ```no_run
/// use pinlane::{Config, RegistryDecoder, Runtime, handler_fn};
///
/// let config = Config::new().load("billing.toml")?;
/// let decoder = RegistryDecoder::new(&config)?;
/// Runtime::new(config)?.run(move |_worker| {
///     let mut decoder = decoder.clone();
///     let mut json = Vec::new();
///     Ok(handler_fn(move |record| {
///         json.clear();
///         decoder.decode_value(&record, &mut json)?;
///         println!("{}", String::from_utf8_lossy(&json));
///         Ok(())
///     }))
/// })?;
/// # Ok::<(), pinlane::Error>(())
/// ```
///
/// # Failure
/// Return a failure from the handler as it is, because its kind says what is to become of the record.
///
/// | Cause | Kind |
/// | --- | --- |
/// | The record has no schema id, has one that the registry lacks, or does not fit its schema | [`Failure::reject`] |
/// | The registry is down or slow | [`Failure::retry`] |
/// | The registry refuses the login, or the schema cannot be used | [`Failure::fatal`] |
///
/// The first record with a new schema blocks the call for up to a second.
#[derive(Clone)]
pub struct RegistryDecoder {
    cache: Arc<SchemaCache>,
    recent: Vec<(SchemaId, Arc<FetchedSchema>)>,
}

impl RegistryDecoder {
    /// Checks the registry's keys and reads the files that they name. It opens no connection.
    ///
    /// # Errors
    /// [`ErrorKind::Config`] lists the mistakes in the configuration.
    pub fn new(config: &Config) -> Result<Self, Error> {
        let settings = config.read(RegistrySettings::read)?;
        // A schema comes as a JSON string, in which each quote takes two bytes.
        let client = RegistryClient::new(settings, &config.settings()?.net, 2 * MAX_SCHEMA_BYTES);
        let client = client.map_err(|why| Error::new(ErrorKind::Config, why))?;
        Ok(Self { cache: Arc::new(SchemaCache::new(client)), recent: Vec::new() })
    }

    /// Appends the record's key to `json`, on one line. A null key gives `null`. After a failure `json` is unchanged.
    pub fn decode_key(&mut self, record: &Record<'_>, json: &mut Vec<u8>) -> Result<(), Failure> {
        self.decode("key", record.header("__key_schema_id"), record.key(), json)
    }

    /// Does the same for the record's value.
    pub fn decode_value(&mut self, record: &Record<'_>, json: &mut Vec<u8>) -> Result<(), Failure> {
        self.decode("value", record.header("__value_schema_id"), record.value(), json)
    }

    /// Asks the registry a question that needs the login, and returns the address that answered.
    pub(crate) fn probe(&self) -> Result<String, String> {
        self.cache.client().probe().map_err(|error| error.message)
    }

    fn decode(
        &mut self,
        field: &str,
        header: Option<&[u8]>,
        bytes: Option<&[u8]>,
        json: &mut Vec<u8>,
    ) -> Result<(), Failure> {
        let Some(bytes) = bytes else {
            json.extend_from_slice(b"null");
            return Ok(());
        };
        let reject = |why: &str| Failure::reject(format!("cannot decode the {field}: {why}"));
        let framed = Framed::split(header, bytes).map_err(reject)?;
        let FetchedSchema { schema, .. } = self.schema(framed.id).map_err(|error| match error {
            SchemaError::Unknown(why) => reject(&why),
            SchemaError::Unavailable(why) => Failure::retry(why, HELD_RECORD_DELAY),
            SchemaError::Unusable(why) => Failure::fatal(why),
        })?;
        schema.decode(framed, json).map_err(|why| {
            let why = why.replace(char::is_control, " ");
            Failure::reject(format!(
                "cannot decode the {field} as {} with schema {}: {why}",
                schema.type_name(),
                framed.id
            ))
        })
    }

    fn schema(&mut self, id: SchemaId) -> Result<&FetchedSchema, SchemaError> {
        if let Some(at) = self.recent.iter().position(|(known, _)| *known == id) {
            return Ok(&self.recent[at].1);
        }
        let schema = self.cache.get(id)?;
        self.recent.truncate(RECENT_SCHEMAS - 1);
        self.recent.insert(0, (id, schema));
        Ok(&self.recent[0].1)
    }
}

impl fmt::Debug for RegistryDecoder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RegistryDecoder").finish_non_exhaustive()
    }
}
