//! `sink.type`, which chooses a sink, and the rule that a sink's keys need that sink.

use super::exec::keys::{self as exec, ExecSettings};
use super::file::keys::{self as file, FileSettings};
use super::format::keys::{self as format, Formats};
use super::stdout::keys::{self as stdout, SinkFormat};
use crate::config::declare::{AnyKey, Extension, KeyReader, OneOf, Section, keys};

/// Every key of every sink, for `Config::extended`.
pub(crate) const SINK_KEYS: Extension = Extension {
    sections: &[KEYS, format::KEYS, stdout::KEYS, file::KEYS, exec::KEYS],
    check: |reader| {
        SinkSettings::read(reader);
        Formats::read(reader);
    },
};

keys! {
    KEYS = "Sinks";
    TYPE: OneOf<SinkType> = "sink.type",
        OneOf(&[
            (&["stdout"], SinkType::Stdout),
            (&["discard"], SinkType::Discard),
            (&["file"], SinkType::File),
            (&["exec"], SinkType::Exec),
        ]),
        Is("stdout"), Value, "The handler that `pinlane run` uses.";
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum SinkType {
    Stdout,
    Discard,
    File,
    Exec,
}

/// A sink that has keys of its own.
struct KeyOwner {
    sink: SinkType,
    name: &'static str,
    section: Section,
    required: &'static [&'static AnyKey],
}

const KEY_OWNERS: &[KeyOwner] = &[
    KeyOwner { sink: SinkType::Stdout, name: "stdout", section: stdout::KEYS, required: &[] },
    KeyOwner { sink: SinkType::File, name: "file", section: file::KEYS, required: &[file::PATH] },
    KeyOwner { sink: SinkType::Exec, name: "exec", section: exec::KEYS, required: &[exec::COMMAND] },
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum SinkSettings {
    Stdout(SinkFormat),
    Discard,
    File(FileSettings),
    Exec(ExecSettings),
}

impl SinkSettings {
    pub(crate) fn read(reader: &mut KeyReader<'_>) -> Self {
        let stated = reader.optional(TYPE);
        let is_misspelled = stated.is_none() && reader.is_set(TYPE);
        if !is_misspelled {
            for owner in KEY_OWNERS {
                owner.check(reader, stated);
            }
        }
        // The keys of every sink are read, so that a bad value is reported whichever sink is chosen.
        let stdout = stdout::read(reader);
        let file = file::read(reader);
        let exec = exec::read(reader);
        match stated.unwrap_or(SinkType::Stdout) {
            SinkType::Stdout => Self::Stdout(stdout),
            SinkType::Discard => Self::Discard,
            SinkType::File => Self::File(file),
            SinkType::Exec => Self::Exec(exec),
        }
    }

    /// Says what may surprise the user about this sink, given whether a group shares the partitions out.
    pub(crate) fn warning(&self, joins_a_group: bool) -> Option<&'static str> {
        (joins_a_group && matches!(self, Self::File(_))).then_some(file::GROUP_WARNING)
    }
}

impl KeyOwner {
    fn check(&self, reader: &mut KeyReader<'_>, stated: Option<SinkType>) {
        let name = self.name;
        if self.sink == stated.unwrap_or(SinkType::Stdout) {
            for key in self.required {
                if !reader.is_set(key) {
                    reader.refuse(TYPE, format!("`{name}` needs `{}`", key.name));
                }
            }
            return;
        }
        for key in self.section.keys {
            if stated.is_some() {
                reader.unused(key, &format!("`sink.type` is not `{name}`"));
            } else if reader.is_set(key) {
                // Records meant for a file or a program would be printed instead, and committed.
                reader.refuse(key, format!("needs `sink.type={name}`"));
            }
        }
    }
}
