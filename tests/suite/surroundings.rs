//! What a parent can do to the binary's signals and to its three standard streams.
#![cfg(target_os = "linux")]

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, PipeReader, PipeWriter, Read, Write};
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::{ptr, thread};

use crate::admin::Served;
use crate::binary::{UNTIL_END, assert_each_once, assert_logged, cluster_with, consumer, ends_with, exits};
use crate::support::binary::{Process, pinlane};
use crate::support::kafka::send_signal;
use crate::support::{Brokers, wait_until};

/// A process whose streams the test has chosen. It is killed when dropped.
struct Running(Child);

impl Running {
    /// Takes the command, so that its copies of the streams are closed.
    fn start(mut command: Command) -> Self {
        Self(command.spawn().unwrap())
    }

    #[track_caller]
    fn exit_code(&mut self) -> Option<i32> {
        wait_until("it exits", || self.0.try_wait().unwrap().is_some());
        self.0.wait().unwrap().code()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// Runs `change` in the new process, before the binary starts. It may make only bare system calls.
fn prepared(mut command: Command, change: fn()) -> Command {
    // SAFETY: every caller's function makes only calls that are allowed between fork and exec.
    unsafe {
        command.pre_exec(move || {
            change();
            Ok(())
        });
    }
    command
}

fn set_nonblocking(writer: &PipeWriter, is_on: bool) {
    // SAFETY: this is a bare system call on a descriptor that is open.
    assert_eq!(unsafe { libc::fcntl(writer.as_raw_fd(), libc::F_SETFL, if is_on { libc::O_NONBLOCK } else { 0 }) }, 0);
}

/// Returns a pipe that is filled to the brim with empty lines.
fn full_pipe(is_nonblocking: bool) -> (PipeReader, PipeWriter) {
    let (reader, mut writer) = io::pipe().unwrap();
    set_nonblocking(&writer, true);
    while writer.write(&[b'\n'; 4096]).is_ok() {}
    set_nonblocking(&writer, is_nonblocking);
    (reader, writer)
}

on_both!(a_full_standard_error_holds_up_neither_commits_nor_a_stop);
fn a_full_standard_error_holds_up_neither_commits_nor_a_stop(kafka: &dyn Brokers) {
    let topic = kafka.topic(2);
    kafka.fill(&topic, 100);
    let (_unread, writer) = full_pipe(false);
    let mut command = consumer(kafka, &topic, &["run.partitions=", &format!("run.topics={topic}"), "log.level=trace"]);
    command.stdout(Stdio::null()).stderr(writer);
    let mut process = Running::start(command);
    wait_until("all is committed", || kafka.has_committed_all(&topic, &topic));
    send_signal(&process.0, libc::SIGTERM);
    assert_eq!(process.exit_code(), Some(0));
}

#[test]
fn a_failure_ends_the_process_even_if_its_message_cannot_be_written() {
    let (cluster, topic) = cluster_with(1, 1);
    let (_unread, writer) = full_pipe(false);
    let mut command = consumer(&cluster, &topic, &["auto.offset.reset=none"]);
    command.stderr(writer);
    assert_eq!(Running::start(command).exit_code(), Some(1));
}

#[test]
fn log_lines_that_find_no_space_are_counted_and_the_rest_arrive() {
    let (cluster, topic) = cluster_with(1, 1);
    // Each of these keys is noted in the log, which makes more than the queue holds.
    let keys: String = (0..20_000).map(|index| format!("metrics.key{index}=1\n")).collect();
    let file = tempfile::NamedTempFile::with_suffix(".properties").unwrap();
    fs::write(&file, keys).unwrap();
    let (reader, writer) = full_pipe(true);
    let mut command = consumer(&cluster, &topic, &["sink.type=discard", "admin.listen=127.0.0.1:0"]);
    command.arg(file.path()).stderr(writer);
    let _process = Running::start(command);
    wait_until("all is committed", || cluster.has_committed_all(&topic, &topic));

    let mut lines = BufReader::new(reader).lines().map(Result::unwrap);
    let address = lines.find_map(|line| Some(line.split_once("http://")?.1.to_owned())).unwrap();
    let mut notes = 0;
    let dropped: usize = loop {
        let line = lines.next().unwrap();
        notes += usize::from(line.contains("has no effect"));
        if let Some((before, _)) = line.split_once(" log lines were dropped") {
            break before.rsplit(' ').next().unwrap().parse().unwrap();
        }
    };
    assert!(notes > 1000 && dropped > 1000 && notes + dropped >= 20_000, "{notes} and {dropped}");
    let mut stream = std::net::TcpStream::connect(address).unwrap();
    stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
    let metrics = io::read_to_string(stream).unwrap();
    assert!(metrics.contains(&format!("\npinlane_log_lines_dropped_total {dropped}\n")), "{metrics}");
}

#[test]
fn a_broken_or_closed_standard_error_and_a_closed_standard_input_change_nothing() {
    let (cluster, topic) = cluster_with(2, 10);
    let read_all = || consumer(&cluster, &topic, &[UNTIL_END, "group.id=", "log.level=debug", "acks=1"]);
    let (reader, writer) = io::pipe().unwrap();
    drop(reader);
    let mut broken = read_all();
    broken.stderr(writer);
    // SAFETY: these are bare system calls.
    let closed = prepared(read_all(), || unsafe {
        libc::close(0);
        libc::close(2);
    });
    for mut command in [broken, closed] {
        let output = command.output().unwrap();
        assert_eq!(output.status.code(), Some(0));
        assert_each_once(&output.stdout.lines().map(Result::unwrap).collect::<Vec<_>>(), &[10; 2]);
    }
}

#[test]
fn a_closed_standard_output_fails_and_commits_nothing() {
    let (cluster, topic) = cluster_with(1, 5);
    // SAFETY: this is a bare system call.
    let mut command = prepared(consumer(&cluster, &topic, &[UNTIL_END]), || unsafe {
        libc::close(1);
    });
    assert_logged(&exits(1, &mut command), "cannot write to standard output");
    assert!(cluster.committed(&topic, &topic, 0) <= Some(0));
}

#[test]
fn a_standard_output_that_does_not_block_gets_every_line() {
    let (cluster, topic) = cluster_with(1, 3000);
    let (reader, writer) = full_pipe(true);
    let mut command = consumer(&cluster, &topic, &[UNTIL_END]);
    command.stdout(writer).stderr(Stdio::null());
    let mut process = Running::start(command);
    let lines = BufReader::new(reader).lines().map(Result::unwrap).filter(|line| !line.is_empty());
    assert_each_once(&lines.collect::<Vec<_>>(), &[3000]);
    assert_eq!(process.exit_code(), Some(0));
}

#[test]
fn under_nohup_a_hangup_changes_nothing() {
    let (cluster, topic) = cluster_with(1, 1);
    // SAFETY: this is a bare system call.
    let mut command = prepared(consumer(&cluster, &topic, &[]), || unsafe {
        libc::signal(libc::SIGHUP, libc::SIG_IGN);
    });
    let mut process = Process::spawn(&mut command);
    process.lines(1);
    process.signal(libc::SIGHUP);
    for _ in 0..2 {
        cluster.fill(&topic, 1);
        process.lines(1);
        wait_until("all is committed", || cluster.has_committed_all(&topic, &topic));
    }
    assert!(!process.log().contains("stopping"));
    process.signal(libc::SIGTERM);
    ends_with(0, process);
}

#[test]
fn a_stop_is_clean_even_if_the_parent_blocked_or_ignored_its_signal() {
    let (cluster, topic) = cluster_with(1, 1);
    for signal in [libc::SIGTERM, libc::SIGINT] {
        // SAFETY: these are bare system calls, and all zeros is a valid set.
        let mut command = prepared(consumer(&cluster, &topic, &["group.id="]), || unsafe {
            let mut all = std::mem::zeroed();
            libc::sigfillset(&mut all);
            libc::sigprocmask(libc::SIG_BLOCK, &all, ptr::null_mut());
            libc::signal(libc::SIGINT, libc::SIG_IGN);
        });
        let mut process = Process::spawn(&mut command);
        process.lines(1);
        process.signal(signal);
        ends_with(0, process);
    }
}

#[test]
fn a_second_hangup_does_not_cut_the_stop_short() {
    let (cluster, topic) = cluster_with(1, 1);
    let held = cluster.inject(pinlane::testing::Fault::hold(pinlane::testing::Api::OffsetCommit));
    let mut process = Process::spawn(&mut consumer(&cluster, &topic, &["run.drain.ms=600000"]));
    process.lines(1);
    process.signal(libc::SIGHUP);
    process.wait_for_log("stopping");
    process.signal(libc::SIGHUP);
    held.lift();
    ends_with(0, process);
    assert!(cluster.has_committed_all(&topic, &topic));
}

#[test]
fn the_exit_status_of_a_child_is_known_even_if_the_parent_ignored_sigchld() {
    let (cluster, topic) = cluster_with(1, 1);
    let command = consumer(&cluster, &topic, &["sink.type=exec", "sink.command=sh,-c,exit 7"]);
    // SAFETY: this is a bare system call.
    let mut command = prepared(command, || unsafe {
        libc::signal(libc::SIGCHLD, libc::SIG_IGN);
    });
    assert_logged(&exits(1, &mut command), "exit status: 7");
}

#[test]
fn a_limit_on_file_sizes_is_an_error_with_a_message() {
    let (cluster, topic) = cluster_with(1, 1000);
    let directory = tempfile::tempdir().unwrap();
    let path = format!("sink.path={}", directory.path().display());
    // SAFETY: this is a bare system call.
    let mut command = prepared(consumer(&cluster, &topic, &[UNTIL_END, "sink.type=file", &path]), || unsafe {
        libc::setrlimit(libc::RLIMIT_FSIZE, &libc::rlimit { rlim_cur: 1000, rlim_max: 1000 });
    });
    assert_logged(&exits(1, &mut command), "File too large");
}

/// Returns a new terminal's two ends: the one that a terminal emulator holds, and the one that a program uses.
fn terminal() -> (File, File) {
    // SAFETY: these are bare system calls, and each descriptor that they return is new and has one owner.
    unsafe {
        let flags = libc::O_RDWR | libc::O_NOCTTY | libc::O_CLOEXEC;
        let emulator = libc::posix_openpt(flags);
        assert!(emulator >= 0 && libc::unlockpt(emulator) == 0);
        let size = libc::winsize { ws_row: 24, ws_col: 80, ws_xpixel: 0, ws_ypixel: 0 };
        libc::ioctl(emulator, libc::TIOCSWINSZ, &size);
        let program = libc::ioctl(emulator, libc::TIOCGPTPEER, flags);
        assert!(program >= 0);
        (File::from_raw_fd(emulator), File::from_raw_fd(program))
    }
}

/// Starts `top` on a new terminal, and waits until it has drawn its first view.
fn top_on_a_terminal(address: &str, change: fn()) -> (Running, File) {
    let (mut emulator, program) = terminal();
    let mut command = prepared(pinlane(["top", address, "--interval-ms=3600000"]), change);
    command.stdin(program.try_clone().unwrap()).stdout(program.try_clone().unwrap()).stderr(program);
    let process = Running::start(command);
    let mut screen = Vec::new();
    while !String::from_utf8_lossy(&screen).contains("quit") {
        let mut block = [0; 4096];
        let read = emulator.read(&mut block).unwrap();
        screen.extend_from_slice(&block[..read]);
    }
    (process, emulator)
}

#[test]
fn top_ends_when_its_terminal_closes_with_or_without_a_hangup_signal() {
    let (cluster, topic) = cluster_with(1, 0);
    let served = Served::start(&cluster, &topic, &[]);
    // SAFETY: these are bare system calls.
    let with_signal: fn() = || unsafe {
        libc::setsid();
        libc::ioctl(0, libc::TIOCSCTTY, 0);
    };
    // SAFETY: this is a bare system call.
    let without_signal: fn() = || unsafe {
        libc::setsid();
    };
    for change in [with_signal, without_signal] {
        let (mut process, emulator) = top_on_a_terminal(&served.address, change);
        drop(emulator);
        assert_eq!(process.exit_code(), Some(0));
    }

    let (mut process, mut emulator) = top_on_a_terminal(&served.address, with_signal);
    emulator.write_all(b"jq").unwrap();
    let rest = thread::spawn(move || {
        let mut rest = Vec::new();
        // The read fails once the program's end is closed.
        let _ = emulator.read_to_end(&mut rest);
        String::from_utf8_lossy(&rest).into_owned()
    });
    assert_eq!(process.exit_code(), Some(0));
    assert!(rest.join().unwrap().contains("\x1b[?1049l"), "it leaves the alternate screen");
}

#[test]
fn a_terminal_that_is_stopped_does_not_keep_a_run_with_a_progress_bar_from_ending() {
    let (cluster, topic) = cluster_with(1, 100);
    let (_emulator, program) = terminal();
    // SAFETY: this is a bare system call on a descriptor that is open.
    assert_eq!(unsafe { libc::tcflow(program.as_raw_fd(), libc::TCOOFF) }, 0);
    let mut command = consumer(&cluster, &topic, &[UNTIL_END, "sink.type=discard"]);
    command.env("TERM", "xterm").stderr(program);
    assert_eq!(Running::start(command).exit_code(), Some(0));
    assert!(cluster.has_committed_all(&topic, &topic));
}

#[test]
fn an_assignment_that_returns_is_logged_each_time() {
    let (cluster, topic) = cluster_with(2, 0);
    let member =
        || Process::spawn(&mut consumer(&cluster, &topic, &["run.partitions=", &format!("run.topics={topic}")]));
    let first = member();
    let owned = || {
        let log = first.log();
        let assignments = log.lines().filter_map(|line| Some(line.split_once(" owns ")?.1));
        assignments.map(|names| names.matches(&topic).count()).collect::<Vec<_>>()
    };
    wait_until("it owns both", || owned() == [2]);
    let mut second = member();
    wait_until("it owns one", || owned() == [2, 1]);
    second.signal(libc::SIGTERM);
    wait_until("it owns both again", || owned() == [2, 1, 2]);
    // The count of repeats, which comes later, would hold that text too.
    assert!(!first.log().contains("held_back"), "{}", first.log());
}
