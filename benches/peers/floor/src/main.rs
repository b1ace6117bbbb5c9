//! The least work any consumer must do, against one broker that leads every partition: no groups,
//! no commits, no sessions, no error handling.
//!
//! It checks, inflates and walks on a worker thread, or with `inline=true` on the thread that reads. `connections=N`
//! divides the partitions among connections, each with its own threads. `reply=BYTES` bounds a Fetch.

use bytes::{Buf, Bytes};
use floor::Broker;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;
use std::sync::Mutex;
use tally::{Job, Tally};

fn batches(mut data: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let size = 12 + data.get(8..12)?.get_i32() as usize;
        let (batch, rest) = data.split_at_checked(size)?;
        data = rest;
        Some(batch)
    })
}

#[inline(always)]
fn varint(data: &mut &[u8]) -> i64 {
    let mut value = 0u64;
    let mut shift = 0;
    loop {
        let byte = data[0];
        *data = &data[1..];
        value |= u64::from(byte & 127) << shift;
        if byte < 128 {
            return (value >> 1) as i64 ^ -((value & 1) as i64);
        }
        shift += 7;
    }
}

/// A partition and some of its batches.
type Chunk = (i32, Bytes);

struct Run {
    job: Job,
    tally: Mutex<Tally>,
}

struct Work {
    scratch: Vec<u8>,
    zstd: zstd::bulk::Decompressor<'static>,
}

impl Work {
    fn new() -> Self {
        Work { scratch: vec![0; 4 << 20], zstd: zstd::bulk::Decompressor::new().unwrap() }
    }

    fn chunk(&mut self, (partition, chunk): Chunk, run: &Run) {
        let mut records = 0;
        let mut sum = 0;
        let live = run.job.is_live();
        for batch in batches(&chunk) {
            assert_eq!(crc_fast::crc32_iscsi(&batch[21..]), (&batch[17..]).get_u32());
            let mut body = &batch[61..];
            match batch[22] & 7 {
                0 => {}
                3 => {
                    let has_content_size = body[4] & 8 != 0;
                    let mut frame = &body[if has_content_size { 15 } else { 7 }..];
                    let mut filled = 0;
                    while let size @ 1.. = frame.get_u32_le() {
                        let (block, rest) = frame.split_at(size as usize);
                        filled += lz4_flex::block::decompress_into(block, &mut self.scratch[filled..]).unwrap();
                        frame = rest;
                    }
                    body = &self.scratch[..filled];
                }
                4 => {
                    let filled = self.zstd.decompress_to_buffer(body, &mut self.scratch[..]).unwrap();
                    body = &self.scratch[..filled];
                }
                codec => panic!("codec {codec}"),
            }
            for _ in 0..(&batch[57..]).get_i32() {
                let size = varint(&mut body) as usize;
                let (record, rest) = body.split_at(size);
                body = rest;
                let mut record = &record[1..];
                std::hint::black_box((varint(&mut record), varint(&mut record)));
                let size = varint(&mut record) as usize;
                let (key, mut record) = record.split_at(size);
                let size = varint(&mut record) as usize;
                let value = &record[..size];
                if live {
                    run.tally.lock().unwrap().record_or_exit(partition, key, value);
                } else {
                    sum += tally::checksum(key, value);
                    records += 1;
                }
            }
        }
        let mut tally = run.tally.lock().unwrap();
        tally.add(records, sum);
        if tally.is_complete() {
            tally.exit();
        }
    }
}

/// Starts a worker thread and returns the function that hands it a chunk.
fn worker(run: &'static Run) -> impl FnMut(Chunk) {
    let (mut producer, mut consumer) = rtrb::RingBuffer::<Chunk>::new(if run.job.is_live() { 1024 } else { 8 });
    let worker_parker = crossbeam::sync::Parker::new();
    let fetcher_parker = crossbeam::sync::Parker::new();
    let worker_unparker = worker_parker.unparker().clone();
    let fetcher_unparker = fetcher_parker.unparker().clone();
    std::thread::spawn(move || {
        let mut state = Work::new();
        loop {
            match consumer.pop() {
                Ok(chunk) => {
                    fetcher_unparker.unpark();
                    state.chunk(chunk, run)
                }
                Err(_) => worker_parker.park(),
            }
        }
    });
    move |mut chunk| {
        while let Err(rtrb::PushError::Full(back)) = producer.push(chunk) {
            chunk = back;
            fetcher_parker.park();
        }
        worker_unparker.unpark();
    }
}

fn connection(run: &'static Run, mut order: Vec<i32>) {
    let job = &run.job;
    let topic = TopicName(StrBytes::from_string(job.topic.clone()));
    let reply = job.get("reply").unwrap_or(2 << 20);
    let mut broker = Broker::connect(&job.boot);
    let timed = job.is_live();
    let wanted = order
        .iter()
        .map(|&p| ListOffsetsPartition::default().with_partition_index(p).with_timestamp(if timed { -1 } else { -2 }));
    let wanted = ListOffsetsTopic::default().with_name(topic.clone()).with_partitions(wanted.collect());
    broker.send(&ListOffsetsRequest::default().with_replica_id(BrokerId(-1)).with_topics(vec![wanted]), 3);
    let mut offsets = vec![0; *order.last().unwrap() as usize + 1];
    for p in &broker.receive::<ListOffsetsRequest>(3).topics[0].partitions {
        offsets[p.partition_index as usize] = p.offset;
    }

    let mut deliver: Box<dyn FnMut(Chunk)> = if job.get("inline") == Some(true) {
        let mut work = Work::new();
        Box::new(move |chunk| work.chunk(chunk, run))
    } else {
        Box::new(worker(run))
    };
    let mut fetch = |broker: &mut Broker, offsets: &[i64], served: usize| {
        order.rotate_left(served);
        let wanted = order.iter().map(|&p| {
            FetchPartition::default()
                .with_partition(p)
                .with_fetch_offset(offsets[p as usize])
                .with_partition_max_bytes(1 << 20)
        });
        let wanted = FetchTopic::default().with_topic(topic.clone()).with_partitions(wanted.collect());
        let request = FetchRequest::default().with_max_wait_ms(500).with_min_bytes(1).with_max_bytes(reply);
        broker.send(&request.with_session_epoch(-1).with_topics(vec![wanted]), 11);
    };
    if !timed {
        run.tally.lock().unwrap().start();
    }
    fetch(&mut broker, &offsets, 0);
    loop {
        let mut chunks: Vec<Chunk> = Vec::new();
        for p in broker.receive::<FetchRequest>(11).responses.into_iter().flat_map(|t| t.partitions) {
            assert_eq!(p.error_code, 0);
            let chunk = p.records.unwrap_or_default();
            if let Some(last) = batches(&chunk).last() {
                offsets[p.partition_index as usize] = (&last[..]).get_i64() + i64::from((&last[23..]).get_i32()) + 1;
                chunks.push((p.partition_index, chunk));
            }
        }
        let served = chunks.len();
        if !timed {
            fetch(&mut broker, &offsets, served);
        }
        chunks.into_iter().for_each(&mut deliver);
        if timed {
            fetch(&mut broker, &offsets, served);
        }
    }
}

fn main() {
    let job = Job::from_args();
    let partitions = job.partitions;
    let connections = job.get("connections").unwrap_or(1);
    let run: &Run = Box::leak(Box::new(Run { tally: Mutex::new(Tally::new(&job)), job }));
    std::thread::scope(|scope| {
        for first in 0..connections {
            scope.spawn(move || connection(run, (first..partitions).step_by(connections as usize).collect()));
        }
    });
}
