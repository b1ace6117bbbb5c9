//! Joins two co-partitioned topics whose keys rise within each partition. The side that is ahead is paused, so the
//! only state is one record for each partition number. One thread serves two streams and blocks in neither.
//!
//! `cargo run --example join -- CONFIG`, with the two topics in `run.topics`.

use std::cmp::Ordering;
use std::collections::{HashMap, HashSet};
use std::env;
use std::time::Duration;

use pinlane::status::Waiting;
use pinlane::{Ack, BoxError, Config, Context, Error, Event, Handle, OwnedRecord, Partition, Record, Runtime, Stream};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), BoxError> {
    let config = Config::new().load(env::args().nth(1).ok_or("usage: join CONFIG")?)?;
    let runtime = Runtime::new(config.set("run.copartition", true))?;
    let handle = runtime.handle();
    let mut streams = runtime.streams(2)?.into_iter().map(|stream| Join::new(stream, handle.clone()));
    let mut ticks = tokio::time::interval(Duration::from_millis(250));
    let (mut one, mut other) = streams.next().zip(streams.next()).ok_or("there are two streams")?;
    loop {
        // Streams of different runtimes are awaited in the same way.
        tokio::select! {
            () = one.stream.ready(), if !one.has_ended => one.work()?,
            () = other.stream.ready(), if !other.has_ended => other.work()?,
            _ = ticks.tick(), if !(one.has_ended && other.has_ended) => one.check_ends().and(other.check_ends())?,
            else => return Ok(()),
        }
    }
}

struct Join {
    stream: Stream,
    /// By partition number: the record that is ahead. Its `Ack` keeps the commit before it.
    ahead: HashMap<i32, (OwnedRecord, Ack)>,
    /// Under `run.until=end`: partitions whose other side has nothing left to match.
    unmatched: HashSet<Partition>,
    handle: Handle,
    has_ended: bool,
}

impl Join {
    fn new(stream: Stream, handle: Handle) -> Self {
        Self { stream, ahead: HashMap::new(), unmatched: HashSet::new(), handle, has_ended: false }
    }

    /// Resumes each side that waits for a partition which has reached its end, since no match can come.
    fn check_ends(&mut self) -> Result<(), Error> {
        let status = self.handle.status();
        for ended in status.partitions().iter().filter(|partition| partition.waiting() == Some(Waiting::End)) {
            let waiting = self.ahead.get(&ended.index()).map(|(record, _)| record.partition());
            self.unmatched.extend(waiting.filter(|waiting| waiting.topic() != ended.topic()).cloned());
        }
        self.work()
    }

    /// Handles the events that are ready, up to a limit, so that the other stream gets its turn.
    fn work(&mut self) -> Result<(), Error> {
        for _ in 0..1000 {
            let (event, mut cx) = self.stream.poll(Duration::ZERO)?;
            for (_, (record, ack)) in
                self.ahead.extract_if(|_, (record, _)| self.unmatched.contains(record.partition()))
            {
                ack.done();
                if record.partition().is_active() {
                    cx.resume(record.partition());
                }
            }
            match event {
                Event::Record(record) if self.unmatched.contains(record.partition()) => {}
                Event::Record(record) => meet(&mut self.ahead, record, &mut cx),
                Event::Revoked(partitions, _) => {
                    // The next owner reads these records again, because their `Ack`s are not done.
                    self.ahead.retain(|_, (record, _)| !partitions.contains(record.partition()));
                    break;
                }
                Event::Assigned(_) => {}
                event => {
                    self.has_ended = matches!(event, Event::End);
                    break;
                }
            }
        }
        self.stream.commit();
        Ok(())
    }
}

/// Compares a record with the one that waits on the other side, and prints the pair if their keys are equal.
fn meet(ahead: &mut HashMap<i32, (OwnedRecord, Ack)>, record: Record<'_>, cx: &mut Context<'_>) {
    let index = record.partition().index();
    let order = ahead.get(&index).map_or(Ordering::Greater, |(waiting, _)| record.key().cmp(&waiting.key()));
    if order == Ordering::Less {
        return; // The other side has passed this key.
    }
    if let Some((waiting, ack)) = ahead.remove(&index) {
        if order == Ordering::Equal {
            let mut pair = [waiting.as_record(), record];
            pair.sort_by_key(|record| record.partition().topic());
            println!("{} {} {}", text(record.key()), text(pair[0].value()), text(pair[1].value()));
        }
        ack.done();
        cx.resume(waiting.partition());
    }
    if order == Ordering::Greater {
        ahead.insert(index, (record.detach(), cx.defer()));
        cx.pause(record.partition());
    }
}

fn text(bytes: Option<&[u8]>) -> String {
    bytes.unwrap_or_default().escape_ascii().to_string()
}
