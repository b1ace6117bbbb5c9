//! Four threads each append their records to a file, and commit after every 1,000 records. No thread has to know
//! which partitions it reads, and none waits for another.
//!
//! `cargo run --example commit_per_stream -- CONFIG`, with the directory for the files in `app.directory`.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, thread};

use pinlane::{BoxError, Config, Event, Runtime, Stream};

fn main() -> Result<(), BoxError> {
    let config = Config::new().load(env::args().nth(1).ok_or("usage: commit_per_stream CONFIG")?)?;
    let directory = PathBuf::from(config.get("app.directory").ok_or("set app.directory")?);
    let mut threads = Vec::new();
    for (number, stream) in Runtime::new(config)?.streams(4)?.into_iter().enumerate() {
        let path = directory.join(format!("stream-{number}.log"));
        threads.push(thread::spawn(move || copy(stream, &path)));
    }
    threads.into_iter().try_for_each(|thread| thread.join().expect("a thread panicked"))
}

/// An early return drops the stream. The other streams then take over its partitions, from its last commit.
fn copy(mut stream: Stream, path: &Path) -> Result<(), BoxError> {
    let mut file = BufWriter::new(File::options().create(true).append(true).open(path)?);
    let mut uncommitted = 0;
    loop {
        let is_due = match stream.poll(Duration::from_secs(1))?.0 {
            Event::Record(record) => {
                file.write_all(record.value().unwrap_or_default())?;
                file.write_all(b"\n")?;
                uncommitted += 1;
                uncommitted == 1000
            }
            Event::Idle | Event::Revoked(..) => true,
            Event::End => return Ok(()),
            _ => false,
        };
        if is_due {
            file.flush()?;
            file.get_ref().sync_data()?;
            // There is no need to wait: the runtime repeats a commit that fails, and reports one that never succeeds.
            stream.commit();
            uncommitted = 0;
        }
    }
}
