//! A tokio program with an async handler, as a process of its own, and the judge of the journal that it writes.
//!
//! All members append whole lines to one journal, which so gives one order to their calls. A line is a member's number,
//! an event, and for a call the partition, the offset and the key.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::Command;
use std::{env, thread};

use pinlane::{AsyncContext, AsyncHandler, Config, Failure, OwnedRecord, Runtime};
use tempfile::TempDir;
use tokio::signal::unix::{SignalKind, signal};

use super::STUCK;
use super::service::{ms, tokio_runtime};
use crate::support::binary::Process;

const SETTINGS: &str = "PINLANE_TEST_WITNESS";
/// As many calls as this can be inside a poll when their process is frozen.
const TOKIO_THREADS: usize = 2;

struct Witness {
    journal: File,
    member: String,
}

/// Writes a call's last line when its future is dropped.
struct CallLines<'a> {
    witness: &'a Witness,
    place: String,
    is_done: bool,
}

impl Witness {
    fn add(&self, event: &str, place: &str) {
        (&self.journal).write_all(format!("{} {event} {place}\n", self.member).as_bytes()).unwrap();
    }
}

impl AsyncHandler for Witness {
    async fn record(&self, record: OwnedRecord, _: AsyncContext) -> Result<(), Failure> {
        let key = record.key().map_or("null".into(), String::from_utf8_lossy);
        let place = format!("{} {} {key}", record.partition().index(), record.offset());
        self.add("begin", &place);
        let mut lines = CallLines { witness: self, place, is_done: false };
        tokio::time::sleep(ms(fastrand::u64(..20))).await;
        if key == STUCK || fastrand::u8(..20) == 0 {
            return Err(Failure::retry("not now", ms(200)));
        }
        lines.is_done = true;
        Ok(())
    }
}

impl Drop for CallLines<'_> {
    fn drop(&mut self) {
        self.witness.add(if self.is_done { "done" } else { "undone" }, &self.place);
    }
}

/// A test that starts members calls this first. In a member it runs until SIGTERM, and returns true.
pub fn run_if_member() -> bool {
    let Ok(text) = env::var(SETTINGS) else { return false };
    let pairs = text.lines().map(|line| line.split_once('=').unwrap());
    let config = pairs.fold(Config::new(), |config, (key, value)| config.set(key, value));
    let journal = File::options().append(true).open(config.get("app.journal").unwrap()).unwrap();
    let witness = Witness { journal, member: config.get("app.member").unwrap().to_owned() };
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    let outcome = tokio_runtime().block_on(async {
        let runtime = Runtime::new(config)?;
        let handle = runtime.handle();
        let mut terminate = signal(SignalKind::terminate()).unwrap();
        witness.add("listening", "");
        tokio::spawn(async move {
            terminate.recv().await;
            handle.stop();
        });
        runtime.run_async(witness).await
    });
    if let Err(error) = outcome {
        eprintln!("{error}");
        std::process::exit(1);
    }
    true
}

/// The members of one group.
pub struct Members {
    pub judge: Judge,
    folder: TempDir,
    settings: String,
    test: String,
    unread: (BufReader<File>, String),
    running: BTreeMap<usize, Process>,
    started: usize,
}

impl Members {
    /// Call it on the test's own thread.
    pub fn new(settings: &[(&str, &str)]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let journal = folder.path().join("journal");
        File::create(&journal).unwrap();
        let settings: String = settings.iter().map(|(key, value)| format!("{key}={value}\n")).collect();
        Self {
            judge: Judge::default(),
            settings: format!("{settings}app.journal={}\n", journal.display()),
            test: thread::current().name().unwrap().to_owned(),
            unread: (BufReader::new(File::open(journal).unwrap()), String::new()),
            folder,
            running: BTreeMap::new(),
            started: 0,
        }
    }

    /// Returns the new member's number, once it would hear a SIGTERM.
    pub fn start(&mut self) -> usize {
        let member = self.started;
        self.started += 1;
        let mut command = Command::new(env::current_exe().unwrap());
        command.args(["--include-ignored", "--nocapture", "--exact", &self.test]);
        command.env(SETTINGS, format!("{}app.member={member}", self.settings));
        self.running.insert(member, Process::spawn(&mut command));
        self.wait_until("the member has started", |judge| judge.listening.contains(&member));
        member
    }

    /// Lists the members, from the oldest to the newest.
    pub fn numbers(&self) -> Vec<usize> {
        self.running.keys().copied().collect()
    }

    /// Sends SIGTERM, and returns whether the member then ended well.
    pub fn stop(&mut self, member: usize) -> bool {
        self.signal(member, libc::SIGTERM);
        self.reap(member)
    }

    pub fn kill(&mut self, member: usize) {
        self.signal(member, libc::SIGKILL);
        self.add(member, "killed");
        self.reap(member);
    }

    pub fn freeze(&mut self, member: usize) {
        self.signal(member, libc::SIGSTOP);
        self.add(member, "frozen");
    }

    pub fn thaw(&mut self, member: usize) {
        self.add(member, "thawed");
        self.signal(member, libc::SIGCONT);
    }

    /// Reads the journal until the condition holds. It fails if a member ends by itself.
    #[track_caller]
    pub fn wait_until(&mut self, what: &str, mut is_so: impl FnMut(&Judge) -> bool) {
        crate::support::wait_until(what, || {
            self.running.values_mut().for_each(|process| process.signal(0));
            is_so(self.audit())
        });
    }

