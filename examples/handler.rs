//! The smallest program: `cargo run --example handler -- examples/consume.toml`.

use std::process::ExitCode;

fn main() -> ExitCode {
    // One handler for each worker, so its state needs no lock.
    pinlane::main(|worker| {
        let (worker, mut bytes) = (worker.index(), 0);
        Ok(pinlane::handler_fn(move |record| {
            bytes += record.value().map_or(0, <[u8]>::len);
            println!("{}@{} on worker {worker}, which has seen {bytes} bytes", record.partition(), record.offset());
            Ok(())
        }))
    })
}
