//! Processes and folders that do not outlive this process, however it ends.

use std::ffi::CString;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

/// This script's input closes when the tests end, even by `kill -9`. It retries because a dying broker may still write.
const JANITOR: &str = r#"read -r _; kill -s KILL -- "-$1"; shift; rm -rf -- "$@" || { sleep 1; rm -rf -- "$@"; }"#;

/// Logs go to memory if this much of it is free, because a disk makes tests slow and benchmarks uneven.
const MIN_FREE_BYTES: u128 = 4 << 30;

pub struct Tether {
    /// The folder for the brokers' logs.
    pub data: PathBuf,
    /// The folder for the native libraries that Java unpacks, which it could not load from a `noexec` `/dev/shm`.
    pub scratch: PathBuf,
    /// This process leads the process group that the janitor kills.
    anchor: Child,
    janitor: Child,
}

impl Tether {
    pub fn new() -> Self {
        let folder =
            |parent: &Path| tempfile::Builder::new().prefix("pinlane-kafka-").tempdir_in(parent).unwrap().keep();
        let temp = std::env::temp_dir();
        let data = folder(if free_bytes("/dev/shm") >= MIN_FREE_BYTES { Path::new("/dev/shm") } else { &temp });
        let scratch = folder(&temp);
        // The anchor and the janitor each have a process group of their own, out of the reach of Ctrl-C.
        let spawn = |command: &mut Command| {
            command.process_group(0).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap()
        };
        let anchor = spawn(&mut Command::new("cat"));
        let janitor =
            spawn(Command::new("sh").args(["-c", JANITOR, "sh", &anchor.id().to_string()]).args([&data, &scratch]));
        Self { data, scratch, anchor, janitor }
    }

    pub fn tie(&self, command: &mut Command) {
        command.process_group(self.anchor.id() as i32);
    }
}

impl Drop for Tether {
    fn drop(&mut self) {
        // Waiting for the janitor closes its input.
        let _ = self.janitor.wait();
        let _ = self.anchor.wait();
    }
}

fn free_bytes(path: &str) -> u128 {
    let path = CString::new(path).unwrap();
    // SAFETY: all zeroes is a valid `statvfs`, and both pointers are valid for the call.
    let space = unsafe {
        let mut space: libc::statvfs = std::mem::zeroed();
        libc::statvfs(path.as_ptr(), &mut space);
        space
    };
    u128::from(space.f_bavail) * u128::from(space.f_frsize)
}

/// The child must not have been waited for, so that its id is still its own.
pub fn send_signal(child: &Child, signal: i32) {
    // SAFETY: `kill` takes no pointers.
    assert_eq!(unsafe { libc::kill(child.id() as i32, signal) }, 0, "{}", std::io::Error::last_os_error());
}
