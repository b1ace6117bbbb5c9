//! Writes 100-byte records whose keys are drawn evenly, apart from the hot one.

use pinlane::{BoxError, Config, Message, Producer};
use tally::Job;
use tally::calls::{HOT_KEY, KEYS};

pub fn run(job: &Job) -> Result<(), BoxError> {
    let config = Config::new().set("bootstrap.servers", &job.boot).set("compression.type", "none");
    let producer = Producer::new(config.set("batch.size", 65536).set("linger.ms", 200))?;
    let partitions: Vec<i32> = match job.get::<String>("only") {
        Some(list) => list.split(',').map(str::parse).collect::<Result<_, _>>()?,
        None => (0..job.partitions).collect(),
    };
    let hot: Option<u64> = job.get("hot");
    let mut random = fastrand::Rng::with_seed(1);
    let mut value = [0; 100];
    let mut records = 0;
    let mut sum = 0;
    for _ in 0..job.records {
        let is_hot = hot.is_some_and(|one_in| random.u64(..one_in) == 0);
        let number = if is_hot { HOT_KEY } else { random.u64(HOT_KEY + 1..KEYS) };
        let key = number.to_le_bytes();
        random.fill(&mut value);
        let partition = partitions[number as usize % partitions.len()];
        producer.send(Message::to(&job.topic).partition(partition).key(&key).value(&value))?;
        if !is_hot {
            records += 1;
            sum += tally::checksum(&key, &value);
        }
    }
    producer.flush().wait()?;
    println!("records={records} sum={sum}");
    Ok(())
}
