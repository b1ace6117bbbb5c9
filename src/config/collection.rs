//! `Config`, which collects keys and values as text and remembers where each came from.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fmt;
use std::path::Path;
use std::sync::Arc;

use super::entry::{Entry, ValueOrigin};
use super::key::{Fallback, Show};
use super::keys::{self, Settings, TokenProvider};
use super::reader::{self, KeyReader};
use super::table::{APP_PREFIX, Extension, Table};
use super::text::printable;
use super::value::Value;
use super::{expand, file, placeholder, unknown, variables};
use crate::error::{BoxError, Error, ErrorKind};

const HIDDEN: &str = "(hidden)";

/// Settings as dotted keys and text values, from files and from code. Later wins.
///
/// Kafka's own keys keep their names and meanings, in Java's spelling or librdkafka's. Keys that begin with `app.` are
/// yours. Nothing is checked until a runtime is built, which reports every mistake at once. `Debug` shows no secret.
///
/// ```
/// let config = pinlane::Config::new()
///     .set("bootstrap.servers", "localhost:9092")
///     .set("run.topics", "orders,refunds")
///     .set("run.workers", 4)
///     .set("app.table", "invoices");
/// assert_eq!(config.get("app.table"), Some("invoices"));
/// ```
#[derive(Clone, Default)]
pub struct Config {
    table: Table,
    /// Each entry is stored under the key's own name, whichever alias gave it.
    entries: BTreeMap<String, Entry>,
    given: usize,
    token_provider: Option<TokenProvider>,
}

/// One line of `pinlane check`. The text is safe to print.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Effective {
    pub key: String,
    pub value: String,
    pub origin: ValueOrigin,
}

impl Config {
    /// A configuration with nothing set.
    pub fn new() -> Self {
        Self::default()
    }

    /// A configuration with nothing set that also knows the keys of `extension`.
    pub(crate) fn extended(extension: &'static Extension) -> Self {
        Self { table: Table { extension: Some(extension) }, ..Self::default() }
    }

    /// Adds the settings of a TOML or Java properties file. The extension says which it is, or else the contents do.
    ///
    /// # Errors
    ///
    /// If the file cannot be read or its syntax is broken. Wrong keys and values are reported when a runtime is built.
    pub fn load(mut self, path: impl AsRef<Path>) -> Result<Self, Error> {
        let path: Arc<Path> = path.as_ref().into();
        let (syntax, lines) = file::read_settings(&path).map_err(|why| Error::new(ErrorKind::Config, why))?;
        let mut mistakes = Vec::new();
        for line in lines {
            let origin = ValueOrigin::File { path: path.clone(), line: line.number, syntax };
            match line.content {
                Ok((key, value)) => self.insert(&key, value, origin),
                Err(why) => mistakes.push(reader::placed(&origin, why)),
            }
        }
        if mistakes.is_empty() { Ok(self) } else { Err(reader::report(mistakes)) }
    }

    /// Sets one key. A list is comma-separated, or written as a TOML array; an empty value brings the default back.
    ///
    /// As in a file, `${env:NAME}`, `${env:NAME:-default}` and `${file:PATH}` are replaced. Write
    /// `$${` to keep such text as it is.
    #[must_use]
    pub fn set(mut self, key: &str, value: impl ToString) -> Self {
        self.insert(key, Value::text(value.to_string()), ValueOrigin::Set);
        self
    }

