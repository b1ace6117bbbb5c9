//! What the peer and the load generator share.

use rdkafka::ClientConfig;
use tally::Job;

pub fn config(job: &Job) -> ClientConfig {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", &job.boot).set("socket.nagle.disable", "true");
    if let Some(ca) = &job.ca {
        config.set("security.protocol", "ssl").set("ssl.ca.location", ca);
    }
    if let Some((user, password)) = &job.scram {
        config.set("security.protocol", "sasl_ssl").set("sasl.mechanism", "SCRAM-SHA-512");
        config.set("sasl.username", user).set("sasl.password", password);
    }
    config
}
