//! What `run` and `check` both say about settings that are valid, but that the command cannot run or that may surprise.

use std::env;

use crate::Config;
use crate::config::{Settings, Source};
use crate::sink::SinkSettings;

pub(super) const NO_SOURCE: &str =
    "there is nothing to consume: give -t, or set run.topics, run.pattern, run.partitions or run.partitions.file";

/// Returns why the binary would wait for ever. It never calls `Handle::assign`, as a user's handler may.
pub(super) fn endless_wait(settings: &Settings) -> Option<&'static str> {
    let owns_nothing = matches!(&settings.run.source, Source::Partitions(partitions) if partitions.is_empty());
    (owns_nothing && settings.run.source_given && settings.run.until_end)
        .then_some("run.partitions lists no partition, so run.until=end would never be reached")
}

/// `sink` is `None` for a program that has its own handler.
pub(super) fn warnings(config: &Config, settings: &Settings, sink: Option<&SinkSettings>) -> Vec<String> {
    let joins_a_group = settings.group.id.is_some() && matches!(settings.run.source, Source::Subscription(_));
    let mut warnings = config.misspelled_variables(env::vars_os().map(|(name, _)| name));
    warnings.extend(sink.and_then(|sink| sink.warning(joins_a_group)).map(String::from));
    warnings
}
