//! Prints records, and pauses, resumes and seeks on commands from standard input.
//!
//! `cargo run --example replay -- CONFIG`, then type `pause`, `resume`, `start`, `end`, `offset 120` or
//! `time 1700000000000` (milliseconds since the Unix epoch). Each line is echoed where it takes effect.

use std::sync::mpsc::{self, TryRecvError};
use std::time::{Duration, SystemTime};
use std::{env, io, thread};

use pinlane::{BoxError, Config, Context, Event, Partition, Runtime, Start};

fn main() -> Result<(), BoxError> {
    let config = Config::new().load(env::args().nth(1).ok_or("usage: replay CONFIG")?)?;
    let mut stream = Runtime::new(config)?.streams(1)?.remove(0);
    let (typed, commands) = mpsc::channel();
    thread::spawn(move || io::stdin().lines().map_while(Result::ok).try_for_each(|line| typed.send(line)));

    let mut owned = Vec::new();
    loop {
        let (event, mut cx) = stream.poll(Duration::from_millis(50))?;
        let is_quiet = matches!(event, Event::Idle | Event::Revoked(..));
        match event {
            Event::Record(record) => println!("{} {}", record.partition(), record.offset()),
            Event::Assigned(partitions) => owned.extend_from_slice(partitions),
            Event::Revoked(partitions, _) => owned.retain(|partition| !partitions.contains(partition)),
            Event::End => return Ok(()),
            _ => {}
        }
        match commands.try_recv() {
            Ok(line) => match owned.iter().try_for_each(|partition| obey(&line, partition, &mut cx)) {
                Ok(()) => println!("> {line}"),
                Err(error) => eprintln!("{line:?}: {error}"),
            },
            Err(TryRecvError::Empty) => {}
            Err(TryRecvError::Disconnected) => return Ok(stream.close()?),
        }
        if is_quiet {
            stream.commit(); // The commit follows a seek, even a seek backwards.
        }
    }
}

fn obey(line: &str, partition: &Partition, cx: &mut Context<'_>) -> Result<(), BoxError> {
    match line.split_whitespace().collect::<Vec<_>>()[..] {
        ["pause"] => cx.pause(partition),
        ["resume"] => cx.resume(partition),
        ["start"] => cx.seek(partition, Start::Earliest),
        ["end"] => cx.seek(partition, Start::Latest),
        ["offset", offset] => cx.seek(partition, Start::Offset(offset.parse()?)),
        ["time", ms] => cx.seek(partition, Start::Time(SystemTime::UNIX_EPOCH + Duration::from_millis(ms.parse()?))),
        _ => return Err("expected pause, resume, start, end, offset N or time MS".into()),
    }
    Ok(())
}
