//! A child process behind two pipes, with a deadline on every wait.

use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::process::{self, ChildStdin, ChildStdout, Command, ExitStatus, Stdio};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

use crate::sink::limits::EXEC_EXIT_WAIT;

/// How often a waiting worker looks whether its child is still reading.
const PROGRESS_CHECK: Duration = Duration::from_millis(100);

/// The process groups of the children that have not been reaped.
static GROUPS: Mutex<Vec<Pid>> = Mutex::new(Vec::new());

fn groups() -> MutexGuard<'static, Vec<Pid>> {
    GROUPS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// For a process about to exit without its workers: no signal from the terminal reaches their children.
pub(crate) fn kill_children() {
    for &group in groups().iter() {
        let _ = killpg(group, Signal::SIGKILL);
    }
}

#[derive(Debug, thiserror::Error)]
#[error("sink.command {program:?} {what}")]
pub(super) struct ChildError {
    program: String,
    what: ChildProblem,
}

#[derive(Debug, thiserror::Error)]
enum ChildProblem {
    #[error("cannot be started: {0}")]
    Spawn(io::Error),
    #[error("cannot be reached: {0}")]
    Pipe(io::Error),
    #[error("ended ({0})")]
    Ended(ExitStatus),
    #[error("closed its standard {0}")]
    Closed(&'static str),
    #[error("read nothing for {0:?} (sink.timeout.ms)")]
    NotReading(Duration),
    #[error("did not answer a {0} within {1:?} (sink.timeout.ms). It must print the answer and flush its output")]
    Silent(&'static str, Duration),
    #[error("printed {0:?} when no answer was due. Its standard output is for answers; it can log to standard error")]
    Unasked(String),
    #[error("printed {0:?} where {{\"id\":{1}}} was due. Its standard output is for answers only")]
    WrongAnswer(String, u64),
    #[error("printed a line longer than {0} bytes")]
    TooLong(usize),
}

pub(super) struct ChildProcess {
    program: String,
    process: process::Child,
    /// `None` once it is closed, which tells the child to exit.
    input: Option<ChildStdin>,
    output: ChildStdout,
    /// Printed, and not yet taken as an answer.
    printed: Vec<u8>,
    timeout: Duration,
    /// How long the last answer took.
    last_answer_time: Duration,
    is_hung: bool,
}

impl ChildProcess {
    pub(super) fn spawn(
        command: &[String],
        environment: [(&str, usize); 2],
        timeout: Duration,
    ) -> Result<Self, ChildError> {
        let (program, arguments) = command.split_first().expect("an empty sink.command is a configuration error");
        let mut process = Command::new(program)
            .args(arguments)
            .envs(environment.map(|(name, value)| (name, value.to_string())))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            // Ctrl-C signals the terminal's whole group, and the child has to outlive it to answer the last flush.
            .process_group(0)
            .spawn()
            .map_err(|error| ChildError { program: program.clone(), what: ChildProblem::Spawn(error) })?;
        let (input, output) = process.stdin.take().zip(process.stdout.take()).expect("both are piped");
        let unblocked = fcntl(&input, FcntlArg::F_SETFL(OFlag::O_NONBLOCK));
        let program = program.clone();
        let child = Self {
            program,
            process,
            input: Some(input),
            output,
            printed: Vec::new(),
            timeout,
            last_answer_time: Duration::ZERO,
            is_hung: false,
        };
        groups().push(child.group());
        unblocked.map_err(|errno| child.error(ChildProblem::Pipe(errno.into())))?;
        Ok(child)
    }

    /// Fails if the child takes no bytes for the length of the timeout.
    pub(super) fn write(&mut self, mut bytes: &[u8]) -> Result<(), ChildError> {
        while !bytes.is_empty() {
            if !self.printed.is_empty() {
                return Err(self.error(ChildProblem::Unasked(excerpt(&self.printed))));
            }
            let written = self.input().write(bytes);
            match written {
                Ok(written) => bytes = &bytes[written..],
                Err(error) => match error.kind() {
                    io::ErrorKind::Interrupted => {}
                    io::ErrorKind::BrokenPipe => return Err(self.gone("input")),
                    io::ErrorKind::WouldBlock => {
                        let is_alive = self.wait(self.timeout, true)?;
                        if !is_alive {
                            return Err(self.hung(ChildProblem::NotReading(self.timeout)));
                        }
                    }
                    _ => return Err(self.error(ChildProblem::Pipe(error))),
                },
            }
        }
        Ok(())
    }

    pub(super) fn read_line(&mut self, call: &'static str, max_bytes: usize) -> Result<Vec<u8>, ChildError> {
        let asked = Instant::now();
        // A child that needed long for its last records may have been given twice as many this time.
        let timeout = self.timeout + 2 * self.last_answer_time.min(self.timeout);
        let mut searched = 0;
        loop {
            if let Some(end) = (searched..self.printed.len().min(max_bytes)).find(|&at| self.printed[at] == b'\n') {
                self.last_answer_time = asked.elapsed();
                return Ok(self.printed.drain(..=end).collect());
            }
            searched = self.printed.len();
            if searched >= max_bytes {
                return Err(self.error(ChildProblem::TooLong(max_bytes)));
            }
            let is_alive = self.wait(timeout, false)?;
            if !is_alive {
                return Err(self.hung(ChildProblem::Silent(call, self.timeout)));
            }
        }
    }

    pub(super) fn wrong_answer(&self, line: &[u8], id: u64) -> ChildError {
        self.error(ChildProblem::WrongAnswer(excerpt(line), id))
    }

    fn input(&self) -> &ChildStdin {
        self.input.as_ref().expect("the input is open until the drop")
    }

    /// Waits for output, which it reads, or for space in the input. Returns false if neither has come, and the child
    /// has also read nothing, for the length of `timeout`.
    ///
    /// It reads while it waits for space, or a child that prints too much would block and pass for a hung one.
    fn wait(&mut self, timeout: Duration, for_space: bool) -> Result<bool, ChildError> {
        let mut deadline = Instant::now() + timeout;
        let mut unread = None;
        loop {
            let mut fds = [
                PollFd::new(self.output.as_fd(), PollFlags::POLLIN),
                PollFd::new(self.input().as_fd(), PollFlags::POLLOUT),
            ];
            // The clock is read before the poll, so that time for which pinlane was suspended is not held against the child.
            let is_last_look = Instant::now() >= deadline;
            let step = PollTimeout::try_from(PROGRESS_CHECK.min(timeout)).unwrap_or(PollTimeout::MAX);
            match poll(&mut fds[..if for_space { 2 } else { 1 }], step) {
                Ok(_) if fds[0].any() == Some(true) => return self.read_output().map(|()| true),
                Ok(1..) => return Ok(true),
                Ok(_) | Err(Errno::EINTR) => {}
                Err(errno) => return Err(self.error(ChildProblem::Pipe(errno.into()))),
            }
            // Linux tells the writer how much of a pipe is unread. Elsewhere the number does not change.
            let unread_now = rustix::io::ioctl_fionread(self.input()).unwrap_or(0);
            if unread.is_some_and(|before| unread_now < before) {
                deadline = Instant::now() + timeout;
            } else if is_last_look {
                return Ok(false);
            }
            unread = Some(unread_now);
        }
    }

    fn read_output(&mut self) -> Result<(), ChildError> {
        let mut block = [0; 4096];
        match self.output.read(&mut block) {
            Ok(0) => return Err(self.gone("output")),
            Ok(read) => self.printed.extend_from_slice(&block[..read]),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(self.error(ChildProblem::Pipe(error))),
        }
        Ok(())
    }

    /// A closed pipe nearly always means an exit, and the status says more than the pipe does.
    fn gone(&mut self, stream: &'static str) -> ChildError {
        match self.reap() {
            Some(status) => self.error(ChildProblem::Ended(status)),
            None => self.hung(ChildProblem::Closed(stream)),
        }
    }

    fn reap(&mut self) -> Option<ExitStatus> {
        let since = Instant::now();
        let group = self.group();
        while since.elapsed() < EXEC_EXIT_WAIT.min(self.timeout) {
            // The lock is held across the reaping, so that `kill_children` never signals a number that was given out again.
            let mut groups = groups();
            if let Ok(Some(status)) = self.process.try_wait() {
                groups.retain(|&other| other != group);
                return Some(status);
            }
            drop(groups);
            thread::sleep(Duration::from_millis(5));
        }
        None
    }

    fn group(&self) -> Pid {
        Pid::from_raw(self.process.id().cast_signed())
    }

    fn hung(&mut self, what: ChildProblem) -> ChildError {
        self.is_hung = true;
        self.error(what)
    }

    fn error(&self, what: ChildProblem) -> ChildError {
        ChildError { program: self.program.clone(), what }
    }
}

impl Drop for ChildProcess {
    fn drop(&mut self) {
        self.input = None;
        if self.is_hung || self.reap().is_none() {
            let group = self.group();
            let _ = killpg(group, Signal::SIGKILL);
            groups().retain(|&other| other != group);
            self.reap();
        }
    }
}

/// The start of the first line: enough to recognise it in a message.
fn excerpt(printed: &[u8]) -> String {
    String::from_utf8_lossy(printed).lines().next().unwrap_or_default().chars().take(120).collect()
}
