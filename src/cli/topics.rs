//! `topics`: topics, their partitions, leaders and offsets.

use clap::Args;
use serde::Serialize;

use super::args::ClusterArgs;
use super::cluster::{self, ClusterClient};
use super::exit::Outcome;
use super::place::LogBounds;
use super::text::{self, or_dash};
use crate::ids::BrokerId;
use crate::wire::MetadataResponseTopic;

#[derive(Args)]
pub(super) struct TopicsArgs {
    #[command(flatten)]
    sources: ClusterArgs,
    /// Print one JSON object for each partition instead of a table
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct TopicRow {
    topic: String,
    partition: i32,
    leader: Option<i32>,
    replicas: Vec<i32>,
    in_sync: Vec<i32>,
    start: Option<i64>,
    end: Option<i64>,
}

pub(super) fn run(options: &TopicsArgs) -> Outcome {
    let settings = options.sources.load()?.settings()?;
    let mut client = ClusterClient::new(&settings.net)?;
    let topics = client.selected_topics(&settings)?;
    let bounds = LogBounds::find(&mut client, &cluster::keys_with_leaders(&topics), false)?;
    let rows: Vec<TopicRow> = topics.iter().flat_map(|topic| rows(topic, &bounds)).collect();
    if options.json {
        text::print_json_lines(&rows)
    } else if settings.run.source_given {
        text::print_lines(by_partition(&rows))
    } else {
        text::print_lines(by_topic(&rows))
    }
}

fn rows(topic: &MetadataResponseTopic, bounds: &LogBounds) -> Vec<TopicRow> {
    let ids = |brokers: &[BrokerId]| brokers.iter().map(|id| id.0).collect();
    let rows = topic.partitions.iter().map(|partition| {
        let key = (topic.name.clone(), partition.partition_index);
        TopicRow {
            topic: topic.name.to_string(),
            partition: partition.partition_index,
            leader: Some(partition.leader_id.0).filter(|&id| id >= 0),
            replicas: ids(&partition.replica_nodes),
            in_sync: ids(&partition.isr_nodes),
            start: bounds.earliest.get(&key).copied(),
            end: bounds.latest.get(&key).copied(),
        }
    });
    rows.collect()
}

fn by_partition(rows: &[TopicRow]) -> Vec<String> {
    let list = |ids: &[i32]| ids.iter().map(i32::to_string).collect::<Vec<_>>().join(",");
    let cells = |it: &TopicRow| {
        [
            it.topic.clone(),
            it.partition.to_string(),
            or_dash(it.leader),
            list(&it.replicas),
            list(&it.in_sync),
            or_dash(it.start),
            or_dash(it.end),
        ]
    };
    text::table(["<TOPIC", "PARTITION", "LEADER", "<REPLICAS", "<IN-SYNC", "START", "END"], rows.iter().map(cells))
}

fn by_topic(rows: &[TopicRow]) -> Vec<String> {
    let cells = |partitions: &[TopicRow]| {
        let offsets: Option<i64> = partitions.iter().map(|it| Some(it.end? - it.start?)).sum();
        let first = &partitions[0];
        [first.topic.clone(), partitions.len().to_string(), first.replicas.len().to_string(), or_dash(offsets)]
    };
    text::table(["<TOPIC", "PARTITIONS", "REPLICAS", "OFFSETS"], rows.chunk_by(|a, b| a.topic == b.topic).map(cells))
}
