//! What comes before every sink: the formats of a record's key and value, and the jq program.

#[cfg(not(all(feature = "jq", feature = "registry")))]
mod absent;
#[cfg(feature = "jq")]
pub(crate) mod jq;
pub(super) mod keys;
pub(crate) mod object;

#[cfg(not(feature = "registry"))]
use self::absent::RegistryDecoder;
#[cfg(not(feature = "jq"))]
pub(crate) use self::absent::jq;
use self::jq::JqProgram;
pub(crate) use self::keys::FieldFormat;
#[cfg(feature = "registry")]
use crate::RegistryDecoder;
use crate::format::json;
use crate::{Config, Error, Failure, Record};

/// Each worker has a clone.
#[derive(Clone, Default)]
pub(crate) struct Formats {
    pub key: FieldFormat,
    pub value: FieldFormat,
    pub jq: Option<JqProgram>,
    /// It is present if either format is `registry`.
    decoder: Option<RegistryDecoder>,
}

/// The JSON of a record's key and value, for those that the registry's decoder has read.
#[derive(Default)]
pub(super) struct DecodedFields {
    pub key: Vec<u8>,
    pub value: Vec<u8>,
}

impl Formats {
    /// Reads the keys, and the files that they name. It opens no connection.
    pub(crate) fn load(config: &Config) -> Result<Self, Error> {
        let mut formats = config.read(keys::read)?;
        if formats.uses_registry() {
            formats.decoder = Some(RegistryDecoder::new(config)?);
        }
        Ok(formats)
    }

    pub(crate) fn uses_registry(&self) -> bool {
        self.key == FieldFormat::Registry || self.value == FieldFormat::Registry
    }

    /// Whether any record could be refused or changed.
    pub(super) fn has_work(&self) -> bool {
        let fits_all = |format| matches!(format, FieldFormat::Auto | FieldFormat::Base64);
        !fits_all(self.key) || !fits_all(self.value) || self.jq.is_some()
    }

    /// Tests the connection to the registry, if there is one, and returns its address.
    pub(crate) fn probe_registry(&self) -> Option<Result<String, String>> {
        self.decoder.as_ref().map(RegistryDecoder::probe)
    }

    /// Rejects a record that does not fit the formats.
    pub(super) fn decode(&mut self, record: &Record<'_>, decoded: &mut DecodedFields) -> Result<(), Failure> {
        self.key.check("key", record.key()).map_err(Failure::reject)?;
        self.value.check("value", record.value()).map_err(Failure::reject)?;
        let Some(decoder) = &mut self.decoder else { return Ok(()) };
        if self.key == FieldFormat::Registry {
            decoder.decode_key(record, &mut decoded.key)?;
        }
        if self.value == FieldFormat::Registry {
            decoder.decode_value(record, &mut decoded.value)?;
        }
        Ok(())
    }
}

impl FieldFormat {
    /// Checks bytes against `text` or `json`. A null fits every format. No message quotes the bytes.
    pub(crate) fn check(self, field: &str, bytes: Option<&[u8]>) -> Result<(), String> {
        let misfit = |what: &str, why: String| format!("the {field} is not {what}, as format.{field} requires: {why}");
        match (self, bytes) {
            (Self::Text, Some(bytes)) => {
                str::from_utf8(bytes).map(drop).map_err(|why| misfit("UTF-8", why.to_string()))
            }
            (Self::Json, Some(bytes)) => json::validate(bytes).map_err(|why| misfit("JSON", why)),
            _ => Ok(()),
        }
    }
}

fn needs_feature(feature: &str) -> String {
    format!("needs pinlane's Cargo feature `{feature}`; build with `--features {feature}`")
}
