//! What an application that embeds the runtime steers and reads.

use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use pinlane::status::{State, Waiting};
use pinlane::testing::{Cluster, Driver};
use pinlane::{Config, Context, ErrorKind, Event, Failure, Handler, Record, Runtime};

use super::service::{Service, ms, tokio_runtime};
use super::{ENDLESS, assert_fails, key_at, write};
use crate::support::ledger::Ledger;
use crate::support::run::{self, Run, owning, partition};
use crate::support::{Brokers, wait_until};

on_both!(
    a_pause_holds_in_a_group_and_through_a_new_ownership,
    caught_up_waits_for_all_that_was_written_before_it,
    dropping_the_future_stops_cleanly_in_the_background,
    dead_letters_of_async_calls_reach_their_topic,
);

fn distinct(count: i32) -> impl Iterator<Item = String> {
    (0..count).map(|number| number.to_string())
}

fn a_pause_holds_in_a_group_and_through_a_new_ownership(kafka: &dyn Brokers) {
    let topic = kafka.topic(2);
    let config = run::config(&kafka.bootstrap()).set("group.id", &topic).set("run.topics", &topic);
    let mut run = Run::start(config, &Ledger::new());
    run.handle.pause(&topic, &[0]).wait().unwrap();
    kafka.fill(&topic, 100);
    run.wait_until("the runtime is ready", pinlane::Status::is_ready);
    let worker = partition(&run.status(), &topic, 0).unwrap().worker();
    run.handle.place(&topic, 0, 1 - worker).wait().unwrap();
    let ledger = run.ledger.clone();
    run.wait_until("only the other partition flows", |status| {
        let paused = partition(status, &topic, 0);
        paused.is_some_and(|it| it.waiting() == Some(Waiting::Paused) && it.position() == Some(0))
            && ledger.offsets(&topic, 1).len() == 100
    });
    assert_eq!(ledger.count(), 100);
    assert_fails(run.handle.pause(&topic, &[2]).wait(), ErrorKind::UnknownTopic, "-2: there is no such partition");
    assert_fails(run.handle.resume("no topic", &[0]).wait(), ErrorKind::Usage, "no topic");
    run.handle.resume(&topic, &[0]).wait().unwrap();
    run.expect_all(kafka, &topic);
    run.stop().unwrap();
}

#[test]
fn a_pause_starts_none_of_the_calls_that_were_read_ahead() {
    let cluster = Cluster::start(1).unwrap();
    let topic = cluster.topic(2);
    write(&cluster, &topic, 0, 1, distinct(500));
    let service = Service::taking(ms(2));
    let mut run = service.run(owning(&cluster, &topic).set("run.concurrency", 1));
    run.wait_until("calls have begun", |_| service.finished() > 0);
    run.handle.pause(&topic, &[0]).wait().unwrap();
    let at_most = service.finished() + 1;
    write(&cluster, &topic, 1, 1, distinct(50));
    run.wait_until("the other partition is done", |_| service.offsets(1).len() == 50);
    assert!(service.offsets(0).len() <= at_most);
    run.handle.resume(&topic, &[0]).wait().unwrap();
    run.wait_until("all is done", |_| service.finished() == 550);
    service.assert_once_in_key_order();
}

fn caught_up_waits_for_all_that_was_written_before_it(kafka: &dyn Brokers) {
    let topic = kafka.topic(3);
    kafka.fill(&topic, 200);
    let run = Run::start(owning(kafka, &topic), &Ledger::new());
    for round in 1..=3 {
        run.handle.caught_up(&topic).wait().unwrap();
        assert_eq!(run.ledger.count(), 600 * round);
        kafka.fill(&topic, 200);
    }
    assert_fails(run.handle.caught_up("unread").wait(), ErrorKind::UnknownTopic, "which this runtime does not read");
    run.stop().unwrap();

    let topic = kafka.topic(1);
    write(kafka, &topic, 0, 1, (0..300).map(|offset| (offset % 10).to_string()));
    let service = Service::taking(ms(10));
    let run = service.run(owning(kafka, &topic));
    tokio_runtime().block_on(run.handle.caught_up(&topic)).unwrap();
    assert_eq!(service.finished(), 300, "async calls count once they have finished");
    run.handle.pause(&topic, &[0]).wait().unwrap();
    write(kafka, &topic, 0, 1, distinct(1));
    let never = run.handle.caught_up(&topic);
    run.stop().unwrap();
    assert_fails(never.wait(), ErrorKind::Stopped, "stopped");
}

