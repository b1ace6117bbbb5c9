//! Follows `run.partitions.file` on a thread of its own, because a slow disk must not delay a heartbeat.

use std::path::Path;

use crossbeam_channel::{Receiver, RecvTimeoutError};

use crate::channel::{Sender, ToConductor};
use crate::config::read_partitions_file;
use crate::limits::FILE_INTERVAL;

/// Returns when the other end of `running` is dropped. A change counts once two readings in a row agree, since a
/// file that is cut at the end of a line looks whole.
pub(super) fn follow(path: &Path, conductor: &Sender<ToConductor>, running: &Receiver<()>) {
    let mut previous = None;
    let mut reported = None;
    loop {
        let reading = read_partitions_file(path);
        let seen = Some(reading.clone().map_err(|error| error.to_string()));
        if (seen == previous || previous.is_none()) && seen != reported {
            reported.clone_from(&seen);
            conductor.send(ToConductor::Listed(reading));
        }
        previous = seen;
        if running.recv_timeout(FILE_INTERVAL) != Err(RecvTimeoutError::Timeout) {
            return;
        }
    }
}
