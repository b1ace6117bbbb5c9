//! The program that `docs/tutorial.md` builds: it appends records to `orders.txt`, a hundred at a time.
//!
//! `cargo run --example tutorial -- examples/consume.toml`

use std::fs::File;
use std::io::Write;
use std::process::ExitCode;

use pinlane::{Context, Failure, Handler, OwnedRecord, Partition, Record, Revoke};

fn main() -> ExitCode {
    pinlane::main(|_worker| {
        let file = File::options().create(true).append(true).open("orders.txt")?;
        Ok(Saver { file, batch: Vec::new() })
    })
}

struct Saver {
    file: File,
    batch: Vec<OwnedRecord>,
}

impl Handler for Saver {
    fn record(&mut self, record: Record<'_>, cx: &mut Context<'_>) -> Result<(), Failure> {
        self.batch.push(record.detach());
        if self.batch.len() >= 100 {
            cx.flush_soon();
        }
        Ok(())
    }

    fn flush(&mut self, cx: &mut Context<'_>) -> Result<(), Failure> {
        let mut lines = Vec::new();
        for record in self.batch.drain(..) {
            lines.extend_from_slice(record.value().unwrap_or_default());
            lines.push(b'\n');
        }
        self.file.write_all(&lines)?;
        self.file.sync_data()?;
        for span in cx.spans() {
            println!("saved {}, offsets {} to {}", span.partition(), span.from(), span.next() - 1);
        }
        Ok(())
    }

    fn revoked(&mut self, partitions: &[Partition], _: Revoke) -> Result<(), Failure> {
        self.batch.retain(|record| !partitions.contains(record.partition()));
        Ok(())
    }
}