fn dropping_the_future_stops_cleanly_in_the_background(kafka: &dyn Brokers) {
    let topic = kafka.topic(1);
    write(kafka, &topic, 0, 1, (0..1000).map(key_at));
    let config = owning(kafka, &topic).set("run.flush.ms", ENDLESS).set("run.concurrency", 20);
    let service = Service::with_stuck_key(ms(10));
    let tokio = tokio_runtime();
    let runtime = Runtime::new(config.clone()).unwrap();
    let handle = runtime.handle();
    let task = tokio.spawn(runtime.run_async(service.clone()));
    wait_until("some calls finish", || service.finished() > 100);
    task.abort();
    wait_until("the runtime has stopped", || handle.status().state() == State::Stopped);
    assert_eq!(service.notes().running, 0);

    service.then(Service::taking(ms(0))).run(config.set("run.until", "end")).join().unwrap();
    assert_eq!(service.finished(), 1000);
    service.assert_once_in_key_order();
}

#[test]
fn a_tokio_runtime_that_shuts_down_leaves_nothing_running_and_finished_work_committed() {
    let cluster = Cluster::start(1).unwrap();
    let topic = cluster.topic(1);
    write(&cluster, &topic, 0, 1, distinct(1000));
    let service = Service::new(|record, _| (ms(if record.offset() < 10 { 0 } else { ENDLESS.into() }), Ok(())));
    let tokio = tokio_runtime();
    let runtime = Runtime::new(owning(&cluster, &topic).set("run.drain.ms", ENDLESS)).unwrap();
    let handle = runtime.handle();
    tokio.spawn(runtime.run_async(service.clone()));
    wait_until("all places are taken", || service.notes().begun.len() == 10 + 256);
    drop(tokio);
    wait_until("the runtime has stopped", || handle.status().state() == State::Stopped);
    assert_eq!(cluster.commits(&topic, &topic), [Some(10)]);
}

#[test]
fn run_async_outside_tokio_is_refused() {
    let runtime = Runtime::new(Config::new().set("bootstrap.servers", Cluster::start(1).unwrap().bootstrap())).unwrap();
    let future = std::pin::pin!(runtime.run_async(Service::taking(ms(0))));
    let std::task::Poll::Ready(outcome) = future.poll(&mut std::task::Context::from_waker(std::task::Waker::noop()))
    else {
        panic!("it waits")
    };
    assert_fails(outcome, ErrorKind::Usage, "needs a tokio runtime");
}

fn dead_letters_of_async_calls_reach_their_topic(kafka: &dyn Brokers) {
    let topic = kafka.topic(2);
    let dead = kafka.topic(1);
    for partition in 0..2 {
        write(kafka, &topic, partition, 1, (0..500).map(key_at));
    }
    let service = Service::new(|record, _| {
        (ms(1), if super::service::is_stuck(record) { Err("no such customer".into()) } else { Ok(()) })
    });
    let config = owning(kafka, &topic).set("run.dead.letter.topic", &dead).set("run.until", "end");
    let run = service.run(config.set("run.retry.max", 2).set("run.retry.backoff.ms", 1).set("run.concurrency", 50));
    let handle = run.handle.clone();
    run.join().unwrap();
    let counters = handle.status().counters();
    assert_eq!((counters.records(), counters.retries(), counters.dead_letters()), (1000, 20, 10));
    assert!(service.notes().most_running <= 50, "the limit is for both workers together");
    assert!(kafka.has_committed_all(&topic, &topic));

    let ledger = Ledger::new();
    Run::start(owning(kafka, &dead).set("run.until", "end"), &ledger).join().unwrap();
    ledger.read(&dead, 0, |letters| {
        let of_first = letters.iter().filter(|letter| letter.header("pinlane.partition") == Some(b"0"));
        let offsets: Vec<_> = of_first.map(|letter| letter.header("pinlane.offset").unwrap()).collect();
        assert_eq!(offsets, ["7", "107", "207", "307", "407"].map(str::as_bytes));
        assert_eq!(letters[0].header("pinlane.error"), Some(&b"no such customer"[..]));
    });
}

#[test]
fn the_status_says_when_the_concurrency_or_the_rate_is_the_limit() {
    let cluster = Cluster::start(1).unwrap();
    let topic = cluster.topic(1);
    write(&cluster, &topic, 0, 1, distinct(5000));
    let config = run::config(&cluster.bootstrap()).set("run.partitions", &topic);
    let cases = [
        (Service::taking(ms(200)).run(config.clone().set("run.concurrency", 2)), Waiting::Calls),
        (Service::taking(ms(0)).run(config.clone().set("run.rate", 20)), Waiting::Rate),
        (Run::start(config.set("run.rate", 20), &Ledger::new()), Waiting::Rate),
    ];
    for (mut run, reason) in cases {
        run.wait_until("the reason shows", |status| {
            partition(status, &topic, 0).is_some_and(|partition| partition.waiting() == Some(reason))
        });
        run.stop().unwrap();
    }
}

