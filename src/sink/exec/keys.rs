//! The keys of the `exec` sink.

use std::fmt;
use std::path::Path;
use std::time::Duration;

use crate::config::declare::{KeyReader, OneOf, Parsed, Value, keys};

keys! {
    KEYS = "The `exec` sink";
    COMMAND: Parsed<Vec<String>> = "sink.command", Parsed("a list of arguments", command), Unset, Written,
        "The program and its arguments. Required. No shell reads them.";
    ANSWERS: OneOf<bool> = "sink.answers", OneOf(&[(&["auto"], false), (&["flush"], true)]), Is("auto"), Value,
        "`auto` has the child answer each record if retries or dead letters are on. With `flush` it answers only \
         flushes, and [lists the records that it rejects](sinks.md#rejecting-records-in-a-flush) there.";
}

#[derive(Clone, PartialEq, Eq)]
pub(crate) struct ExecSettings {
    /// The program comes first, and then its arguments. The list is never empty.
    pub command: Vec<String>,
    pub timeout: Duration,
    /// `sink.answers=flush`
    pub rejects_in_flush: bool,
}

/// Leaves out the arguments, which may hold a token.
impl fmt::Debug for ExecSettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ExecSettings").field("program", &self.command.first()).finish_non_exhaustive()
    }
}

pub(crate) fn read(reader: &mut KeyReader<'_>, timeout: Duration) -> ExecSettings {
    ExecSettings {
        command: reader.optional(COMMAND).unwrap_or_default(),
        timeout,
        rejects_in_flush: reader.value(ANSWERS),
    }
}

/// Parses the command. No message quotes an argument, which may be a token.
fn command(value: &Value) -> Result<Vec<String>, String> {
    let array = value.as_array();
    if array.is_none() && value.text.trim_start().starts_with('[') {
        return Err("is not a valid array; write `[\"python3\", \"handler.py\"]`".into());
    }
    let command = array.unwrap_or_else(|| value.list());
    match command.first().filter(|program| !program.is_empty()) {
        None => Err("names no program".into()),
        Some(program) if program.contains(' ') && !Path::new(program).exists() => {
            Err("no shell splits it, so list the program and each argument: `[\"python3\", \"handler.py\"]`".into())
        }
        Some(_) if value.text.contains('\0') => Err("an argument cannot hold a NUL character".into()),
        Some(_) => Ok(command),
    }
}
