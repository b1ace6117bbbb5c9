//! Every released Rust item, with its signature and its traits. Nothing here runs: a break fails to compile.
//!
//! This file is also the `released_api` target, which `.ci/run` checks with fewer features, so that no item moves
//! behind a feature. It therefore uses nothing else from the suite.
#![allow(dead_code, clippy::type_complexity, clippy::extra_unused_lifetimes, clippy::extra_unused_type_parameters)]

use std::fmt::{Debug, Display};
use std::hash::Hash;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::path::Path;
use std::time::{Duration, SystemTime};

use pinlane::status::{
    BrokerStatus, Counters, GroupStatus, Latency, PartitionStatus, Stage, State, Waiting, WorkerStatus,
};
use pinlane::{
    Ack, BoxError, Config, Context, Error, ErrorKind, Event, Failure, Handle, Handler, Headers, OwnedRecord, Partition,
    Pending, Record, Revoke, Runtime, Span, Start, Status, Stream, Worker, handler_fn,
};

/// Compiles only if each of the types has all of the traits.
macro_rules! implements {
    ($($type:ty),+ => $($traits:tt)+) => {{
        fn check<T: $($traits)+>() {}
        $(check::<$type>();)+
    }};
}

/// The auto traits that most of the types have.
trait Shareable: Send + Sync + Unpin {}
impl<T: Send + Sync + Unpin> Shareable for T {}

/// The other two auto traits.
trait Unwinds: UnwindSafe + RefUnwindSafe {}
impl<T: UnwindSafe + RefUnwindSafe> Unwinds for T {}

fn traits() {
    implements!(Config => Shareable + Clone + Debug + Default);
    implements!(Error => Shareable + Clone + std::error::Error);
    implements!(Failure => Shareable + Debug + Display);
    implements!(Runtime, Worker => Shareable + Debug);
    implements!(Stream => Send + Unpin + Debug);
    implements!(Context<'_> => Shareable + RefUnwindSafe + Debug);
    implements!(Ack, Event<'_> => Shareable + Unwinds + Debug);
    implements!(Pending => Shareable + Unwinds + Debug + Future<Output = Result<(), Error>>);
    implements!(Handle, OwnedRecord, Headers<'_>, Latency => Shareable + Unwinds + Clone + Debug);
    implements!(Record<'_> => Shareable + Unwinds + Copy + Debug);
    implements!(Partition => Shareable + Unwinds + Clone + Debug + Display + Eq + Hash);
    implements!(Span => Shareable + Unwinds + Clone + Debug + Eq);
    implements!(ErrorKind, Revoke, Start => Shareable + Unwinds + Copy + Debug + Eq + Hash);
    implements!(State, Waiting, Stage => Shareable + Unwinds + Copy + Debug + Display + Eq + Hash);
    implements!(State => Default);
    implements!(Status, PartitionStatus, WorkerStatus => Shareable + Unwinds + Clone + Debug + Default);
    implements!(BrokerStatus, GroupStatus, Counters => Shareable + Unwinds + Clone + Debug + Default);
    implements!(Counters => Copy);
}

fn aliases(status: pinlane::status::Status, error: BoxError) -> (Status, Box<dyn std::error::Error + Send + Sync>) {
    (status, error)
}

fn config<P: AsRef<Path>, V: ToString, F: Fn() -> Result<String, BoxError> + Send + Sync + 'static>() {
    let _: fn() -> Config = Config::new;
    let _: fn(Config, P) -> Result<Config, Error> = Config::load;
    let _: fn(Config, &str, V) -> Config = Config::set;
    let _: for<'a> fn(&'a Config, &str) -> Option<&'a str> = Config::get;
    let _: fn(Config, F) -> Config = Config::token_provider;
}

fn runtime<H: Handler, F: Fn(&Worker) -> Result<H, Failure> + Send + Sync + 'static>() {
    let _: fn(Config) -> Result<Runtime, Error> = Runtime::new;
    let _: fn(&Runtime) -> Handle = Runtime::handle;
    let _: fn(Runtime, F) -> Result<(), Error> = Runtime::run::<H>;
    let _: fn(Runtime, usize) -> Result<Vec<Stream>, Error> = Runtime::streams;

    let _: fn(&Worker) -> usize = Worker::index;
    let _: fn(&Worker) -> usize = Worker::count;
    let _: fn(&Worker) -> &Config = Worker::config;
    let _: fn(&Worker) -> Handle = Worker::handle;
    let _: fn(&Handle, &str, &[i32], Start) -> Pending = Handle::assign;
    let _: fn(&Handle, &str, &[i32]) -> Pending = Handle::unassign;
    let _: fn(&Handle) = Handle::stop;
    let _: fn(&Handle) -> Status = Handle::status;
    let _: fn(Pending) -> Result<(), Error> = Pending::wait;
}

#[cfg(feature = "cli")]
fn program<H: Handler, F: Fn(&Worker) -> Result<H, Failure> + Send + Sync + 'static>() {
    let _: fn(F) -> std::process::ExitCode = pinlane::main::<H>;
}

