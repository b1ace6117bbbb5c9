//! `demo`: the real runtime on three embedded brokers, over real sockets, while leaders move.

use std::time::Duration;

use super::exit::{Exit, Outcome};
use super::text::{self, or_dash, table};
use super::trial::{self, TrialPlan};
use crate::status::WorkerStatus;
use crate::testing::Cluster;
use crate::{Config, Status};

const TOPIC: &str = "orders";
const BROKERS: i32 = 3;
const PARTITIONS: i32 = 12;
const WORKERS: usize = 2;
const SECONDS: u64 = 6;
/// At this rate two cores can run the producer and the brokers too, so that the latency shown is the runtime's.
const RATE: u64 = if cfg!(debug_assertions) { 5_000 } else { 100_000 };

pub(super) fn run() -> Outcome {
    let cluster = Cluster::start(BROKERS as usize).map_err(Exit::cannot("start the embedded cluster"))?;
    cluster.create_topic(TOPIC, PARTITIONS);
    let config =
        Config::new().set("bootstrap.servers", cluster.bootstrap()).set("group.id", "demo").set("run.workers", WORKERS);
    let plan =
        TrialPlan { config, topic: TOPIC.into(), rate: RATE, duration: Duration::from_secs(SECONDS), value_bytes: 100 };
    text::print(format!(
        "{BROKERS} embedded brokers lead the {PARTITIONS} partitions of \"{TOPIC}\".\n\
         A producer writes {RATE} records a second for {SECONDS} s while leaders move.\n\
         pinlane runs a fetcher for each broker, and {WORKERS} workers.{}\n\n",
        if cfg!(debug_assertions) {
            "\nThis is a debug build; one made with --release is many times faster."
        } else {
            ""
        },
    ))?;

    let mut records = 0;
    let results = trial::run(&plan, |second, status| {
        if second == 0 {
            return text::print(format!("Which broker feeds which partitions to which worker:\n{}\n", routes(status)));
        }
        let handled = status.counters().records() - records;
        records = status.counters().records();
        let moved = move_leaders(&cluster, second as i32);
        text::print(format!("{second} s  {:>5} records/s  moving {moved}\n", text::count(handled as f64)))
    })?;

    let moves = results.status.counters().leader_moves();
    let routes = routes(&results.status);
    text::print(format!("\nAfter {moves} leader moves each partition is still on its worker:\n{routes}\n"))?;
    text::print(results.summary())?;
    results.check()
}

/// Passes two partitions on to the next broker, and says so.
fn move_leaders(cluster: &Cluster, round: i32) -> String {
    let moves = [2 * round - 2, 2 * round - 1].map(|partition| {
        let to = cluster.leader(TOPIC, partition).map_or(1, |from| from % BROKERS + 1);
        cluster.move_leader(TOPIC, partition, to);
        format!("{TOPIC}-{partition} to broker {to}")
    });
    moves.join(", ")
}

fn routes(status: &Status) -> String {
    let row = |worker: &WorkerStatus| {
        let from = |broker| {
            let fed =
                status.partitions().iter().filter(|it| it.worker() == worker.index() && it.broker() == Some(broker));
            fed.map(|partition| partition.index().to_string()).collect::<Vec<_>>().join(" ")
        };
        [worker.index().to_string(), or_dash(worker.core()), from(1), from(2), from(3)]
    };
    let titles = ["WORKER", "CORE", "<BROKER 1   ", "<BROKER 2   ", "<BROKER 3"];
    table(titles, status.workers().iter().map(row)).join("\n") + "\n"
}
