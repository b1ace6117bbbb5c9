//! Follows `run.partitions.file` on a thread of its own, because a slow disk must not delay a heartbeat.

use std::path::Path;

use crossbeam_channel::{Receiver, RecvTimeoutError};

use crate::channel::{Sender, ToConductor};
use crate::config::{PartitionSpec, read_partitions_file};
use crate::error::{Error, ErrorKind};
use crate::ids::TopicName;
use crate::limits::FILE_INTERVAL;

/// Returns when the other end of `running` is dropped. A change counts once two readings in a row agree, since a
/// file that is cut at the end of a line looks whole.
pub(super) fn follow(
    path: &Path,
    dead_letter_topic: Option<TopicName>,
    conductor: &Sender<ToConductor>,
    running: &Receiver<()>,
) {
    let mut previous = None;
    let mut reported = None;
    loop {
        let reading = read(path, dead_letter_topic.as_ref());
        let seen = Some(reading.clone().map_err(|error| error.to_string()));
        if (seen == previous || previous.is_none()) && seen != reported {
            reported.clone_from(&seen);
            conductor.send(ToConductor::Listed(reading));
        }
        previous = seen;
        let has_stopped = running.recv_timeout(FILE_INTERVAL) != Err(RecvTimeoutError::Timeout);
        if has_stopped {
            return;
        }
    }
}

fn read(path: &Path, dead_letter_topic: Option<&TopicName>) -> Result<Vec<PartitionSpec>, Error> {
    let specs = read_partitions_file(path)?;
    if let Some(spec) = specs.iter().find(|spec| Some(&spec.topic) == dead_letter_topic) {
        let why =
            format!("it lists `{}`, which is run.dead.letter.topic, so a failing record would never leave", spec.topic);
        return Err(Error::new(ErrorKind::Config, why));
    }
    Ok(specs)
}
