//! The command line, the handler and the report that every Rust client shares.
//!
//! A client is run as `PROGRAM drain|live BOOT TOPIC PARTITIONS RECORDS [KEY=VALUE]...`. `BENCH_CA` names a
//! certificate to trust and turns TLS on. `BENCH_SCRAM=USER:PASSWORD` adds a SCRAM-SHA-512 login, for the clients
//! that run `region-scram`. `BENCH_COMMITTED` asks for `read_committed`.
//!
//! `drain` reads from the start of the log. `live` reads from its end, where each value opens with the time of its
//! send. A time of zero marks a warm-up record: the client prints `ready` once each partition has given it one.

pub mod calls;
mod event;

use std::collections::HashSet;
use std::fmt::Write;
use std::str::FromStr;
use std::time::{Instant, SystemTime, UNIX_EPOCH};
use std::{env, fs, process};

pub use event::Event;

pub struct Job {
    pub mode: String,
    pub boot: String,
    pub topic: String,
    pub partitions: i32,
    pub records: u64,
    pub settings: Vec<(String, String)>,
    pub ca: Option<String>,
    /// The user and the password.
    pub scram: Option<(String, String)>,
    pub committed: bool,
}

impl Job {
    pub fn from_args() -> Self {
        let args: Vec<String> = env::args().skip(1).collect();
        let [mode, boot, topic, partitions, records, settings @ ..] = &args[..] else {
            panic!("usage: MODE BOOT TOPIC PARTITIONS RECORDS [KEY=VALUE]...")
        };
        let settings = settings.iter().map(|pair| pair.split_once('=').expect("a setting is KEY=VALUE"));
        Job {
            mode: mode.clone(),
            boot: boot.clone(),
            topic: topic.clone(),
            partitions: partitions.parse().expect("PARTITIONS"),
            records: records.parse().expect("RECORDS"),
            settings: settings.map(|(key, value)| (key.into(), value.into())).collect(),
            ca: env::var("BENCH_CA").ok(),
            scram: env::var("BENCH_SCRAM").ok().map(|login| {
                let (user, password) = login.split_once(':').expect("BENCH_SCRAM is USER:PASSWORD");
                (user.into(), password.into())
            }),
            committed: env::var_os("BENCH_COMMITTED").is_some(),
        }
    }

    pub fn is_live(&self) -> bool {
        self.mode == "live"
    }

    pub fn get<T: FromStr>(&self, key: &str) -> Option<T> {
        let (_, value) = self.settings.iter().rfind(|(name, _)| name == key)?;
        Some(value.parse().unwrap_or_else(|_| panic!("bad value for {key}: {value}")))
    }

    pub fn isolation(&self) -> &'static str {
        if self.committed { "read_committed" } else { "read_uncommitted" }
    }
}

pub fn now_ns() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_nanos() as u64
}

fn cpu_seconds() -> f64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the call only writes to `time`.
    unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut time) };
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}

/// One record's part of the checksum: all that the handler does in a drain.
#[inline(always)]
pub fn checksum(key: &[u8], value: &[u8]) -> u64 {
    (key.len() + value.len()) as u64 + u64::from(value[value.len() - 1])
}

/// What a client has read, and since when.
pub struct Tally {
    total: u64,
    records: u64,
    sum: u64,
    start: Option<(Instant, f64)>,
    live: bool,
    unseen: HashSet<i32>,
    samples: Vec<(i32, u64, u64)>,
}

impl Tally {
    pub fn new(job: &Job) -> Self {
        let live = job.is_live();
        let samples = Vec::with_capacity(if live { job.records as usize } else { 0 });
        let unseen = (0..job.partitions).collect();
        Tally { total: job.records, records: 0, sum: 0, start: None, live, unseen, samples }
    }

    /// Starts the clocks, unless they are running.
    #[inline(always)]
    pub fn start(&mut self) {
        self.start.get_or_insert_with(|| (Instant::now(), cpu_seconds()));
    }

    #[inline(always)]
    pub fn add(&mut self, records: u64, sum: u64) {
        self.records += records;
        self.sum += sum;
    }

    /// Says whether the job's last record has been counted.
    #[inline(always)]
    pub fn is_complete(&self) -> bool {
        self.records >= self.total
    }

    /// Handles a record.
    #[inline(always)]
    pub fn record(&mut self, partition: i32, key: &[u8], value: &[u8]) {
        if self.live {
            let counts = self.sample(partition, value);
            if !counts {
                return;
            }
        }
        self.start();
        self.add(1, checksum(key, value));
    }

    /// Handles a record, and ends the process at the last.
    #[inline(always)]
    pub fn record_or_exit(&mut self, partition: i32, key: &[u8], value: &[u8]) {
        self.record(partition, key, value);
        if self.is_complete() {
            self.exit();
        }
    }

    /// Notes a live record's times, and says whether it counts. A warm-up record does not.
    #[inline(never)]
    fn sample(&mut self, partition: i32, value: &[u8]) -> bool {
        let sent = u64::from_le_bytes(value[..8].try_into().unwrap());
        if sent != 0 {
            self.samples.push((partition, sent, now_ns()));
            return true;
        }
        let is_first = self.unseen.remove(&partition);
        if is_first && self.unseen.is_empty() {
            println!("ready");
        }
        false
    }

    /// Prints a line of figures, then `PARTITION SENT_NS HANDLED_NS` for each live record.
    pub fn report(&self) {
        let (started, cpu_before) = self.start.expect("no record was read");
        let wall = started.elapsed().as_secs_f64();
        let cpu = cpu_seconds() - cpu_before;
        let status = fs::read_to_string("/proc/self/status").unwrap();
        let peak = status.split_whitespace().skip_while(|&word| word != "VmHWM:").nth(1).unwrap();
        let mut text = format!("records={} sum={} wall_s={wall} cpu_s={cpu} rss_kib={peak}\n", self.records, self.sum);
        for (partition, sent, handled) in &self.samples {
            writeln!(text, "{partition} {sent} {handled}").unwrap();
        }
        print!("{text}");
    }

    #[cold]
    pub fn exit(&self) -> ! {
        self.report();
        process::exit(0)
    }
}
