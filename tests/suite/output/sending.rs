//! `Context::send` without transactions.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use pinlane::status::{ProblemKind, Waiting};
use pinlane::testing::{Api, Cluster, Fault};
use pinlane::{Ack, Context, ErrorKind, Failure, Handler, Message, Record};

use super::{Pipe, read_committed, sending};
use crate::support::run::Run;
use crate::support::shared::shared;
use crate::support::{Brokers, labels, unique, wait_until};

fn each_input_has_its_output_stored_in_order(kafka: &dyn Brokers) {
    let pipe = Pipe::new(kafka, 5);
    kafka.fill(&pipe.input, 2000);
    let run = pipe.start(pipe.config().set("run.until", "end").set("batch.size", 1000).set("buffer.memory", "40KiB"));
    let handle = run.handle.clone();
    run.join().unwrap();
    assert!(kafka.has_committed_all(&pipe.input, &pipe.input));
    pipe.assert_mirrored();
    assert_eq!(handle.status().counters().sent_records(), 10_000);
}

fn a_call_that_fails_takes_its_messages_back(kafka: &dyn Brokers) {
    let pipe = Pipe::new(kafka, 1);
    let unknown_yet = kafka.topic(1);
    kafka.fill(&pipe.input, 300);
    let topics = [pipe.output.clone(), unknown_yet.clone()];
    let config = pipe.config().set("run.until", "end").set("batch.size", 300).set("run.retry.max", 1);
    let run = Run::with(config.set("run.retry.backoff.ms", 0), move |_| {
        let [output, other] = topics.clone();
        Ok(sending(move |record, cx| {
            cx.send(Message::copy(&output, &record))?;
            if record.offset() % 50 == 0 && cx.attempt() == 1 {
                // These fill several batches, and then wait for another topic's metadata.
                for topic in [&output; 40].into_iter().chain([&other, &output]) {
                    cx.send(Message::to(topic).value(b"taken back"))?;
                }
                return Err("not this time".into());
            }
            Ok(())
        }))
    });
    run.join().unwrap();
    pipe.assert_mirrored();
    assert_eq!(kafka.end_offsets(&unknown_yet), [0]);
}

on_both!(each_input_has_its_output_stored_in_order, a_call_that_fails_takes_its_messages_back);

#[test]
fn the_commit_waits_for_the_output_and_a_full_buffer_stops_delivery_but_not_a_stop() {
    let cluster = Cluster::start(3).unwrap();
    let pipe = Pipe::new(&cluster, 1);
    cluster.fill(&pipe.input, 5000);
    let held = cluster.inject(Fault::hold(Api::Produce));
    let config = pipe.config().set("buffer.memory", "20KiB").set("run.workers", 1).set("run.drain.ms", 300);
    let mut run = pipe.start(config);
    run.wait_until("the wait is listed", |status| status.problem_kinds().contains(&ProblemKind::OutputFailing));
    let status = run.status();
    assert_eq!(status.partitions()[0].waiting(), Some(Waiting::Output));
    assert!((1..1000).contains(&status.counters().records()), "{:?}", status.counters());
    assert!((20 << 10..21 << 10).contains(&status.workers()[0].output_buffered()));
    assert_eq!(run.stop().unwrap_err().kind(), ErrorKind::Uncommitted);
    assert_eq!(pipe.commits(), [Some(0)]);
    held.lift();
}

#[test]
fn a_batch_does_not_linger_behind_a_slow_handler_that_never_runs_dry() {
    let cluster = Arc::new(Cluster::start(1).unwrap());
    let pipe = Pipe::new(&*cluster, 1);
    cluster.fill(&pipe.input, 100_000);
    let output = pipe.output.clone();
    let handled = Arc::new(AtomicU64::new(0));
    let counter = Arc::clone(&handled);
    let _run = Run::with(pipe.config().set("run.flush.ms", 200_000), move |_| {
        let output = output.clone();
        let counter = Arc::clone(&counter);
        Ok(sending(move |record, cx| {
            std::thread::sleep(std::time::Duration::from_millis(2));
            counter.fetch_add(1, Relaxed);
            cx.send(Message::copy(&output, &record))
        }))
    });
    wait_until("some output is stored", || cluster.end_offsets(&pipe.output)[0] > 10);
    assert!(handled.load(Relaxed) < 10_000);
}

#[test]
fn a_missing_topic_or_acl_stops_the_runtime_and_names_the_input_and_the_output() {
    let cluster = Cluster::start(1).unwrap();
    for is_missing in [true, false] {
        let mut pipe = Pipe::new(&cluster, 1);
        cluster.fill(&pipe.input, 10);
        let (kind, advice) = if is_missing {
            pipe.output = unique("missing");
            (ErrorKind::UnknownTopic, "create the topic")
        } else {
            cluster.inject(Fault::error(Api::Produce, 29));
            (ErrorKind::Security, "Write on the topic")
        };
        let error = pipe.start(pipe.config()).join().unwrap_err();
        assert_eq!(
            (error.kind(), error.partition(), error.offset()),
            (kind, Some((&*pipe.input, 0)), Some(0)),
            "{error}"
        );
        assert!(error.to_string().contains(&pipe.output) && error.to_string().contains(advice), "{error}");
        assert_eq!(pipe.commits(), [Some(0)]);
    }
}

