//! Keys, files, and the checked settings that they become. It runs on the caller's thread, before any other starts.
//!
//! | Files | Job |
//! | --- | --- |
//! | `collection` | `Config` collects text, and remembers where it came from |
//! | `table`, `unknown`, `ignored`, `variables`, `placeholder` | The list of all keys, their names in the environment, and advice on mistakes |
//! | `keys/` | One file for each subject, with its keys, its typed settings and the rules between its keys |
//! | `key`, `kinds`, `reader` | How a key is declared, parsed and refused |
//! | `file`, `properties`, `toml_file`, `foreign`, `expand` | The syntax of files, and `${...}` |
//! | `entry`, `value`, `text` | A setting as it was given, and how it is quoted in a message |
//!
//! A file imports only from its own row or a row below. To add a key, add a row to its subject's `keys!`, a field to
//! the settings beside it, and a line to that file's `read`.

mod collection;
mod entry;
mod expand;
pub(crate) mod file;
mod foreign;
mod ignored;
pub(crate) mod key;
mod keys;
mod kinds;
mod placeholder;
mod properties;
mod reader;
mod table;
#[cfg(all(test, feature = "cli"))]
mod tests;
mod text;
mod toml_file;
mod unknown;
mod value;
mod variables;

pub use collection::Config;
pub(crate) use keys::*;

/// What a sink needs to declare and read its own keys.
pub(crate) mod declare {
    pub(crate) use super::key::{AnyKey, keys};
    pub(crate) use super::keys::{EXACTLY_ONCE, RegistrySettings, topic_name};
    pub(crate) use super::kinds::{Count, FilePath, Flag, Millis, Name, OneOf, Parsed, Size};
    pub(crate) use super::reader::KeyReader;
    pub(crate) use super::table::Extension;
    pub(crate) use super::value::Value;
}
