//! What may cross threads. The doctests hold what must not compile.

use std::hash::Hash;
use std::rc::Rc;

use pinlane::testing::Cluster;
use pinlane::{
    Ack, Config, Error, ErrorKind, Failure, Handle, Handler, OwnedRecord, Partition, Pending, Record, Revoke, Runtime,
    Span, Start, Status, Stream, Worker, handler_fn,
};

use super::filled;
use crate::support::run::{Run, owning};

const fn movable<T: Send + 'static>() {}
const fn shareable<T: Clone + Send + Sync + 'static>() {}
const fn lendable<T: Send + Sync>() {}
const fn key<T: Eq + Hash>() {}
const fn outcome<T: Future<Output = Result<(), Error>> + Unpin>() {}

const _: () = {
    movable::<(Ack, Failure, Pending, Runtime, Stream)>();
    shareable::<(Config, Error, ErrorKind, Handle, OwnedRecord, Partition, Revoke, Span, Start, Status)>();
    lendable::<(Cluster, Record<'_>, Worker)>();
    key::<Partition>();
    outcome::<Pending>();
    let _: fn(&mut Stream) -> Box<dyn Future<Output = ()> + Send + '_> = |stream| Box::new(stream.ready());
};

#[test]
fn a_handler_may_be_boxed_and_need_not_be_send() {
    let (cluster, topic) = filled(1, 3);
    let run = Run::with(owning(&cluster, &topic).set("run.until", "end"), |_| {
        let built_on = Rc::new(std::thread::current().id());
        let handler = handler_fn(move |_| {
            assert_eq!(*built_on, std::thread::current().id());
            Ok(())
        });
        Ok(Box::new(handler) as Box<dyn Handler>)
    });
    run.join().unwrap();
    assert_eq!(cluster.committed(&topic, &topic, 0), Some(3));
}
