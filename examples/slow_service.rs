//! Calls a slow service for each order: many orders at once, and each customer's in order.
//!
//! `cargo run --example slow_service -- CONFIG --set run.concurrency=1000`

use std::process::ExitCode;
use std::time::Duration;

use pinlane::{AsyncContext, Failure, OwnedRecord, async_handler_fn};

#[tokio::main]
async fn main() -> ExitCode {
    pinlane::main_async(async |_config| Ok(async_handler_fn(enrich))).await
}

async fn enrich(order: OwnedRecord, _: AsyncContext) -> Result<(), Failure> {
    let customer = look_up(order.key().unwrap_or_default()).await?;
    println!("{} {} {customer}", order.partition(), order.offset());
    Ok(())
}

/// Stands in for the service.
async fn look_up(key: &[u8]) -> std::io::Result<String> {
    tokio::time::sleep(Duration::from_millis(10)).await;
    Ok(key.escape_ascii().to_string())
}
