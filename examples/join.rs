//! Joins two co-partitioned topics whose keys rise within each partition. The side that is ahead is paused, so one
//! record a partition is all the state there is. One thread serves two streams and blocks in neither.
//!
//! `cargo run --example join -- CONFIG`, with the two topics in `run.topics`.

use std::cmp::Ordering;
use std::collections::HashMap;
use std::env;
use std::time::Duration;

use pinlane::{Ack, BoxError, Config, Context, Error, Event, OwnedRecord, Record, Runtime, Stream};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), BoxError> {
    let config = Config::new().load(env::args().nth(1).ok_or("usage: join CONFIG")?)?;
    let mut streams = Runtime::new(config.set("run.copartition", true))?.streams(2)?.into_iter().map(Join::new);
    let (mut one, mut other) = streams.next().zip(streams.next()).ok_or("there are two streams")?;
    loop {
        // Streams of different runtimes are awaited in the same way.
        tokio::select! {
            () = one.stream.ready(), if !one.has_ended => one.work()?,
            () = other.stream.ready(), if !other.has_ended => other.work()?,
            else => return Ok(()),
        }
    }
}

struct Join {
    stream: Stream,
    /// By partition number: the record that is ahead. Its `Ack` keeps the commit before it.
    ahead: HashMap<i32, (OwnedRecord, Ack)>,
    has_ended: bool,
}

impl Join {
    fn new(stream: Stream) -> Self {
        Self { stream, ahead: HashMap::new(), has_ended: false }
    }

    /// Takes what is there now, but not so much that the other stream starves.
    fn work(&mut self) -> Result<(), Error> {
        for _ in 0..1000 {
            let (event, mut cx) = self.stream.poll(Duration::ZERO)?;
            match event {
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
