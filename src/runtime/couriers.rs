//! Gives each worker the thread that carries its output to the brokers.

use std::time::Instant;

use crate::channel::ToConductor;
use crate::client::Sockets;
use crate::conductor::Wiring;
use crate::error::{Error, ErrorKind, catch};
use crate::net::Connector;
use crate::produce::{Courier, drive};
use crate::worker::Engine;

pub(super) fn connect(engine: &mut Engine, index: usize, wiring: &Wiring, connector: &Connector) {
    let link = engine.output().connect(&wiring.settings, wiring.workers.len());
    let conductor = wiring.conductor.clone();
    let wiring = wiring.clone();
    let connector = connector.clone();
    let start = move || {
        let cannot_start = |error| Error::new(ErrorKind::Io, "cannot start a thread for the output").caused_by(error);
        let sockets = Sockets::new(connector).map_err(cannot_start)?;
        let mut courier =
            Courier::new(link, &wiring.settings, index, &wiring.identity, fastrand::u64(..), Instant::now())?;
        let backoff = wiring.settings.net.reconnect_backoff;
        let conductor = wiring.conductor;
        let body = move || {
            if let Err(error) = catch("a courier", || drive(&mut courier, sockets, backoff)).flatten() {
                conductor.send(ToConductor::Failed(error));
            }
        };
        std::thread::Builder::new().name(format!("pl-send-{index}")).spawn(body).map(drop).map_err(cannot_start)
    };
    // A thread that the worker started would inherit its pin, and compete with it for one core.
    engine.output().start_courier_with(move || conductor.send(ToConductor::StartThread(Box::new(start))));
}
