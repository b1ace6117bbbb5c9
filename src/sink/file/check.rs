//! Finds out whether `sink.path` could be written to. It leaves nothing behind, and does not disturb a running process.

use std::fs;
use std::path::{self, Path};

/// Returns what the sink would do, or why it cannot.
pub(crate) fn check(path: &Path) -> Result<String, String> {
    let path = path::absolute(path).map_err(|error| format!("cannot find {path:?}: {error}"))?;
    let existing = path.ancestors().find(|ancestor| ancestor.symlink_metadata().is_ok()).unwrap_or(&path);
    // Permissions alone do not tell, on a file system that is full, read-only or remote.
    let probe = existing.join(format!(".pinlane-check-{:x}", fastrand::u64(..)));
    let written = fs::create_dir(&probe).and_then(|()| fs::remove_dir(&probe));
    written.map_err(|error| format!("cannot write in {existing:?}: {error}"))?;
    Ok(format!("{} {path:?}", if existing == path { "writes to" } else { "will create" }))
}
