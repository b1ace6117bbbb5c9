//! The table of all keys. Checking, suggestions, `pinlane check` and the manual come from it.

use super::key::{AnyKey, Section};
use super::keys::SECTIONS;
use super::reader::KeyReader;

/// Keys under this prefix are the user's own.
pub(super) const APP_PREFIX: &str = "app.";

/// Keys under these prefixes belong to the sinks. A program without them accepts such keys and does not read them.
const SINK_PREFIXES: &[&str] = &["sink.", "format."];

/// Keys that are declared outside this module, as those of the sinks are.
pub(crate) struct Extension {
    pub sections: &'static [Section],
    /// Reads every one of the keys, so that their mistakes are reported together with all the others.
    pub check: fn(&mut KeyReader<'_>),
}

#[derive(Clone, Copy, Default)]
pub(super) struct Table {
    pub extension: Option<&'static Extension>,
}

impl Table {
    pub(super) fn sections(self) -> impl Iterator<Item = &'static Section> {
        SECTIONS.iter().chain(self.extension.into_iter().flat_map(|extension| extension.sections))
    }

    pub(super) fn keys(self) -> impl Iterator<Item = &'static AnyKey> {
        self.sections().flat_map(|section| section.keys.iter().copied())
    }

    /// Lists every name and alias.
    pub(super) fn spellings(self) -> impl Iterator<Item = &'static str> {
        self.keys().flat_map(|key| [key.name].into_iter().chain(key.aliases.iter().copied()))
    }

    /// Finds a key by its name or an alias, in any letter case.
    pub(super) fn find(self, name: &str) -> Option<&'static AnyKey> {
        let is_name = |spelling: &&str| spelling.eq_ignore_ascii_case(name);
        self.keys().find(|key| [key.name].iter().chain(key.aliases).any(is_name))
    }

    /// Says whether the name is left to the user's code, or to sinks that this program does not run.
    pub(super) fn leaves_to_others(self, name: &str) -> bool {
        let is_for_a_sink = SINK_PREFIXES.iter().any(|prefix| name.to_ascii_lowercase().starts_with(prefix));
        name.starts_with(APP_PREFIX) || (is_for_a_sink && self.extension.is_none())
    }
}