    /// The value that was given for a key or an alias of it, with `${...}` replaced and an array's items joined by
    /// commas. Defaults are not returned.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.entries.get(self.own_name(key))?.value.as_ref().ok().map(|value| value.text.as_str())
    }

    /// Supplies tokens for SASL OAUTHBEARER, in place of a token file.
    ///
    /// `provider` is called before each authentication, on a thread where it may block. It should keep a token that
    /// is still good rather than fetch a new one every time.
    #[must_use]
    pub fn token_provider(mut self, provider: impl Fn() -> Result<String, BoxError> + Send + Sync + 'static) -> Self {
        self.token_provider = Some(Arc::new(provider));
        self
    }

    /// Says whether the key was given, even with a value that is empty or cannot be expanded.
    pub(crate) fn is_mentioned(&self, key: &str) -> bool {
        self.entries.contains_key(self.own_name(key))
    }

    /// Adds the settings among these environment variables, in which `PINLANE_GROUP_ID` sets `group.id`.
    pub(crate) fn with_variables(mut self, all: impl Iterator<Item = (OsString, OsString)>) -> Result<Self, Error> {
        // They are sorted, so that the same one wins each time where two spell one key.
        for (name, value) in all.collect::<BTreeMap<_, _>>() {
            let Some(name) = name.to_str() else { continue };
            let Some(key) = variables::key(self.table, name) else { continue };
            let not_text = |_| Error::new(ErrorKind::Config, format!("{}: the value is not UTF-8", printable(name)));
            self.insert(&key, Value::text(value.into_string().map_err(not_text)?), ValueOrigin::Variable(name.into()));
        }
        Ok(self)
    }

    /// Returns a warning for each of these environment variables that looks like a misspelled setting.
    pub(crate) fn misspelled_variables(&self, names: impl Iterator<Item = OsString>) -> Vec<String> {
        names.filter_map(|name| variables::near_miss(self.table, name.to_str()?)).collect()
    }

    /// Reports values that hold a placeholder such as `${GROUP_ID}`. They are valid, and hardly ever meant.
    pub(crate) fn check_placeholders(&self) -> Result<(), Error> {
        let mut reader = KeyReader::new(&self.entries);
        for key in self.table.keys() {
            if let Some(why) = reader.entry(key).and_then(|entry| placeholder::find(key, &entry.written.text)) {
                reader.refuse(key, why);
            }
        }
        reader.finish().map(drop)
    }

    /// Checks every key, and reports all mistakes in one error.
    pub(crate) fn settings(&self) -> Result<Settings, Error> {
        let mut reader = KeyReader::new(&self.entries);
        let mut settings = Settings::read(&mut reader, self.token_provider.as_ref());
        if let Some(extension) = self.table.extension {
            (extension.check)(&mut reader);
        }
        unknown::check(self.table, &self.entries, &mut reader);
        settings.notes = reader.finish()?;
        Ok(settings)
    }

    /// Reads the keys of the extension. Their notes are among those of `settings`.
    pub(crate) fn read<T>(&self, read: impl FnOnce(&mut KeyReader<'_>) -> T) -> Result<T, Error> {
        let mut reader = KeyReader::new(&self.entries);
        let settings = read(&mut reader);
        reader.finish()?;
        Ok(settings)
    }

    /// Every key that is set or has a default, in the manual's order, and then the user's own.
    pub(crate) fn effective(&self) -> Vec<Effective> {
        let reader = KeyReader::new(&self.entries);
        let given = |name: &str, entry: &Entry| Effective {
            key: printable(name),
            value: shown(self.table, name, entry),
            origin: entry.origin.clone(),
        };
        let known = self.table.keys().filter_map(|key| {
            let emptiness_counts = key.name == keys::VERIFY_HOSTNAME.name;
            let entry = if emptiness_counts { reader.mention(key) } else { reader.entry(key) };
            match (entry, key.fallback) {
                (Some(entry), _) => Some(given(key.name, entry)),
                (None, Fallback::Is(value)) => {
                    Some(Effective { key: key.name.into(), value: value.into(), origin: ValueOrigin::Default })
                }
                (None, Fallback::Unset) => None,
            }
        });
        let own = self.entries.iter().filter(|(name, _)| name.starts_with(APP_PREFIX));
        known.chain(own.map(|(name, entry)| given(name, entry))).collect()
    }

    fn insert(&mut self, key: &str, written: Value, origin: ValueOrigin) {
        let key = key.trim();
        let value = expand::expand(&written);
        let file = expand::whole_file(&written.text);
        self.given += 1;
        let entry = Entry { key: key.into(), written, value, file, origin, order: self.given };
        self.entries.insert(self.own_name(key).into(), entry);
    }

    fn own_name<'a>(&self, key: &'a str) -> &'a str {
        self.table.find(key).map_or(key, |known| known.name)
    }
}

/// Only pinlane's own keys are known to hold no secret.
fn shown(table: Table, name: &str, entry: &Entry) -> String {
    let value = match table.find(name).map(|key| key.show) {
        Some(Show::Value) => entry.value.as_ref().unwrap_or(&entry.written),
        Some(Show::Written) => &entry.written,
        Some(Show::Nothing) | None => return HIDDEN.into(),
    };
    match &value.array {
        // This is a secret that was given to the wrong key.
        _ if value.text.contains("-----BEGIN") || (name == keys::BOOTSTRAP.name && value.text.contains('@')) => {
            HIDDEN.into()
        }
        Some(items) => format!("{items:?}"),
        None => printable(&value.text),
    }
}

impl fmt::Debug for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let named = self.entries.iter().filter(|(_, entry)| unknown::looks_like_a_key(self.table, entry));
        f.write_str("Config ")?;
        f.debug_map().entries(named.map(|(name, entry)| (name, shown(self.table, name, entry)))).finish()
    }
}
