//! Counts the records of the partitions that an outside controller gives it. A partition's count is loaded when the
//! partition comes and saved when it goes, so it can pass between processes that share a directory and a `group.id`.
//! A crash loses the counts in memory; `database.rs` shows state that outlives one.
//!
//! `cargo run --example controller -- CONFIG`, with `group.id` and `app.directory` and no topics. Then type lines such
//! as `assign orders 0 511` and `unassign orders 256 511`. Each is answered when it is complete.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::{env, fs, thread};

use pinlane::{BoxError, Config, Context, Failure, Handle, Handler, Partition, Record, Revoke, Runtime, Start};

fn main() -> Result<(), BoxError> {
    let config = Config::new().load(env::args().nth(1).ok_or("usage: controller CONFIG")?)?;
    let directory = PathBuf::from(config.get("app.directory").ok_or("set app.directory")?);
    let runtime = Runtime::new(config)?;
    let handle = runtime.handle();
    thread::spawn(move || {
        for line in io::stdin().lines().map_while(Result::ok) {
            match obey(&handle, &line) {
                Ok(()) => println!("ok"),
                Err(error) => println!("error: {error}"),
            }
        }
        handle.stop();
    });
    Ok(runtime.run(move |_| Ok(Counter { directory: directory.clone(), counts: HashMap::new() }))?)
}

fn obey(handle: &Handle, line: &str) -> Result<(), BoxError> {
    let [verb, topic, first, last] = line.split_whitespace().collect::<Vec<_>>()[..] else {
        return Err("expected `assign` or `unassign`, a topic, and the first and last partition".into());
    };
    let partitions: Vec<_> = (first.parse::<u16>()?..=last.parse()?).map(i32::from).collect();
    match verb {
        "assign" => Ok(handle.assign(topic, &partitions, Start::Committed).wait()?),
        "unassign" => Ok(handle.unassign(topic, &partitions).wait()?),
        _ => Err(format!("{verb:?} is neither `assign` nor `unassign`").into()),
    }
}

struct Counter {
    directory: PathBuf,
    counts: HashMap<Partition, u64>,
}

impl Handler for Counter {
    fn assigned(&mut self, partitions: &[Partition], _: &mut Context<'_>) -> Result<(), Failure> {
        for partition in partitions {
            let count = match fs::read_to_string(self.directory.join(partition.to_string())) {
                Err(error) if error.kind() == ErrorKind::NotFound => 0,
                text => text?.parse()?,
            };
            self.counts.insert(partition.clone(), count);
        }
        Ok(())
    }

    fn record(&mut self, record: Record<'_>, _: &mut Context<'_>) -> Result<(), Failure> {
        *self.counts.get_mut(record.partition()).ok_or("a record came before its partition")? += 1;
        Ok(())
    }

    fn flush(&mut self, _: &mut Context<'_>) -> Result<(), Failure> {
        Ok(())
    }

    fn revoked(&mut self, partitions: &[Partition], how: Revoke) -> Result<(), Failure> {
        for partition in partitions {
            let Some(count) = self.counts.remove(partition) else { continue };
            // A lost partition may have a new owner already, and the file then belongs to that process.
            if how == Revoke::Clean {
                fs::write(self.directory.join(partition.to_string()), count.to_string())?;
            }
        }
        Ok(())
    }
}
