//! The programs of the how-to pages.

use pinlane::testing::Cluster;

use super::read_committed;
use crate::support::binary::{Process, example, pinlane};
use crate::support::kafka::free_port;
use crate::support::shared::shared;
use crate::support::{Brokers, unique, wait_until};

#[test]
fn the_example_writes_each_invoice_once_with_and_without_transactions() {
    for exactly_once in ["run.exactly.once=false", "run.exactly.once=true"] {
        let cluster = Cluster::start(1).unwrap();
        cluster.create_topic("orders", 1);
        cluster.create_topic("invoices", 1);
        for price in ["250", "100"] {
            cluster.produce("orders", 0, None, Some(price.as_bytes()));
        }
        for _ in 0..2 {
            let settings = ["group.id=billing", "run.until=end", exactly_once].map(|setting| ["--set", setting]);
            let mut command = example("invoices");
            let finished =
                Process::spawn(command.args(["-b", &cluster.bootstrap(), "-t", "orders"]).args(settings.concat()))
                    .finish();
            assert!(finished.status.success(), "{}", finished.log);
        }
        let invoices = read_committed(&cluster, "invoices").values("invoices", 0);
        assert_eq!(invoices, [r#"{"net":250,"tax":50}"#, r#"{"net":100,"tax":20}"#]);
    }
}

#[test]
fn top_shows_what_is_sent_and_the_transactions() {
    let cluster = Cluster::start(1).unwrap();
    cluster.create_topic("orders", 1);
    cluster.create_topic("invoices", 1);
    cluster.produce("orders", 0, None, Some(b"250"));
    let address = format!("127.0.0.1:{}", free_port());
    let listen = format!("admin.listen={address}");
    let settings = ["group.id=billing", "run.exactly.once=true", &listen].map(|setting| ["--set", setting]);
    let _service =
        Process::spawn(example("invoices").args(["-b", &cluster.bootstrap(), "-t", "orders"]).args(settings.concat()));
    wait_until("the order is committed", || cluster.committed("billing", "orders", 0) == Some(1));
    let view = Process::spawn(&mut pinlane(["top", "--once", &address])).finish().lines;
    assert!(view.iter().any(|line| line.starts_with("sent ") && line.contains("aborted 0")), "{view:#?}");
}

#[test]
#[ignore = "needs Java and Maven"]
fn totals_go_on_from_one_that_was_committed_behind_an_open_transaction() {
    let kafka = shared();
    let orders = kafka.topic(1);
    let totals = kafka.topic_with(1, 1, &[("cleanup.policy", "compact")]);
    let mut crashed = kafka.producer(&[("transactional.id", &unique("crashed"))]);
    crashed.send(&totals, 0, Some(b"ann"), Some(b"7"));
    crashed.flush();
    kafka.produce(&totals, 0, Some(b"ann"), Some(b"1000"));
    kafka.produce(&orders, 0, Some(b"ann"), Some(b"250"));

    let settings = [&format!("group.id={orders}"), &format!("app.totals={totals}"), "run.exactly.once=true"];
    let settings = settings.map(|setting| ["--set", setting]).concat();
    let _service = Process::spawn(example("totals").args(["-b", &kafka.bootstrap(), "-t", &orders]).args(settings));
    // The end offset counts uncommitted records too.
    wait_until("the marker is written", || kafka.end_offsets(&totals)[0] > 2);
    crashed.abort();

    let last_total = || read_committed(&kafka, &totals).values(&totals, 0).pop();
    wait_until("the order is added to the committed total", || last_total().as_deref() == Some("1250"));
}
