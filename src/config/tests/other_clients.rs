//! The keys and values that Java and librdkafka have.

use std::time::Duration;

use super::{Scratch, assert_refused, config, fixture, settings};
use crate::config::{Reset, Sasl, Secret, Source};

/// The lists come from `configNames()` of Java's consumer and producer, and `rd_kafka_conf_properties_show`.
#[test]
fn no_key_of_java_or_librdkafka_is_unknown() {
    for list in ["keys-of-kafka-4.4.txt", "keys-of-librdkafka-2.16.txt"] {
        let names = std::fs::read_to_string(fixture(list)).unwrap();
        assert!(names.lines().count() > 100);
        for name in names.lines().filter(|name| *name != "bootstrap.servers" && *name != "metadata.broker.list") {
            // An empty value suits every kind of key, and an unknown key is refused even then.
            let outcome = config(&[]).set(name, "").settings();
            assert!(outcome.is_ok(), "{name}: {}", outcome.unwrap_err());
        }
    }
    assert_refused(&["no.such.key="], "unknown key");
}

#[test]
fn a_key_that_asks_for_a_missing_protection_is_refused_by_name() {
    assert_refused(&["ssl.crl.location=crl.pem"], "ssl.crl.location: cannot be honoured: pinlane checks no revocation");
    assert_refused(&["ssl.certificate.verify_cb=check"], "cannot be honoured");
    assert_refused(&["transaction.two.phase.commit.enable=true"], "no two-phase commit");
    assert_eq!(settings(&["transaction.two.phase.commit.enable=false"]).notes.len(), 1);
}

#[test]
fn a_reset_by_duration_is_read_as_in_java() {
    for (age, millis) in [("PT1H", 3_600_000), ("P2D", 172_800_000), ("p1dt2h3m4.5s", 93_784_500), ("PT0S", 0)] {
        let reset = settings(&[&format!("auto.offset.reset=by_duration:{age}")]).fetch.reset;
        assert_eq!(reset, Some(Reset::ByDuration(Duration::from_millis(millis))));
    }
    for bad in ["", ":", ":P", ":PT", ":1h", ":P1M", ":P1H", ":PT-1H", ":PT1.5H", ":PT1S1H", ":PT1e9S", ":P1DT"] {
        assert_refused(&[&format!("auto.offset.reset=by_duration{bad}")], "is not like `by_duration:");
    }
}

#[test]
fn a_pattern_leaves_topics_out_in_javas_way_and_in_librdkafkas() {
    let cases: [&[&str]; 5] = [
        &[r"run.pattern=app\.(?!noisy).*"],
        &[r"run.pattern=^app\.((?!noisy).)*$"],
        &[r"run.pattern=(?i)APP\.[\w.]+(?<!noisy)(?<!\d)"],
        &[r"run.pattern=^app\..*", "topic.blacklist=unused, noisy"],
        &[r"run.pattern=\bapp\.[[:lower:]]{6}\z"],
    ];
    for pairs in cases {
        let Source::Subscription(subscription) = settings(pairs).run.source else { unreachable!() };
        let covered =
            ["app.orders", "app.noisy", "app.noisy.2", "my.app.orders"].map(|it| subscription.covers(it, false));
        assert_eq!(covered, [true, false, false, false], "{pairs:?}");
    }
}

#[test]
fn a_value_may_come_from_a_file_in_a_directory() {
    let scratch = Scratch::new();
    let path = scratch.write("secret", "billing\n");
    let directory = path.parent().unwrap().display();
    let settings = settings(&[
        &format!("client.id=${{dir:{directory}:secret}}-1"),
        &format!("sasl.jaas.config=PlainLoginModule required username=u password=\"${{dir:{directory}:secret}}\";"),
        "security.protocol=SASL_SSL",
    ]);
    assert_eq!(settings.net.client_id, "billing-1");
    assert!(
        matches!(settings.net.security.sasl, Some(Sasl::Plain(login)) if login.password == Secret::File(path.clone()))
    );
    assert_refused(&[&format!("client.id=${{dir:{directory}}}")], "expected `${dir:PATH:NAME}`");
}
