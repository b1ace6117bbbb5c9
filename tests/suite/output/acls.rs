//! What a real broker's ACLs lead to.

use pinlane::{Config, ErrorKind, Message, Producer};

use super::sending;
use crate::support::binary::{Process, pinlane};
use crate::support::kafka::Kafka;
use crate::support::run::{Run, config};
use crate::support::shared::alone;
use crate::support::wait_until;

#[test]
#[ignore = "needs Java and Maven"]
fn a_missing_permission_to_write_names_what_to_grant() {
    let _turn = alone();
    let kafka = Kafka::builder(1).authorizer().set("allow.everyone.if.no.acl.found", true).start();
    for topic in ["orders", "closed"] {
        kafka.admin().create_topic(topic, 1, 1, &[]);
    }
    let mut source = kafka.producer(&[]);
    source.fill("orders", 0..1, 1, 10);
    // Once a resource has an ACL, all that this does not allow is denied.
    let resources = ["--topic", "closed", "--transactional-id", "closed", "--resource-pattern-type", "prefixed"];
    kafka.tool(
        "AclCommand",
        &[&["--add", "--allow-principal", "User:*", "--operation", "Describe"], &resources[..]].concat(),
    );
    let producer = Producer::new(Config::new().set("bootstrap.servers", kafka.bootstrap())).unwrap();
    wait_until("the broker has the ACLs", || producer.send(Message::to("closed")).unwrap().wait().is_err());

    let cases = [
        ("open-1", "false", "closed-0", "Write on the topic"),
        ("open-2", "true", "closed-0", "Write on the topic"),
        ("closed", "true", "transactions cannot be committed", "Write on the transactional ids"),
    ];
    for (group, exactly_once, subject, grant) in cases {
        let config = config(&kafka.bootstrap()).set("group.id", group).set("run.topics", "orders");
        let run = Run::with(config.set("run.exactly.once", exactly_once), |_| {
            Ok(sending(|record, cx| cx.send(Message::copy("closed", &record))))
        });
        let error = run.join().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Security, "{error}");
        assert!(error.to_string().contains(subject) && error.to_string().contains(grant), "{error}");
        assert!(kafka.admin().commits(group, "orders")[0] < Some(1));
    }

    let checks =
        [("run.dead.letter.topic=closed", "Write on the topic"), ("run.exactly.once=true", "transactional ids")];
    for (setting, grant) in checks {
        let mut check = pinlane(["check", "--connect", "-b", &kafka.bootstrap(), "-t", "orders"]);
        let finished = Process::spawn(check.args(["--set", "group.id=closed", "--set", setting])).finish();
        assert!(!finished.status.success() && finished.log.contains(grant), "{}", finished.log);
    }
}
