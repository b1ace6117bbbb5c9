//! The smallest program: `cargo run --example handler -- examples/consume.toml`.

use std::process::ExitCode;

fn main() -> ExitCode {
    // Each worker builds its own handler, so the count needs no lock.
    pinlane::main(|worker| {
        let worker = worker.index();
        let mut bytes = 0;
        Ok(pinlane::handler_fn(move |record| {
            bytes += record.value().map_or(0, <[u8]>::len);
            println!("{}@{} on worker {worker}, which has seen {bytes} bytes", record.partition(), record.offset());
            Ok(())
        }))
    })
}
