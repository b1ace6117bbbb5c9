//! What async calls send.

use std::sync::{Arc, Mutex};

use pinlane::testing::{Api, AsyncDriver, Cluster, Fault};
use pinlane::{AsyncHandler, Config, ErrorKind, Failure, Message, async_handler_fn};

use super::service::{ms, tokio_runtime};
use super::{assert_fails, key_at, write};
use crate::support::Brokers;
use crate::support::ledger::Ledger;
use crate::support::run::{self, Run, owning, partition};

on_both!(
    output_is_stored_once_in_key_order_within_a_small_buffer,
    a_message_that_the_broker_refuses_stops_before_its_record
);

fn start(config: Config, handler: impl AsyncHandler) -> Run {
    Run::on(config, move |runtime| tokio_runtime().block_on(runtime.run_async(handler)))
}

/// Sends each record's offset under its key, and then fails the first try at every tenth.
fn forwarding(output: &str, size: impl Fn(i64) -> usize + Send + Sync + 'static) -> impl AsyncHandler {
    let output: Arc<str> = output.into();
    async_handler_fn(move |record, cx| {
        let output = Arc::clone(&output);
        let mut value = record.offset().to_be_bytes().to_vec();
        value.extend(std::iter::repeat_with(|| fastrand::u8(..)).take(size(record.offset())));
        async move {
            cx.send(Message::to(&output).key(record.key().unwrap()).value(&value).header("from", b"test")).await?;
            if record.offset() % 10 == 9 && cx.attempt() == 1 { Err(Failure::retry("not yet", ms(5))) } else { Ok(()) }
        }
    })
}

fn output_is_stored_once_in_key_order_within_a_small_buffer(kafka: &dyn Brokers) {
    let input = kafka.topic(1);
    let output = kafka.topic(1);
    write(kafka, &input, 0, 1, (0..1000).map(key_at));
    let config = owning(kafka, &input).set("run.until", "end").set("buffer.memory", "64KiB");
    start(config, forwarding(&output, |_| 2000)).join().unwrap();
    assert!(kafka.has_committed_all(&input, &input));

    let ledger = Ledger::new();
    Run::start(owning(kafka, &output).set("run.until", "end"), &ledger).join().unwrap();
    let offset_of = |record: &pinlane::OwnedRecord| i64::from_be_bytes(*record.value().unwrap().first_chunk().unwrap());
    let mut offsets: Vec<_> = ledger.read(&output, 0, |records| records.iter().map(offset_of).collect());
    offsets.sort_by_key(|offset| offset % 100);
    assert!(offsets.into_iter().eq((0..100).flat_map(|key| (key..1000).step_by(100))));
}

fn a_message_that_the_broker_refuses_stops_before_its_record(kafka: &dyn Brokers) {
    let input = kafka.topic(1);
    let output = kafka.topic(1);
    write(kafka, &input, 0, 1, (0..5).map(|_| "customer".to_owned()));
    let handler = async_handler_fn(move |record, cx| {
        let output = output.clone();
        async move { cx.send(Message::to(&output).partition(if record.offset() == 3 { 9 } else { 0 })).await }
    });
    let error = start(owning(kafka, &input).set("delivery.timeout.ms", 5000), handler).join().unwrap_err();
    assert_eq!((error.partition(), error.offset()), (Some((&*input, 0)), Some(3)), "{error}");
    assert_eq!(kafka.commits(&input, &input), [Some(3)]);
}

#[test]
fn a_record_is_not_finished_until_its_output_is_stored() {
    let cluster = Cluster::start(1).unwrap();
    let input = cluster.topic(1);
    let output = cluster.topic(1);
    write(&cluster, &input, 0, 1, (0..5).map(key_at));
    let held = cluster.inject(Fault::hold(Api::Produce));
    let mut run = start(owning(&cluster, &input).set("run.stall.ms", 200), forwarding(&output, |_| 0));
    run.wait_until("the commit has been held", |status| !status.problems().is_empty() && held.hits() > 0);
    assert_eq!(partition(&run.status(), &input, 0).unwrap().committed(), Some(0));
    assert_eq!(run.status().counters().records(), 0);
    held.lift();
    run.wait_until("all is committed", |_| cluster.has_committed_all(&input, &input));
}

#[test]
fn exactly_once_is_refused() {
    let cluster = Cluster::start(1).unwrap();
    let config = run::config(&cluster.bootstrap()).set("group.id", "g").set("run.topics", "t");
    let outcome = start(config.set("run.exactly.once", true), forwarding("out", |_| 0)).join();
    assert_fails(outcome, ErrorKind::Config, "run.exactly.once");
}

#[tokio::test(start_paused = true)]
async fn a_failed_call_takes_its_messages_back_unless_they_were_too_large_to_hold() {
    let mut driver = AsyncDriver::new(forwarding("out", |offset| if offset == 19 { 1 << 20 } else { 0 }));
    driver.assign("t", &[0]).unwrap();
    for _ in 0..20 {
        driver.push("t", 0, Some(b"key"), None).unwrap();
    }
    driver.advance(ms(100)).await.unwrap();
    let sent = driver.sent("out");
    assert!(sent.iter().map(|record| record.value().unwrap()[7]).eq((0..20).chain([19])));
    assert_eq!((sent[0].key(), sent[0].header("from")), (Some(&b"key"[..]), Some(&b"test"[..])));
}

#[tokio::test(start_paused = true)]
async fn an_illegal_message_is_rejected_and_a_kept_context_cannot_send() {
    let kept = Arc::new(Mutex::new(None));
    let keeper = Arc::clone(&kept);
    let handler = async_handler_fn(move |_, cx| {
        let keeper = Arc::clone(&keeper);
        async move {
            let outcome = cx.send(Message::to("no topic")).await;
            *keeper.lock().unwrap() = Some(cx);
            outcome
        }
    });
    let mut driver = AsyncDriver::with_config(handler, Config::new().set("run.dead.letter.topic", "dead")).unwrap();
    driver.assign("t", &[0]).unwrap();
    driver.push("t", 0, None, None).unwrap();
    driver.advance(ms(100)).await.unwrap();
    assert_eq!(driver.dead_letters().len(), 1);
    let cx = kept.lock().unwrap().take().unwrap();
    assert!(cx.send(Message::to("out")).await.unwrap_err().to_string().contains("after its call had ended"));
}
