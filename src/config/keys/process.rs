//! The keys for the probes and the log, which only the binary and `pinlane::main` act on.

use tracing::level_filters::LevelFilter;

use super::address;
use crate::config::key::keys;
use crate::config::kinds::{OneOf, Or, Parsed};
use crate::config::reader::KeyReader;
use crate::ids::Address;

keys! {
    PROCESS_KEYS = "The binary";
    ADMIN_LISTEN: Or<Parsed<Address>> = "admin.listen",
        Or(&["off", "false"], Parsed("`host:port`", address::listen)), Is("off"), Value,
        "Where probes and metrics are served. A port alone means 127.0.0.1.";
    LOG_FORMAT: OneOf<LogFormat> = "log.format",
        OneOf(&[(&["text"], LogFormat::Text), (&["json"], LogFormat::Json)]), Is("text"), Value,
        "The form of the log, which goes to stderr.";
    LOG_LEVEL: OneOf<LevelFilter> = "log.level",
        OneOf(&[
            (&["off"], LevelFilter::OFF),
            (&["error"], LevelFilter::ERROR),
            (&["warn", "warning"], LevelFilter::WARN),
            (&["info"], LevelFilter::INFO),
            (&["debug"], LevelFilter::DEBUG),
            (&["trace"], LevelFilter::TRACE),
        ]),
        Is("info"), Value, "The least severe level that is logged.";
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct LogSettings {
    pub format: LogFormat,
    pub level: LevelFilter,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum LogFormat {
    Text,
    Json,
}

pub(super) fn read_log(reader: &mut KeyReader<'_>) -> LogSettings {
    LogSettings { format: reader.value(LOG_FORMAT), level: reader.value(LOG_LEVEL) }
}
