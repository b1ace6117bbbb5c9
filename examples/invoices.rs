//! Reads orders and writes invoices: `cargo run --example invoices -- -b localhost:9092 -t orders --set group.id=billing`.

use std::process::ExitCode;

use pinlane::{Context, Failure, Handler, Message, Record};

/// Turns an order, which is a price in cents, into an invoice with the same key.
struct Invoices;

impl Handler for Invoices {
    fn record(&mut self, record: Record<'_>, cx: &mut Context<'_>) -> Result<(), Failure> {
        let text = str::from_utf8(record.value().unwrap_or_default()).map_err(Failure::reject)?;
        let cents: u32 = text.parse().map_err(Failure::reject)?;
        let invoice = format!(r#"{{"net":{cents},"tax":{}}}"#, cents / 5);
        cx.send(Message::copy("invoices", &record).value(invoice.as_bytes()))
    }

    // The runtime waits for what was sent before it commits, so there is nothing to do here.
    fn flush(&mut self, _: &mut Context<'_>) -> Result<(), Failure> {
        Ok(())
    }
}

fn main() -> ExitCode {
    pinlane::main(|_| Ok(Invoices))
}