    pub fn audit(&mut self) -> &Judge {
        let (file, line) = &mut self.unread;
        while file.read_line(line).unwrap() > 0 && line.ends_with('\n') {
            self.judge.read(&std::mem::take(line));
        }
        &self.judge
    }

    /// What a member that has ended logged.
    pub fn log(&self, member: usize) -> String {
        fs::read_to_string(self.log_path(member)).unwrap()
    }

    fn log_path(&self, member: usize) -> PathBuf {
        self.folder.path().join(format!("{member}.log"))
    }

    fn add(&self, member: usize, event: &str) {
        let mut journal = File::options().append(true).open(self.folder.path().join("journal")).unwrap();
        journal.write_all(format!("{member} {event}\n").as_bytes()).unwrap();
    }

    fn signal(&mut self, member: usize, signal: i32) {
        self.running.get_mut(&member).unwrap().signal(signal);
    }

    fn reap(&mut self, member: usize) -> bool {
        let ended = self.running.remove(&member).unwrap().finish();
        fs::write(self.log_path(member), ended.log).unwrap();
        self.audit();
        ended.status.success()
    }
}

/// A record that was begun again after a member had finished it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Repeat {
    pub partition: i32,
    pub offset: i64,
    pub finished_by: usize,
}

#[derive(Default)]
pub struct Judge {
    /// Who last finished each partition and offset.
    pub done: BTreeMap<(i32, i64), usize>,
    pub repeats: BTreeSet<Repeat>,
    /// The calls that overlapped another of their key, or were out of its order.
    pub breaches: Vec<String>,
    /// The members that have made a call.
    pub callers: BTreeSet<usize>,
    pub killed: BTreeSet<usize>,
    listening: BTreeSet<usize>,
    frozen: BTreeSet<usize>,
    /// For each thawed member, how many of its next lines may come from polls that the freeze interrupted.
    stragglers: BTreeMap<usize, usize>,
    /// The member whose call runs, and the highest finished offset, by partition and key.
    running: BTreeMap<(i32, String), usize>,
    highest: BTreeMap<(i32, String), i64>,
}

impl Judge {
    fn read(&mut self, line: &str) {
        let words: Vec<_> = line.split_whitespace().collect();
        let member = words[0].parse().unwrap();
        match words[1..] {
            ["listening"] => _ = self.listening.insert(member),
            ["killed"] => {
                self.killed.insert(member);
                self.running.retain(|_, caller| *caller != member);
            }
            ["frozen"] => _ = self.frozen.insert(member),
            ["thawed"] => {
                self.frozen.remove(&member);
                self.stragglers.insert(member, TOKIO_THREADS);
            }
            [event, partition, offset, key] => {
                self.read_call(member, event, (partition.parse().unwrap(), key.to_owned()), offset.parse().unwrap());
            }
            _ => panic!("the journal holds {line:?}"),
        }
    }

    fn read_call(&mut self, member: usize, event: &str, key: (i32, String), offset: i64) {
        let partition = key.0;
        if event == "begin" {
            self.callers.insert(member);
            if let Some(&finished_by) = self.done.get(&(partition, offset)) {
                self.repeats.insert(Repeat { partition, offset, finished_by });
            }
            let other = self.running.insert(key.clone(), member).filter(|other| !self.frozen.contains(other));
            if let Some(other) = other.filter(|_| !self.killed.contains(&member) && !self.straggles(member)) {
                self.breaches.push(format!("member {member} began {key:?} at {offset} while member {other} ran it"));
            }
            if self.killed.contains(&member) {
                self.running.remove(&key);
            }
            return;
        }
        if self.running.get(&key) == Some(&member) {
            self.running.remove(&key);
        } else if event == "done" && !self.killed.contains(&member) && !self.straggles(member) {
            self.breaches.push(format!("member {member} went on with {key:?} at {offset} after another had begun it"));
        }
        if event == "done" {
            let is_first = self.done.insert((partition, offset), member).is_none();
            let highest = self.highest.entry(key.clone()).or_insert(offset);
            if is_first && offset < *highest {
                self.breaches.push(format!("{key:?} finished {offset} after {highest}"));
            }
            *highest = offset.max(*highest);
        }
    }

    fn straggles(&mut self, member: usize) -> bool {
        let left = self.stragglers.entry(member).or_default();
        let is_excused = *left > 0;
        *left = left.saturating_sub(1);
        is_excused
    }
}

#[test]
fn the_judge_names_overlaps_disorder_and_repeats() {
    for (story, breaches, repeats) in [
        ("1 begin 0 5 a, 1 begin 0 6 b, 1 done 0 6 b, 1 undone 0 5 a, 2 begin 0 5 a", 0, 0),
        ("1 begin 0 5 a, 1 killed, 2 begin 0 5 a", 0, 0),
        ("1 begin 0 5 a, 1 frozen, 2 begin 0 5 a, 1 thawed, 1 undone 0 5 a, 2 done 0 5 a", 0, 0),
        ("1 begin 0 5 a, 2 begin 0 5 a", 1, 0),
        ("1 begin 0 5 a, 1 begin 0 6 a", 1, 0),
        ("1 begin 0 6 a, 1 done 0 6 a, 1 begin 0 5 a, 1 done 0 5 a", 1, 0),
        ("1 begin 0 5 a, 1 done 0 5 a, 2 begin 0 5 a", 0, 1),
    ] {
        let mut judge = Judge::default();
        story.split(", ").for_each(|line| judge.read(line));
        assert_eq!((judge.breaches.len(), judge.repeats.len()), (breaches, repeats), "{story}");
    }
}
