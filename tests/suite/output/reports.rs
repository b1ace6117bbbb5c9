//! What `check --connect` and the metrics say about output.

use pinlane::testing::{Api, Cluster, Fault};

use super::Pipe;
use crate::support::Brokers;
use crate::support::binary::{Finished, Process, pinlane};

fn check(pipe: &Pipe<'_>, more: &[&str]) -> Finished {
    let group = format!("group.id={}", pipe.input);
    let letters = format!("run.dead.letter.topic={}", pipe.output);
    let mut command = pinlane(["check", "--connect", "-b", &pipe.kafka.bootstrap(), "-t", &pipe.input]);
    let settings = [&group, &letters, "run.exactly.once=true"].into_iter().chain(more.iter().copied());
    Process::spawn(command.args(settings.flat_map(|setting| ["--set", setting]))).finish()
}

fn the_check_tries_transactions_and_writes_nothing(kafka: &dyn Brokers) {
    let pipe = Pipe::new(kafka, 1);
    let passed = check(&pipe, &[]);
    assert!(passed.status.success(), "{}", passed.log);
    assert!(
        passed.lines.iter().any(|line| line.starts_with("ok      output    transactions of protocol")),
        "{:?}",
        passed.lines
    );
    assert_eq!(kafka.end_offsets(&pipe.output), [0]);

    let failed = check(&pipe, &["transaction.timeout.ms=3600000"]);
    assert!(!failed.status.success() && failed.log.contains("transaction.max.timeout.ms"), "{}", failed.log);
}
on_both!(the_check_tries_transactions_and_writes_nothing);

#[test]
fn the_check_names_a_missing_permission_to_write() {
    for (api, code, grant) in [(Api::Produce, 29, "Write on the topic"), (Api::InitProducerId, 53, "transactional ids")]
    {
        let cluster = Cluster::start(1).unwrap();
        cluster.inject(Fault::error(api, code));
        let failed = check(&Pipe::new(&cluster, 1), &[]);
        assert!(!failed.status.success() && failed.log.contains(grant), "{}", failed.log);
    }
}

#[test]
fn the_metrics_count_output_and_transactions() {
    let cluster = Cluster::start(1).unwrap();
    let pipe = Pipe::new(&cluster, 1);
    cluster.fill(&pipe.input, 10);
    cluster.inject(Fault::error(Api::Produce, 120).times(1));
    let mut run = pipe.start(pipe.exactly_once());
    pipe.await_commits(&mut run);
    let handle = run.handle.clone();
    run.stop().unwrap();
    let mut page = String::new();
    handle.status().write_prometheus(&mut page).unwrap();
    for series in ["sent_records_total 10", "send_failures_total 1", "aborted_transactions_total 1"] {
        assert!(page.lines().any(|line| line == format!("pinlane_{series}")), "{series}:\n{page}");
    }
    assert!(!page.contains("pinlane_transactions_total 0") && page.contains("pinlane_worker_output_buffered_bytes{"));
}

#[test]
fn output_that_waits_for_a_missing_topic_does_not_blame_the_broker() {
    let cluster = Cluster::start(1).unwrap();
    let mut pipe = Pipe::new(&cluster, 1);
    pipe.output = "absent".into();
    cluster.fill(&pipe.input, 1);
    let mut run = pipe.start(pipe.config());
    run.wait_until("the wait is listed", |status| {
        status.problems().iter().any(|problem| problem.contains("a topic or partition that may not exist"))
    });
}
