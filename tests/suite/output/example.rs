//! The program of the how-to page.

use pinlane::testing::Cluster;

use super::read_committed;
use crate::support::binary::{Process, example};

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
