//! Tests a handler with no broker and no waiting. In your own crate, `main` would be a `#[test]`.
//!
//! `cargo run --example unit_test`

use std::time::Duration;

use pinlane::testing::Driver;
use pinlane::{Context, Error, Failure, Handler, OwnedRecord, Partition, Record, Revoke};

/// Saves offsets in batches, to a store that may be down.
#[derive(Default)]
struct Batcher {
    batch: Vec<OwnedRecord>,
    saved: Vec<i64>,
    is_down: bool,
}

impl Handler for Batcher {
    fn record(&mut self, record: Record<'_>, _: &mut Context<'_>) -> Result<(), Failure> {
        self.batch.push(record.detach());
        Ok(())
    }

    fn flush(&mut self, _: &mut Context<'_>) -> Result<(), Failure> {
        if self.is_down {
            return Err(Failure::retry("the store is down", Duration::from_secs(30)));
        }
        self.saved.extend(self.batch.drain(..).map(|record| record.offset()));
        Ok(())
    }

    fn revoked(&mut self, partitions: &[Partition], _: Revoke) -> Result<(), Failure> {
        self.batch.retain(|record| !partitions.contains(record.partition()));
        Ok(())
    }
}

fn main() -> Result<(), Error> {
    let mut driver = Driver::new(Batcher { is_down: true, ..Batcher::default() });
    driver.assign("orders", &[0])?;

    // Nothing is committed while the store is down.
    driver.push("orders", 0, None, Some(b"first"))?;
    driver.advance(Duration::from_secs(3600))?;
    assert_eq!(driver.committed("orders", 0), Some(0));
    driver.handler().is_down = false;
    driver.advance(Duration::from_secs(30))?;
    assert_eq!(driver.committed("orders", 0), Some(1));

    // A lost partition commits no more, so its next ownership gets the second record again.
    driver.push("orders", 0, None, Some(b"second"))?;
    driver.revoke("orders", &[0], Revoke::Lost)?;
    assert_eq!(driver.committed("orders", 0), Some(1));

    // A clean revocation flushes and commits.
    driver.assign("orders", &[0])?;
    driver.revoke("orders", &[0], Revoke::Clean)?;
    assert_eq!(driver.committed("orders", 0), Some(2));
    assert_eq!(driver.handler().saved, [0, 1]);

    println!("each record was saved once");
    Ok(())
}