#[test]
#[ignore = "needs Java and Maven"]
fn a_message_that_is_too_large_names_its_input_and_is_never_committed() {
    let kafka = shared();
    for exactly_once in [false, true] {
        let mut pipe = Pipe::new(&kafka, 1);
        pipe.output = kafka.topic_with(1, 3, &[("max.message.bytes", "10000")]);
        kafka.fill(&pipe.input, 100);
        let output = pipe.output.clone();
        let run = Run::with(pipe.config().set("run.exactly.once", exactly_once), move |_| {
            let output = output.clone();
            let mut random = fastrand::Rng::with_seed(1);
            Ok(sending(move |record, cx| {
                let size = if record.offset() == 57 { 20_000 } else { 10 };
                cx.send(Message::to(&output).value(&Vec::from_iter((0..size).map(|_| random.u8(..)))))
            }))
        });
        let error = run.join().unwrap_err();
        assert_eq!((error.kind(), error.offset()), (ErrorKind::Record, Some(57)), "{error}");
        assert!(error.to_string().contains(&pipe.output) && error.to_string().contains("max.message.bytes"), "{error}");
        assert!(pipe.commits()[0] <= Some(57));
    }
}

#[test]
fn a_message_that_no_broker_would_store_makes_its_input_a_dead_letter() {
    let cluster = Cluster::start(1).unwrap();
    let pipe = Pipe::new(&cluster, 1);
    cluster.fill(&pipe.input, 2);
    let config = pipe.config().set("run.until", "end").set("run.dead.letter.topic", &pipe.output);
    Run::with(config, |_| Ok(sending(|_, cx| cx.send(Message::to("not a name"))))).join().unwrap();
    assert_eq!(read_committed(&cluster, &pipe.output).values(&pipe.output, 0), labels(0, 0..2));
}

#[test]
fn a_wrong_producer_key_stops_a_runtime_only_when_it_sends() {
    let cluster = Cluster::start(1).unwrap();
    let pipe = Pipe::new(&cluster, 1);
    cluster.fill(&pipe.input, 3);
    let run = Run::with(pipe.config().set("compression.type", "brotli"), |_| {
        Ok(sending(|record, cx| if record.offset() < 2 { Ok::<_, Failure>(()) } else { cx.send(Message::to("any")) }))
    });
    let error = run.join().unwrap_err();
    assert!(error.offset() == Some(2) && error.to_string().contains("compression.type"), "{error}");
    assert_eq!(pipe.commits(), [Some(2)]);
}

/// Defers each record, and sends its result two flushes later, when only the `Ack` still holds it.
struct SendsLater {
    output: String,
    open: Vec<(u64, Ack)>,
    flushes: Arc<AtomicU64>,
}

impl Handler for SendsLater {
    fn record(&mut self, _: Record<'_>, cx: &mut Context<'_>) -> Result<(), Failure> {
        self.open.push((self.flushes.load(Relaxed) + 2, cx.defer()));
        Ok(())
    }

    fn flush(&mut self, cx: &mut Context<'_>) -> Result<(), Failure> {
        let flushes = self.flushes.fetch_add(1, Relaxed);
        for (_, ack) in self.open.extract_if(.., |(due, _)| *due <= flushes) {
            cx.send(Message::to(&self.output))?;
            ack.done();
        }
        Ok(())
    }
}

#[test]
fn a_finished_ack_waits_for_what_was_sent_before_it() {
    let cluster = Cluster::start(1).unwrap();
    let pipe = Pipe::new(&cluster, 1);
    cluster.fill(&pipe.input, 1);
    let held = cluster.inject(Fault::hold(Api::Produce));
    let output = pipe.output.clone();
    let flushes = Arc::new(AtomicU64::new(0));
    let counter = Arc::clone(&flushes);
    let mut run = Run::with(pipe.config().set("run.workers", 1), move |_| {
        Ok(SendsLater { output: output.clone(), open: Vec::new(), flushes: Arc::clone(&counter) })
    });
    wait_until("the result is on its way", || held.hits() == 1);
    let seen = flushes.load(Relaxed);
    wait_until("more flushes have passed", || flushes.load(Relaxed) > seen + 5);
    assert!(pipe.commits()[0] < Some(1) && run.status().partitions()[0].oldest_ack().is_some());
    held.lift();
    pipe.await_commits(&mut run);
}
