//! Starts a fetcher's thread when its broker first leads an owned partition, and retires it when it serves none.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::{Conductor, FetcherCommand, Wiring, WorkerHandle};
use crate::channel::{ChunkSender, Sender, ToConductor, ToFetcher, ToWorker, channel};
use crate::client::{Broker, Sockets};
use crate::error::{Error, ErrorKind, catch};
use crate::fetch::{self, Fetcher, FetcherWiring};
use crate::ids::{Address, BrokerId};
use crate::limits::{EXIT_GRACE, FETCHER_LINGER};
use crate::metrics::BrokerGauges;
use crate::net::Connector;

pub(super) struct Fetchers {
    wiring: Wiring,
    connector: Connector,
    serving: BTreeMap<BrokerId, RunningFetcher>,
    /// The fetchers that have been told to end, and may still have chunks to deliver.
    retired: Vec<RunningFetcher>,
}

struct RunningFetcher {
    address: Address,
    sender: Sender<ToFetcher>,
    handle: JoinHandle<()>,
    /// When it last held a cursor.
    needed: Instant,
}

impl Fetchers {
    pub(super) fn new(wiring: Wiring, connector: Connector) -> Self {
        Self { wiring, connector, serving: BTreeMap::new(), retired: Vec::new() }
    }

    pub(super) fn run_commands(&mut self, conductor: &mut Conductor, now: Instant) {
        // A fetcher connects while the conductor is still looking up where its partitions start.
        for broker in conductor.take_new_leaders() {
            if let Some(known) = conductor.view().brokers.get(&broker)
                && let Err(error) = self.provide(broker, known, now)
            {
                self.wiring.conductor.send(ToConductor::Failed(error));
            }
        }
        for FetcherCommand { broker, message } in conductor.take_commands() {
            if let (ToFetcher::Adopt(_), Some(known)) = (&message, conductor.view().brokers.get(&broker))
                && let Err(error) = self.provide(broker, known, now)
            {
                self.wiring.conductor.send(ToConductor::Failed(error));
            }
            if let Some(thread) = self.serving.get(&broker) {
                thread.sender.send(message);
            }
        }
        let mut unneeded = Vec::new();
        for (&broker, thread) in &mut self.serving {
            if conductor.serves(broker) {
                thread.needed = now;
            } else if now >= thread.needed + FETCHER_LINGER {
                unneeded.push(broker);
            }
        }
        for broker in unneeded {
            self.retire(broker);
        }
        self.retired.retain(|thread| !thread.handle.is_finished());
    }

    fn provide(&mut self, id: BrokerId, broker: &Broker, now: Instant) -> Result<(), Error> {
        if self.serving.get(&id).is_some_and(|thread| thread.address == broker.address) {
            return Ok(());
        }
        self.retire(id);
        let Wiring { settings, status, conductor, workers, .. } = &self.wiring;
        let gauges = {
            let brokers = &mut status.lock().brokers;
            let gauges: Arc<BrokerGauges> = brokers.remove(&id).map(|(.., gauges)| gauges).unwrap_or_default();
            brokers.insert(id, (broker.address.clone(), broker.rack.clone(), Arc::clone(&gauges)));
            gauges
        };
        let ring = |worker: &WorkerHandle| {
            let (ring, receiver) = ChunkSender::new(&worker.pool, worker.sender.notify());
            worker.sender.send(ToWorker::Ring(receiver));
            ring
        };
        let (sender, inbox) = channel();
        let wiring = FetcherWiring {
            settings: Arc::clone(settings),
            conductor: conductor.clone(),
            rings: workers.iter().map(ring).collect(),
            inbox,
            gauges,
        };
        let failed = |error| Error::new(ErrorKind::Io, "cannot start a fetcher").on_broker(id).caused_by(error);
        let fetcher = Fetcher::new(id, broker.address.clone(), wiring, now);
        let sockets = Sockets::new(self.connector.clone()).map_err(failed)?;
        let conductor = conductor.clone();
        let status = Arc::clone(status);
        let activity = self.wiring.watch(format!("the fetcher of broker {id}"));
        let body = move || {
            let outcome = catch("the fetcher", || fetch::run(fetcher, sockets, &activity))
                .inspect_err(|_| status.lock().thread_died = true);
            if let Err(error) = outcome.flatten() {
                conductor.send(ToConductor::Failed(error.on_broker(id)));
            }
        };
        let handle = thread::Builder::new().name(format!("pl-fetch-{id}")).spawn(body).map_err(failed)?;
        self.serving.insert(id, RunningFetcher { address: broker.address.clone(), sender, handle, needed: now });
        Ok(())
    }

    fn retire(&mut self, broker: BrokerId) {
        if let Some(thread) = self.serving.remove(&broker) {
            thread.sender.send(ToFetcher::Retire);
            self.retired.push(thread);
        }
    }
}

/// A fetcher never blocks, so its sockets are closed by the time the runtime has ended.
impl Drop for Fetchers {
    fn drop(&mut self) {
        self.retired.extend(std::mem::take(&mut self.serving).into_values());
        self.retired.iter().for_each(|thread| thread.sender.send(ToFetcher::Halt));
        let deadline = Instant::now() + EXIT_GRACE;
        while self.retired.iter().any(|thread| !thread.handle.is_finished()) && Instant::now() < deadline {
            thread::sleep(Duration::from_micros(200));
        }
    }
}
