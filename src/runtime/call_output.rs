//! Writes what async calls send, with a producer that starts at the first message.

use std::sync::{Arc, OnceLock};

use crate::conductor::Wiring;
use crate::net::Connector;
use crate::produce::Producer;
use crate::worker::keyed::MessageWriter;

pub(super) fn writer(wiring: &Wiring, connector: &Connector) -> MessageWriter {
    let settings = Arc::clone(&wiring.settings);
    let connector = connector.clone();
    // The status shows the sum over all workers, so it does not matter whose gauges count.
    let gauges = Arc::clone(&wiring.workers[0].gauges.output);
    let start = move || {
        Producer::start_counted(connector.clone(), &settings.net, settings.producer.clone()?, Arc::clone(&gauges))
    };
    let producer = OnceLock::new();
    Arc::new(move |message, cx| {
        producer.get_or_init(&start).as_ref().map_err(Clone::clone)?.poll_send(message, cx).map_ok(Some)
    })
}
