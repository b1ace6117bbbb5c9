//! Keeps a total for each key: `cargo run --example totals -- -b localhost:9092 -t orders --set group.id=totals --set run.exactly.once=true`.

use std::collections::HashMap;
use std::process::ExitCode;
use std::time::Duration;

use pinlane::{
    BoxError, Config, Context, Event, Failure, Handler, Message, Partition, Producer, Record, Revoke, Runtime,
};

type TotalsByKey = HashMap<Vec<u8>, u64>;

/// Adds up the orders of each customer. The totals of input partition N go to partition N of the output.
struct Totals {
    cluster: Config,
    topic: String,
    partitions: HashMap<i32, TotalsByKey>,
}

impl Totals {
    /// Reads back the totals that earlier owners committed.
    fn restore(&self, index: i32) -> Result<TotalsByKey, BoxError> {
        // A reader reaches this marker only when every transaction that began before it has ended.
        let marker = Message::to(&self.topic).partition(index).key(b"");
        let (_, marker_offset) = Producer::new(self.cluster.clone())?.send(marker)?.wait()?;
        if marker_offset < 0 {
            return Err("the broker did not say where it stored the marker".into());
        }

        let config = self.cluster.clone().set("run.partitions", format!("{}:{index}", self.topic));
        let mut stream = Runtime::new(config)?.streams(1)?.remove(0);
        let mut totals = TotalsByKey::new();
        loop {
            let (Event::Record(record), _) = stream.poll(Duration::from_secs(1))? else { continue };
            if record.offset() >= marker_offset {
                // With no group this stores nothing. It only says that the records are done.
                stream.commit();
                return Ok(totals);
            }
            if let (Some(key), Some(total)) = (record.key(), record.value()) {
                totals.insert(key.to_vec(), parse_cents(total)?);
            }
        }
    }
}

impl Handler for Totals {
    fn record(&mut self, record: Record<'_>, cx: &mut Context<'_>) -> Result<(), Failure> {
        let key = record.key().filter(|key| !key.is_empty()).ok_or_else(|| Failure::reject("the order has no key"))?;
        let cents = parse_cents(record.value().unwrap_or_default()).map_err(Failure::reject)?;
        let index = record.partition().index();
        if !self.partitions.contains_key(&index) {
            let totals = self.restore(index).map_err(Failure::fatal)?;
            self.partitions.insert(index, totals);
        }
        let total = self.partitions.entry(index).or_default().entry(key.to_vec()).or_default();
        let new_total = total.checked_add(cents).ok_or_else(|| Failure::reject("the total is too large"))?;
        cx.send(Message::to(&self.topic).partition(index).key(key).value(new_total.to_string().as_bytes()))?;
        // The state changes last, so that a call that fails leaves it as it was.
        *total = new_total;
        Ok(())
    }

    fn flush(&mut self, _: &mut Context<'_>) -> Result<(), Failure> {
        Ok(())
    }

    fn revoked(&mut self, partitions: &[Partition], _: Revoke) -> Result<(), Failure> {
        for partition in partitions {
            self.partitions.remove(&partition.index());
        }
        Ok(())
    }
}

fn parse_cents(bytes: &[u8]) -> Result<u64, BoxError> {
    Ok(str::from_utf8(bytes)?.parse()?)
}

fn main() -> ExitCode {
    pinlane::main(|worker| {
        let config = worker.config();
        // Add your security keys here, if the cluster needs any.
        let cluster = Config::new().set("bootstrap.servers", config.get("bootstrap.servers").unwrap_or_default());
        let topic = config.get("app.totals").unwrap_or("totals").to_owned();
        Ok(Totals { cluster, topic, partitions: HashMap::new() })
    })
}