#[test]
fn the_rate_holds_over_all_workers_and_for_streams() {
    let cluster = Cluster::start(1).unwrap();
    let topic = cluster.topic(2);
    cluster.fill(&topic, 100);
    let config = run::config(&cluster.bootstrap()).set("run.partitions", &topic).set("run.until", "end");
    let config = config.set("run.rate", 400);
    let least = ms(480);

    let began = Instant::now();
    let ledger = Ledger::new();
    Run::start(config.clone(), &ledger).join().unwrap();
    assert!(began.elapsed() >= least);
    ledger.assert_each_once_in_order(&topic, &[100, 100]);

    let began = Instant::now();
    let mut stream = Runtime::new(config).unwrap().streams(1).unwrap().remove(0);
    let mut records = 0;
    tokio_runtime().block_on(async {
        loop {
            stream.ready().await;
            match stream.poll(Duration::ZERO).unwrap().0 {
                Event::Record(_) => records += 1,
                Event::End => break,
                _ => {}
            }
        }
    });
    assert!(records == 200 && began.elapsed() >= least);
}

/// Notes how many records each flush covers.
struct Batches(Arc<Mutex<Vec<usize>>>, usize);

impl Handler for Batches {
    fn record(&mut self, _: Record<'_>, _: &mut Context<'_>) -> Result<(), Failure> {
        self.1 += 1;
        Ok(())
    }

    fn flush(&mut self, _: &mut Context<'_>) -> Result<(), Failure> {
        self.0.lock().unwrap().push(std::mem::take(&mut self.1));
        Ok(())
    }
}

#[test]
fn a_flush_comes_after_exactly_so_many_records() {
    let cluster = Cluster::start(1).unwrap();
    let topic = cluster.topic(2);
    cluster.fill(&topic, 500);
    for records in [1, 70, 330] {
        let config = run::config(&cluster.bootstrap()).set("run.partitions", &topic).set("run.until", "end");
        let config = config.set("run.workers", 1).set("run.flush.ms", ENDLESS).set("run.flush.records", records);
        let sizes = Arc::<Mutex<Vec<usize>>>::default();
        let noted = Arc::clone(&sizes);
        Run::with(config, move |_| Ok(Batches(Arc::clone(&noted), 0))).join().unwrap();
        let sizes = sizes.lock().unwrap();
        assert_eq!(sizes[..1000 / records], vec![records; 1000 / records]);
        assert_eq!(sizes.iter().sum::<usize>(), 1000);
    }
}

#[test]
fn a_handler_is_given_records_at_the_rate() {
    let config = Config::new().set("run.rate", 10);
    let mut driver = Driver::with_config(Batches(Arc::default(), 0), config).unwrap();
    for _ in 0..100 {
        driver.push("t", 0, None, None).unwrap();
    }
    driver.assign("t", &[0]).unwrap();
    driver.advance(ms(3050)).unwrap();
    assert_eq!(driver.handler().0.lock().unwrap()[1..], [10, 10]);
}

#[test]
fn a_stream_closes_without_blocking_while_an_ack_is_open() {
    let cluster = Cluster::start(1).unwrap();
    let topic = cluster.topic(1);
    cluster.fill(&topic, 10);
    let mut stream = Runtime::new(owning(&cluster, &topic)).unwrap().streams(1).unwrap().remove(0);
    // With one thread, a close that blocked would keep the task from finishing the `Ack`.
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
        let ack = loop {
            stream.ready().await;
            if let (Event::Record(_), mut cx) = stream.poll(Duration::ZERO).unwrap() {
                break cx.defer();
            }
        };
        drop(stream.commit());
        stream.begin_close();
        tokio::spawn(async { ack.done() });
        loop {
            stream.ready().await;
            match stream.poll(Duration::ZERO).unwrap().0 {
                Event::Record(record) => panic!("{record:?} came after the close began"),
                Event::End => break,
                _ => {}
            }
        }
    });
    assert_eq!(cluster.commits(&topic, &topic), [Some(1)]);
}

#[test]
fn the_library_depends_on_tokio_only_with_that_feature() {
    let has_tokio = |features: &str| {
        let mut tree = Command::new(env!("CARGO"));
        tree.args([
            "tree",
            "--offline",
            "--edges",
            "normal",
            "--prefix",
            "none",
            "--no-default-features",
            "--features",
        ]);
        let output = tree.arg(features).current_dir(env!("CARGO_MANIFEST_DIR")).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap().lines().any(|line| line.starts_with("tokio "))
    };
    assert_eq!([has_tokio("serde,testing,oauth,kerberos,keystores"), has_tokio("tokio")], [false, true]);
}
