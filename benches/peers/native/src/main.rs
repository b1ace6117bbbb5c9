//! The pure-Rust clients as peers, each on one thread, which is the faster.
//!
//! Settings: `client=barnabas|confluent|kacrab|krafka`, `reply=BYTES` for a whole Fetch and `partition=BYTES` for one
//! partition's part of it. barnabas has no setting for either size.

use std::collections::HashMap;
use std::time::Duration;

use barnabas_tokio::tls::TokioTls;
use rustls::pki_types::{CertificateDer, pem::PemObject};
use tally::{Job, Tally};

type Outcome = Result<(), Box<dyn std::error::Error>>;

const WAIT: Duration = Duration::from_millis(500);
const POLL_RECORDS: i32 = 10_000;
/// Kafka's default for `max.partition.fetch.bytes`.
const PARTITION_BYTES: i32 = 1 << 20;

fn properties(job: &Job) -> HashMap<String, String> {
    let mut pairs = vec![
        ("bootstrap.servers", job.boot.clone()),
        ("enable.auto.commit", "false".into()),
        ("auto.offset.reset", if job.is_live() { "latest" } else { "earliest" }.into()),
        ("isolation.level", job.isolation().into()),
        ("fetch.max.bytes", job.get("reply").unwrap()),
        ("max.partition.fetch.bytes", job.get("partition").unwrap_or(PARTITION_BYTES).to_string()),
        ("max.poll.records", POLL_RECORDS.to_string()),
        ("receive.buffer.bytes", "-1".into()),
    ];
    if let Some(ca) = &job.ca {
        pairs.push(("security.protocol", "SSL".into()));
        pairs.extend([("ssl.truststore.type", "PEM".into()), ("ssl.truststore.location", ca.clone())]);
    }
    pairs.into_iter().map(|(key, value)| (key.into(), value)).collect()
}

async fn barnabas(job: &Job, tally: &mut Tally) -> Outcome {
    use barnabas_tokio::{EARLIEST, IsolationLevel, LATEST, Tokio};
    let isolation = if job.committed { IsolationLevel::ReadCommitted } else { IsolationLevel::ReadUncommitted };
    macro_rules! read {
        ($consumer:ty, $transport:expr) => {{
            let mut consumer = <$consumer>::new($transport, &[job.boot.clone()], "peer", isolation).await?;
            for partition in 0..job.partitions {
                consumer.assign(&job.topic, partition, if job.is_live() { LATEST } else { EARLIEST }).await?;
            }
            // Its first poll reads and inflates up to 64 MiB, which can be most of a topic.
            if !job.is_live() {
                tally.start();
            }
            loop {
                for batch in consumer.poll().await? {
                    for record in batch.iter() {
                        tally.record_or_exit(batch.partition, &record.key().unwrap(), &record.value().unwrap());
                    }
                }
            }
        }};
    }
    let Some(ca) = &job.ca else { read!(barnabas_tokio::Consumer, Tokio) };
    let mut roots = rustls::RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(ca)?)?;
    read!(barnabas_tokio::tls::TlsConsumer, TokioTls::with_roots(roots))
}

async fn confluent(job: &Job, tally: &mut Tally) -> Outcome {
    use confluent_kafka::common::{TopicPartition, serialization::BytesDeserializer};
    use confluent_kafka::consumer::{Consumer, ConsumerConfig, KafkaConsumer};
    let mut properties = properties(job);
    properties.insert("group.protocol".into(), "consumer".into());
    let config = ConsumerConfig::new(&properties)?;
    let mut consumer =
        KafkaConsumer::<bytes::Bytes, bytes::Bytes>::new(config, BytesDeserializer::new(), BytesDeserializer::new())?;
    consumer.assign((0..job.partitions).map(|index| TopicPartition::new(job.topic.clone(), index)).collect()).await?;
    loop {
        for record in &consumer.poll(WAIT).await? {
            tally.record_or_exit(record.partition(), record.key().unwrap(), record.value().unwrap());
        }
    }
}

async fn kacrab(job: &Job, tally: &mut Tally) -> Outcome {
    let mut consumer = kacrab::consumer::Consumer::from_map(properties(job)).await?;
    consumer.assign((0..job.partitions).map(|index| kacrab::common::TopicPartition::new(job.topic.clone(), index)))?;
    loop {
        for record in &consumer.poll(WAIT).await? {
            tally.record_or_exit(record.partition, record.key.as_ref().unwrap(), record.value.as_ref().unwrap());
        }
    }
}

async fn krafka(job: &Job, tally: &mut Tally) -> Outcome {
    use krafka::auth::{AuthConfig, TlsConfig};
    use krafka::consumer::{AutoOffsetReset, IsolationLevel};
    let mut builder = krafka::Kafka::builder(job.boot.clone());
    if let Some(ca) = &job.ca {
        builder = builder.security(AuthConfig::ssl(TlsConfig::new().with_ca_cert(ca)));
    }
    let kafka = builder.connect().await?;
    let consumer = kafka
        .consumer_without_group()
        .auto_offset_reset(if job.is_live() { AutoOffsetReset::Latest } else { AutoOffsetReset::Earliest })
        .isolation_level(if job.committed { IsolationLevel::ReadCommitted } else { IsolationLevel::ReadUncommitted })
        .fetch_max_bytes(job.get("reply").unwrap())
        .max_partition_fetch_bytes(job.get("partition").unwrap_or(PARTITION_BYTES))
        .max_poll_records(POLL_RECORDS)
        .max_buffered_records(0)
        .build()
        .await?;
    consumer.assign(&job.topic, (0..job.partitions).collect()).await?;
    loop {
        for record in &consumer.poll(WAIT).await? {
            tally.record_or_exit(record.partition, record.key.as_ref().unwrap(), record.value.as_ref().unwrap());
        }
    }
}

fn main() -> Outcome {
    // The clients bring two providers between them, so rustls has no default.
    rustls::crypto::aws_lc_rs::default_provider().install_default().unwrap();
    let job = &Job::from_args();
    let tally = &mut Tally::new(job);
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        match job.get::<String>("client").unwrap().as_str() {
            "barnabas" => barnabas(job, tally).await,
            "confluent" => confluent(job, tally).await,
            "kacrab" => kacrab(job, tally).await,
            "krafka" => krafka(job, tally).await,
            other => panic!("unknown client {other}"),
        }
    })
}
