//! The `pinlane` binary, or any other program, as a child that a test reads and signals.

use std::env;
use std::ffi::OsStr;
use std::io::{BufRead, BufReader, Read};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use super::{PATIENCE, eventually};

/// A command for the binary, with these arguments. `PINLANE_BINARY` names another build of it.
pub fn pinlane<A: AsRef<OsStr>>(args: impl IntoIterator<Item = A>) -> Command {
    let mut command = Command::new(std::env::var_os("PINLANE_BINARY").unwrap_or(env!("CARGO_BIN_EXE_pinlane").into()));
    command.args(args).stdin(Stdio::null());
    // The binary would inherit an ignored SIGHUP from tests that run under `nohup`.
    // SAFETY: `signal` may be called between `fork` and `exec`.
    unsafe {
        command.pre_exec(|| {
            libc::signal(libc::SIGHUP, libc::SIG_DFL);
            Ok(())
        });
    }
    command
}

/// A command for one of the programs in `examples/`.
pub fn example(name: &str) -> Command {
    let program = env::current_exe().unwrap().ancestors().nth(2).unwrap().join("examples").join(name);
    assert!(program.exists(), "{} is missing: run `cargo build --examples`", program.display());
    Command::new(program)
}

/// Starts `pinlane run` with a `--set` for each setting.
pub fn run(settings: &[(&str, &str)]) -> Process {
    let mut command = pinlane(["run"]);
    for (key, value) in settings {
        command.arg("--set").arg(format!("{key}={value}"));
    }
    Process::spawn(&mut command)
}

const RERUN: &str = "PINLANE_TEST_INPUT";

/// Runs the calling test again in a process of its own, for what is counted by process, and returns its standard
/// error. There, [`rerun_input`] gives `input`.
#[track_caller]
pub fn rerun(input: &str) -> String {
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(["--include-ignored", "--nocapture", "--exact", thread::current().name().unwrap()]);
    let Finished { status, lines, log } = Process::spawn(command.env(RERUN, input)).finish();
    assert!(status.success() && lines.iter().any(|line| line.contains(" 1 passed")), "{lines:?}\n{log}");
    log
}

pub fn rerun_input() -> Option<String> {
    env::var(RERUN).ok()
}

/// A child that is killed when dropped. Its output is read only on demand, so a test that stops reading blocks it.
pub struct Process {
    child: Child,
    lines: Receiver<String>,
    log: Arc<Mutex<String>>,
    log_reader: Option<JoinHandle<()>>,
}

pub struct Finished {
    pub status: ExitStatus,
    /// The whole lines of standard output that had not been read yet.
    pub lines: Vec<String>,
    /// All of standard error.
    pub log: String,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        die_with_this_thread(command);
        let spawned = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        let mut child = spawned.unwrap_or_else(|error| panic!("cannot start {:?}: {error}", command.get_program()));
        let stdout = child.stdout.take().unwrap();
        let stderr = child.stderr.take().unwrap();

        let (sender, lines) = mpsc::sync_channel(64);
        thread::spawn(move || whole_lines(stdout).try_for_each(|line| sender.send(line)));
        let log = Arc::<Mutex<String>>::default();
        let written = Arc::clone(&log);
        let log_reader = thread::spawn(move || {
            whole_lines(stderr).for_each(|line| written.lock().unwrap().push_str(&(line + "\n")))
        });
        Self { child, lines, log, log_reader: Some(log_reader) }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// The names of its threads that start with `prefix`, sorted, each with the nanoseconds for which it has run.
    #[cfg(target_os = "linux")]
    pub fn threads(&self, prefix: &str) -> std::collections::BTreeSet<(String, u64)> {
        let tasks = std::fs::read_dir(format!("/proc/{}/task", self.id())).unwrap();
        let threads = tasks.filter_map(|task| {
            let task = task.ok()?.path();
            let [name, times] = ["comm", "schedstat"].map(|file| std::fs::read_to_string(task.join(file)).ok());
            Some((name?.trim_end().to_owned(), times?.split(' ').next()?.parse().ok()?))
        });
        threads.filter(|(name, _)| name.starts_with(prefix)).collect()
    }

    /// Sends one of `libc`'s signals.
    pub fn signal(&mut self, signal: i32) {
        assert!(self.child.try_wait().unwrap().is_none(), "it has ended already:\n{}", self.log());
        super::kafka::send_signal(&self.child, signal);
        if signal == libc::SIGSTOP {
            // The threads run on for a moment after the call returns, which is long on a busy machine.
            let options = libc::WSTOPPED | libc::WEXITED | libc::WNOWAIT;
            // SAFETY: The call only fills in `info`, and `WNOWAIT` leaves the child to be reaped later.
            unsafe {
                let mut info = std::mem::zeroed();
                libc::waitid(libc::P_PID, self.child.id(), &mut info, options);
            }
        }
    }

    /// Reads the next line of standard output, or `None` at its end.
    #[track_caller]
    pub fn next_line(&self) -> Option<String> {
        match self.lines.recv_timeout(*PATIENCE) {
            Ok(line) => Some(line),
            Err(RecvTimeoutError::Disconnected) => None,
            Err(RecvTimeoutError::Timeout) => panic!("gave up waiting for output:\n{}", self.log()),
        }
    }

    /// Reads exactly `count` more lines of standard output.
    #[track_caller]
    pub fn lines(&self, count: usize) -> Vec<String> {
        let lines: Vec<_> = std::iter::from_fn(|| self.next_line()).take(count).collect();
        assert_eq!(lines.len(), count, "the output ended early:\n{}", self.log());
        lines
    }

    /// Returns what has come on standard error so far.
    pub fn log(&self) -> String {
        self.log.lock().unwrap().clone()
    }

    /// Waits for a line of standard error that holds `text`, and returns it.
    #[track_caller]
    pub fn wait_for_log(&self, text: &str) -> String {
        let find = || self.log().lines().find(|line| line.contains(text)).map(str::to_owned);
        eventually(|| find().is_some() || self.log_reader.as_ref().is_none_or(JoinHandle::is_finished));
        let Some(line) = find() else { panic!("{text:?} was never logged:\n{}", self.log()) };
        line
    }

    /// Reads the rest of its output and waits for it to end.
    #[track_caller]
    pub fn finish(mut self) -> Finished {
        let lines = std::iter::from_fn(|| self.next_line()).collect();
        assert!(eventually(|| self.child.try_wait().unwrap().is_some()), "it does not end:\n{}", self.log());
        self.log_reader.take().unwrap().join().unwrap();
        Finished { status: self.child.wait().unwrap(), lines, log: self.log() }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Reads lines, and leaves out a last one that a kill has cut short.
fn whole_lines(source: impl Read) -> impl Iterator<Item = String> {
    let mut source = BufReader::new(source);
    std::iter::from_fn(move || {
        let mut line = Vec::new();
        source.read_until(b'\n', &mut line).ok()?;
        Some(String::from_utf8_lossy(line.strip_suffix(b"\n")?).into_owned())
    })
}

#[cfg(target_os = "linux")]
fn die_with_this_thread(command: &mut Command) {
    // SAFETY: `prctl` is a bare system call, which is allowed between fork and exec.
    unsafe {
        command.pre_exec(|| {
            libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
            Ok(())
        });
    }
}

#[cfg(not(target_os = "linux"))]
fn die_with_this_thread(_: &mut Command) {}
