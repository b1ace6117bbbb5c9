//! One consumer group of `pinlane` processes, its journal, and the ledger that reads it.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::ledger::Ledger;
use super::now_ms;
use crate::support::binary::{self, Process};
use crate::support::unique;

pub struct Group {
    pub id: String,
    pub protocol: &'static str,
    pub journal: Journal,
    pub ledger: Ledger,
    topic: String,
    bootstrap: String,
    folder: PathBuf,
    unread: (BufReader<File>, String),
    /// Each member has a number that no other process of the group has had.
    members: BTreeMap<usize, Process>,
    started: usize,
}

/// Everyone appends whole lines, so the file gives one order to all that happens in a group.
#[derive(Clone)]
pub struct Journal(PathBuf);

impl Journal {
    pub fn add(&self, entry: &Value) {
        let mut file = File::options().append(true).open(&self.0).unwrap();
        file.write_all(format!("{entry}\n").as_bytes()).unwrap();
    }
}

impl Group {
    pub fn new(protocol: &'static str, topic: &str, bootstrap: &str, parent: &Path) -> Self {
        let folder = parent.join(protocol);
        fs::create_dir(&folder).unwrap();
        fs::write(folder.join("witness.py"), include_str!("witness.py")).unwrap();
        let journal = Journal(folder.join("journal"));
        File::create(&journal.0).unwrap();
        let unread = (BufReader::new(File::open(&journal.0).unwrap()), String::new());
        let id = unique("chaos");
        let topic = topic.to_owned();
        let bootstrap = bootstrap.to_owned();
        let (ledger, members) = Default::default();
        Self { id, protocol, journal, ledger, topic, bootstrap, folder, unread, members, started: 0 }
    }

    pub fn start(&mut self) {
        let member = self.started;
        self.started += 1;
        let command = json!(["python3", self.folder.join("witness.py"), self.journal.0, member.to_string()]);
        let process = binary::run(&[
            ("bootstrap.servers", &self.bootstrap),
            ("group.id", &self.id),
            ("group.protocol", self.protocol),
            ("session.timeout.ms", "6000"),
            ("heartbeat.interval.ms", "500"),
            ("request.timeout.ms", "5000"),
            ("run.topics", &self.topic),
            ("run.workers", "2"),
            ("run.pin", "off"),
            // With retries on, a worker waits for each record's answer, so the journal has it in its true place.
            ("run.retry.max", "1"),
            ("sink.type", "exec"),
            ("sink.command", &command.to_string()),
            ("sink.timeout.ms", "600000"),
            ("log.level", "debug"),
        ]);
        self.members.insert(member, process);
    }

    /// Lists the members, from the oldest to the newest.
    pub fn members(&self) -> Vec<usize> {
        self.members.keys().copied().collect()
    }

    pub fn pid(&self, member: usize) -> u32 {
        self.members[&member].id()
    }

    pub fn freeze(&mut self, member: usize) {
        self.signal(member, libc::SIGSTOP);
        self.journal.add(&json!({"call": "frozen", "member": member, "timestamp": now_ms()}));
    }

    pub fn thaw(&mut self, member: usize) {
        self.signal(member, libc::SIGCONT);
    }

    pub fn kill(&mut self, member: usize) {
        self.signal(member, libc::SIGKILL);
        self.journal.add(&json!({"call": "killed", "member": member}));
        self.reap(member);
    }

    /// Stops a member cleanly. The member may fail only because its last commit did.
    pub fn stop(&mut self, member: usize) {
        self.signal(member, libc::SIGTERM);
        let ended = self.reap(member);
        let last = ended.log.lines().last().unwrap_or_default();
        assert!(ended.status.success() || last.contains("not committed"), "member {member}: {}: {last}", ended.status);
    }

    fn signal(&mut self, member: usize, signal: i32) {
        self.members.get_mut(&member).unwrap().signal(signal);
    }

    fn reap(&mut self, member: usize) -> binary::Finished {
        let ended = self.members.remove(&member).unwrap().finish();
        fs::write(self.log_path(member), &ended.log).unwrap();
        ended
    }

    fn log_path(&self, member: usize) -> PathBuf {
        self.folder.join(format!("{member}.log"))
    }

    /// Brings the ledger up to date, and fails if a member has ended by itself.
    pub fn audit(&mut self) -> &Ledger {
        self.members.values_mut().for_each(|process| process.signal(0));
        let (file, line) = &mut self.unread;
        while file.read_line(line).unwrap() > 0 && line.ends_with('\n') {
            self.ledger.read(&std::mem::take(line));
        }
        &self.ledger
    }

    /// Returns every broken promise. All of the group's members must have ended.
    pub fn breaches(&mut self) -> Vec<String> {
        self.audit();
        self.ledger.breaches(|member, partition, offsets: &Range<i64>| {
            let log = fs::read_to_string(self.log_path(member)).unwrap();
            log.split(&format!("{}-{partition} offsets ", self.topic)).skip(1).any(|report| {
                let mut numbers = report.split(|c: char| !c.is_ascii_digit()).filter_map(|word| word.parse().ok());
                let [first, last]: [i64; 2] = [numbers.next(), numbers.next()].map(Option::unwrap);
                first <= offsets.start && offsets.end <= last + 1
            })
        })
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        for (&member, process) in &self.members {
            drop(fs::write(self.log_path(member), process.log()));
        }
    }
}
