//! pinlane as a writer of the benchmark. `../write.py` describes the modes `produce` and `pipe`.
//!
//! The mode `witness` reads what any client has written, and is not itself measured.

mod witness;

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use pinlane::{BoxError, Config, Context, Failure, Handler, Message, Producer, Record, Runtime};
use tally::Job;

const VALUE_BYTES: usize = 100;

/// The records that all workers have handled. Each adds its own now and then.
static HANDLED: AtomicU64 = AtomicU64::new(0);

fn config(job: &Job) -> Config {
    let own = job.settings.iter().filter(|(key, _)| key.contains('.'));
    own.fold(Config::new().set("bootstrap.servers", &job.boot), |config, (key, value)| config.set(key, value))
}

fn produce(job: &Job) -> Result<(), BoxError> {
    let values = std::fs::read(job.get::<String>("values").ok_or("values=FILE is missing")?)?;
    let producer = Producer::new(config(job))?;
    for (number, value) in (0..job.records).zip(values.chunks(VALUE_BYTES).cycle()) {
        if number == job.records / 3 {
            println!("started");
        }
        producer.send(Message::to(&job.topic).key(&number.to_be_bytes()).value(value))?;
    }
    producer.flush().wait()?;
    println!("done");
    std::io::stdin().lines().for_each(drop);
    Ok(())
}

struct Shout {
    output: String,
    total: u64,
    uncounted: u64,
    value: Vec<u8>,
}

impl Shout {
    fn count(&mut self) {
        let before = HANDLED.fetch_add(self.uncounted, Relaxed);
        for (mark, word) in [(self.total / 3, "started"), (self.total, "done")] {
            if before < mark && mark <= before + self.uncounted {
                println!("{word}");
            }
        }
        self.uncounted = 0;
    }
}

impl Handler for Shout {
    fn record(&mut self, record: Record<'_>, cx: &mut Context<'_>) -> Result<(), Failure> {
        self.value.clear();
        self.value.extend_from_slice(record.value().unwrap_or_default());
        self.value[8..VALUE_BYTES - 1].make_ascii_uppercase();
        cx.send(Message::copy(&self.output, &record).value(&self.value))?;
        self.uncounted += 1;
        if self.uncounted == 1024 {
            self.count();
        }
        Ok(())
    }

    fn flush(&mut self, _: &mut Context<'_>) -> Result<(), Failure> {
        self.count();
        Ok(())
    }
}

fn pipe(job: &Job) -> Result<(), BoxError> {
    let output: String = job.get("output").ok_or("output=TOPIC is missing")?;
    let total = job.records;
    let config = config(job).set("group.id", &output).set("run.topics", &job.topic);
    let config = config.set("run.exactly.once", job.get("transactions") == Some(true));
    let config = config.set("linger.ms", job.get::<u32>("linger").ok_or("linger=MS is missing")?);
    Runtime::new(config)?.run(move |_| Ok(Shout { output: output.clone(), total, uncounted: 0, value: Vec::new() }))?;
    Ok(())
}

fn main() -> Result<(), BoxError> {
    let job = Job::from_args();
    match job.mode.as_str() {
        "produce" => produce(&job),
        "pipe" => pipe(&job),
        "witness" => witness::run(&job, config(&job)),
        other => Err(format!("unknown mode {other}").into()),
    }
}