/// A handler that has only the required methods. It fails to compile if another becomes required.
struct SmallestHandler<T>(T);

impl<T> Handler for SmallestHandler<T> {
    fn record(&mut self, _: Record<'_>, _: &mut Context<'_>) -> Result<(), Failure> {
        Ok(())
    }

    fn flush(&mut self, _: &mut Context<'_>) -> Result<(), Failure> {
        Ok(())
    }
}

fn handler<H: Handler + ?Sized>() {
    let _: fn(&mut H, Record<'_>, &mut Context<'_>) -> Result<(), Failure> = H::record;
    let _: fn(&mut H, &mut Context<'_>) -> Result<(), Failure> = H::flush;
    let _: fn(&mut H, &[Partition], &mut Context<'_>) -> Result<(), Failure> = H::assigned;
    let _: fn(&mut H, &[Partition], Revoke) -> Result<(), Failure> = H::revoked;
    let _: fn(&mut H, &mut Context<'_>) -> Result<(), Failure> = H::idle;
    implements!(Box<H>, Box<dyn Handler> => Handler);
}

fn any_closure_is_a_handler(closure: impl FnMut(Record<'_>) -> Result<(), Failure>) -> impl Handler {
    handler_fn(closure)
}

fn a_handler_keeps_the_auto_traits_of_its_closure(
    closure: impl FnMut(Record<'_>) -> Result<(), Failure> + Shareable + Unwinds + 'static,
) -> impl Handler + Shareable + Unwinds + 'static {
    handler_fn(closure)
}

fn context<'a, E: Into<BoxError>>() {
    let _: fn(&mut Context<'a>) = Context::flush_soon;
    let _: fn(&Context<'a>) -> &'a [Span] = Context::spans;
    let _: fn(&mut Context<'a>) -> Ack = Context::defer;
    let _: fn(&Context<'a>) -> u32 = Context::attempt;
    let _: fn(&mut Context<'a>, &Partition) = Context::pause;
    let _: fn(&mut Context<'a>, &Partition) = Context::resume;
    let _: fn(&mut Context<'a>, &Partition, Start) = Context::seek;

    let _: fn(Ack) = Ack::done;
    let _: fn(Ack, E) = Ack::fail;
    let _: fn(&Span) -> &Partition = Span::partition;
    let _: fn(&Span) -> i64 = Span::from;
    let _: fn(&Span) -> i64 = Span::next;
}

fn errors<E: Into<BoxError>>() {
    let _: fn(E, Duration) -> Failure = Failure::retry;
    let _: fn(E) -> Failure = Failure::from;

    let _: fn(&Error) -> ErrorKind = Error::kind;
    let _: fn(&Error) -> Option<(&str, i32)> = Error::partition;
    let _: fn(&Error) -> Option<i64> = Error::offset;
    let _: [ErrorKind; _] = [
        ErrorKind::Config,
        ErrorKind::Unreachable,
        ErrorKind::Security,
        ErrorKind::Broker,
        ErrorKind::UnknownTopic,
        ErrorKind::Offset,
        ErrorKind::Corrupt,
        ErrorKind::Group,
        ErrorKind::Handler,
        ErrorKind::Panic,
        ErrorKind::Stuck,
        ErrorKind::Uncommitted,
        ErrorKind::Usage,
        ErrorKind::Stopped,
        ErrorKind::Io,
    ];
}

fn records<'a>() {
    let _: fn(&Record<'a>) -> &'a Partition = Record::partition;
    let _: fn(&Record<'a>) -> i64 = Record::offset;
    let _: fn(&Record<'a>) -> Option<i64> = Record::timestamp_ms;
    let _: fn(&Record<'a>) -> bool = Record::has_append_time;
    let _: fn(&Record<'a>) -> Option<&'a [u8]> = Record::key;
    let _: fn(&Record<'a>) -> Option<&'a [u8]> = Record::value;
    let _: fn(&Record<'a>) -> Headers<'a> = Record::headers;
    let _: fn(&Record<'a>) -> OwnedRecord = Record::detach;
    let _: fn(&mut Headers<'a>) -> Option<(&'a [u8], Option<&'a [u8]>)> = Iterator::next;

    let _: fn(&OwnedRecord) -> Record<'_> = OwnedRecord::as_record;
    let _: fn(&OwnedRecord) -> &Partition = OwnedRecord::partition;
    let _: fn(&OwnedRecord) -> i64 = OwnedRecord::offset;
    let _: fn(&OwnedRecord) -> Option<i64> = OwnedRecord::timestamp_ms;
    let _: fn(&OwnedRecord) -> Option<&[u8]> = OwnedRecord::key;
    let _: fn(&OwnedRecord) -> bool = OwnedRecord::has_append_time;
    let _: fn(&OwnedRecord) -> Option<&[u8]> = OwnedRecord::value;
    let _: fn(&OwnedRecord) -> Headers<'_> = OwnedRecord::headers;
}

fn a_borrow_may_be_shortened<'long: 'short, 'short>(
    borrowed: (Record<'long>, Headers<'long>, Event<'long>, Context<'long>),
) -> (Record<'short>, Headers<'short>, Event<'short>, Context<'short>) {
    borrowed
}

fn partitions() {
    let _: fn(&Partition) -> &str = Partition::topic;
    let _: fn(&Partition) -> i32 = Partition::index;
    let _: fn(&Partition) -> Option<u64> = Partition::lag;
    let _: fn(&Partition) -> bool = Partition::is_active;

    let _: [Revoke; _] = [Revoke::Clean, Revoke::Lost];
    let _: [Start; _] = [Start::Committed, Start::Earliest, Start::Latest];
    let _: fn(i64) -> Start = Start::Offset;
    let _: fn(SystemTime) -> Start = Start::Time;
}

fn streams<'a>() {
    let _: fn(&mut Stream, Duration) -> Result<(Event<'_>, Context<'_>), Error> = Stream::poll;
    let _: fn(&mut Stream) -> Pending = Stream::commit;
    let _: fn(Stream) -> Result<(), Error> = Stream::close;

    let _: fn(Record<'a>) -> Event<'a> = Event::Record;
    let _: fn(&'a [Partition]) -> Event<'a> = Event::Assigned;
    let _: fn(&'a [Partition], Revoke) -> Event<'a> = Event::Revoked;
    let _: [Event<'a>; _] = [Event::Idle, Event::End];
}

fn a_stream_can_be_awaited_on_any_thread(stream: &mut Stream) -> impl Future<Output = ()> + Send {
    stream.ready()
}

fn status() {
    let _: fn(&Status) -> State = Status::state;
    let _: fn(&Status) -> bool = Status::is_live;
    let _: fn(&Status) -> bool = Status::is_ready;
    let _: fn(&Status) -> &[String] = Status::problems;
    let _: fn(&Status) -> &[PartitionStatus] = Status::partitions;
    let _: fn(&Status) -> &[WorkerStatus] = Status::workers;
    let _: fn(&Status) -> &[BrokerStatus] = Status::brokers;
    let _: fn(&Status) -> Option<&GroupStatus> = Status::group;
    let _: fn(&Status) -> Counters = Status::counters;
    let _: fn(&Status) -> u64 = Status::memory_used;
    let _: fn(&Status) -> u64 = Status::memory_limit;
    let _: fn(&Status) -> &[Latency] = Status::latencies;

    let _: fn(&PartitionStatus) -> &str = PartitionStatus::topic;
    let _: fn(&PartitionStatus) -> i32 = PartitionStatus::index;
    let _: fn(&PartitionStatus) -> Option<i32> = PartitionStatus::broker;
    let _: fn(&PartitionStatus) -> usize = PartitionStatus::worker;
    let _: fn(&PartitionStatus) -> Option<i64> = PartitionStatus::start;
    let _: fn(&PartitionStatus) -> Option<i64> = PartitionStatus::position;
    let _: fn(&PartitionStatus) -> Option<i64> = PartitionStatus::committed;
    let _: fn(&PartitionStatus) -> Option<i64> = PartitionStatus::end;
    let _: fn(&PartitionStatus) -> Option<i64> = PartitionStatus::until;
    let _: fn(&PartitionStatus) -> Option<u64> = PartitionStatus::lag;
    let _: fn(&PartitionStatus) -> Option<(i64, Duration)> = PartitionStatus::oldest_ack;
    let _: fn(&PartitionStatus) -> Option<Waiting> = PartitionStatus::waiting;

    let _: fn(&WorkerStatus) -> usize = WorkerStatus::index;
    let _: fn(&WorkerStatus) -> Option<usize> = WorkerStatus::core;
    let _: fn(&WorkerStatus) -> usize = WorkerStatus::partitions;
    let _: fn(&WorkerStatus) -> u64 = WorkerStatus::records;
    let _: fn(&WorkerStatus) -> u64 = WorkerStatus::memory_used;
    let _: fn(&WorkerStatus) -> bool = WorkerStatus::is_stuck;

    let _: fn(&BrokerStatus) -> i32 = BrokerStatus::id;
    let _: fn(&BrokerStatus) -> &str = BrokerStatus::address;
    let _: fn(&BrokerStatus) -> Option<&str> = BrokerStatus::rack;
    let _: fn(&BrokerStatus) -> usize = BrokerStatus::lanes;
    let _: fn(&BrokerStatus) -> usize = BrokerStatus::partitions;
    let _: fn(&BrokerStatus) -> u64 = BrokerStatus::fetches;
    let _: fn(&BrokerStatus) -> u64 = BrokerStatus::bytes;
    let _: fn(&BrokerStatus) -> Duration = BrokerStatus::throttled;

    let _: fn(&GroupStatus) -> &str = GroupStatus::id;
    let _: fn(&GroupStatus) -> Option<&'static str> = GroupStatus::protocol;
    let _: fn(&GroupStatus) -> Option<&str> = GroupStatus::member_id;
    let _: fn(&GroupStatus) -> Option<i32> = GroupStatus::generation;
    let _: fn(&GroupStatus) -> bool = GroupStatus::is_leader;
    let _: fn(&GroupStatus) -> &[(String, i32)] = GroupStatus::unassigned;

    let _: fn(&Counters) -> u64 = Counters::records;
    let _: fn(&Counters) -> u64 = Counters::bytes;
    let _: fn(&Counters) -> u64 = Counters::commits;
    let _: fn(&Counters) -> u64 = Counters::commit_failures;
    let _: fn(&Counters) -> u64 = Counters::rebalances;
    let _: fn(&Counters) -> u64 = Counters::leader_moves;
    let _: fn(&Counters) -> u64 = Counters::retries;
    let _: fn(&Counters) -> u64 = Counters::dead_letters;
    let _: fn(&Counters) -> u64 = Counters::gaps;
    let _: fn(&Counters) -> u64 = Counters::truncations;

    let _: fn(&Latency) -> Stage = Latency::stage;
    let _: fn(&Latency) -> u64 = Latency::count;
    let _: fn(&Latency, Duration) -> u64 = Latency::count_within;
    let _: fn(&Latency) -> Duration = Latency::total;
    let _: fn(&Latency, f64) -> Duration = Latency::quantile;

    let _: fn(State) -> &'static str = State::name;
    let _: [State; _] = [State::Starting, State::Running, State::Draining, State::Stopped];
    let _: fn(Waiting) -> &'static str = Waiting::name;
    let _: [Waiting; _] = [
        Waiting::Assigning,
        Waiting::Commit,
        Waiting::Offset,
        Waiting::Validation,
        Waiting::Topic,
        Waiting::Leader,
        Waiting::Broker,
        Waiting::Throttled,
        Waiting::Backpressure,
        Waiting::Paused,
        Waiting::Retry,
        Waiting::Acks,
        Waiting::Corrupt,
        Waiting::End,
        Waiting::Revoking,
    ];
    let _: fn(Stage) -> &'static str = Stage::name;
    let _: [Stage; _] = [Stage::Fetch, Stage::Ring, Stage::Handler, Stage::Commit, Stage::Age];
}

#[cfg(feature = "testing")]
mod testing {
    use std::io;
    use std::ops::RangeInclusive;

    use pinlane::testing::{Api, Cluster, Driver, Fault, Injected};

    use super::*;

    fn traits<Any: Handler, Movable: Handler + Send + Unpin>() {
        implements!(Cluster => Shareable + Debug);
        implements!(Injected => Shareable + Unwinds + Debug);
        implements!(Fault => Shareable + Unwinds + Clone + Debug);
        implements!(Api => Shareable + Unwinds + Copy + Debug + Eq + Hash);
        implements!(Driver<Any> => Debug);
        implements!(Driver<Movable> => Send + Unpin);
    }

    fn cluster() {
        let _: fn(usize) -> io::Result<Cluster> = Cluster::start;
        let _: fn(usize, u16, i32) -> io::Result<Cluster> = Cluster::sandbox;
        let _: fn(&Cluster) -> String = Cluster::bootstrap;
        let _: fn(&Cluster, &str, i32) = Cluster::create_topic;
        let _: fn(&Cluster, &str) = Cluster::delete_topic;
        let _: fn(&Cluster, &str, i32) = Cluster::add_partitions;
        let _: fn(&Cluster, &str, i32, Option<&[u8]>, Option<&[u8]>) -> i64 = Cluster::produce;
        let _: fn(&Cluster, &str, i32, &[u8]) -> i64 = Cluster::append;
        let _: fn(&Cluster, &str) -> Vec<i64> = Cluster::end_offsets;
        let _: fn(&Cluster, &str, i32) -> Option<i32> = Cluster::leader;
        let _: fn(&Cluster, &str, i32, i32) = Cluster::move_leader;
        let _: fn(&Cluster, i32) = Cluster::stop_broker;
        let _: fn(&Cluster, i32) = Cluster::start_broker;
        let _: fn(&Cluster, &str, i32, i64) = Cluster::truncate;
        let _: fn(&Cluster, &str, i32, i64) = Cluster::delete_records;
        let _: fn(&Cluster, &str, &str, i32) -> Option<i64> = Cluster::committed;
        let _: fn(&Cluster, Fault) -> Injected = Cluster::inject;
        let _: fn(&Cluster, Api) -> u64 = Cluster::requests;
    }

    fn faults() {
        let _: fn(Api, i16) -> Fault = Fault::error;
        let _: fn(Api) -> Fault = Fault::empty;
        let _: fn(Api) -> Fault = Fault::disconnect;
        let _: fn(Api) -> Fault = Fault::cut;
        let _: fn(Api) -> Fault = Fault::stall;
        let _: fn(Api) -> Fault = Fault::hold;
        let _: fn(Api, Duration) -> Fault = Fault::throttle;
        let _: fn(i32) -> Fault = Fault::redirect;
        let _: fn() -> Fault = Fault::stale_metadata;
        let _: fn(Api, RangeInclusive<i16>) -> Fault = Fault::versions;
        let _: fn(Fault, i32) -> Fault = Fault::on;
        let _: fn(Fault, u64) -> Fault = Fault::times;
        let _: fn(&Injected) -> u64 = Injected::hits;
        let _: fn(&Injected) = Injected::lift;
        let _: [Api; _] = [
            Api::ApiVersions,
            Api::Metadata,
            Api::CreateTopics,
            Api::Produce,
            Api::InitProducerId,
            Api::Fetch,
            Api::ListOffsets,
            Api::OffsetForLeaderEpoch,
            Api::FindCoordinator,
            Api::OffsetCommit,
            Api::OffsetFetch,
            Api::JoinGroup,
            Api::SyncGroup,
            Api::Heartbeat,
            Api::LeaveGroup,
            Api::ConsumerGroupHeartbeat,
        ];
    }

    fn driver<H: Handler>() {
        let _: fn(H) -> Driver<H> = Driver::new;
        let _: fn(H, Config) -> Result<Driver<H>, Error> = Driver::with_config;
        let _: fn(&mut Driver<H>, &str, &[i32]) -> Result<(), Error> = Driver::assign;
        let _: fn(&mut Driver<H>, &str, &[i32], Revoke) -> Result<(), Error> = Driver::revoke;
        let _: fn(&mut Driver<H>, &str, i32, Option<&[u8]>, Option<&[u8]>) -> Result<i64, Error> = Driver::push;
        let _: fn(
            &mut Driver<H>,
            &str,
            i32,
            Option<i64>,
            Option<&[u8]>,
            Option<&[u8]>,
            &[(&str, Option<&[u8]>)],
        ) -> Result<i64, Error> = Driver::push_with;
        let _: fn(&mut Driver<H>, &str, i32, u16) -> Result<(), Error> = Driver::push_gap;
        let _: fn(&mut Driver<H>, Duration) -> Result<(), Error> = Driver::advance;
        let _: fn(&mut Driver<H>) -> Result<(), Error> = Driver::stop;
        let _: fn(&mut Driver<H>, &str, i32) -> Option<i64> = Driver::committed;
        let _: fn(&Driver<H>) -> Vec<OwnedRecord> = Driver::dead_letters;
        let _: fn(&mut Driver<H>) -> &mut H = Driver::handler;
    }
}
