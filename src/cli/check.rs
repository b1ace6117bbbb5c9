//! `check`: the effective settings, and with `--connect` each step from a name lookup to the group.
//!
//! It joins no group, commits nothing and creates no topic.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::io;
use std::thread;
use std::time::Instant;

use super::{commits, review, writes};
use crate::config::{Config, PartitionSpec, Settings, Source};
use crate::error::{Error, ErrorKind};
use crate::ids::{Address, BrokerId, TopicName};
use crate::limits::CHECK_COORDINATOR_WAIT;
use crate::net::{BlockingConnection, Connector, NetError, Step};
use crate::sink::{self, Formats, SinkSettings};
use crate::wire::{
    Api, Code, FetchDecoder, FetchItem, FetchPartition, FetchRequest, FetchTopic, FindCoordinatorRequest,
    HeartbeatRequest, MetadataRequest, MetadataResponse, MetadataResponseTopic, OffsetFetchRequest, Remedy, refusal,
    remedy,
};

/// `uses_sink` is false for a program that has its own handler.
pub(super) fn run(options: &super::args::CheckArgs, uses_sink: bool) -> super::exit::Outcome {
    Ok(check(&options.sources.load()?, options.connect, uses_sink)?)
}

fn check(config: &Config, connect: bool, uses_sink: bool) -> Result<(), Error> {
    let settings = config.settings()?;
    config.check_placeholders()?;
    if let Some(why) = review::endless_wait(&settings).filter(|_| uses_sink) {
        return Err(Error::new(ErrorKind::Config, why));
    }
    let sink = uses_sink.then_some(config.read(SinkSettings::read)?);
    let mut report = CheckOutput;
    for setting in config.effective() {
        report.line(format_args!("{:<63} # {}", format!("{} = {}", setting.key, setting.value), setting.origin))?;
    }
    for note in &settings.notes {
        report.line(format_args!("note: {note}"))?;
    }
    let connector = Connector::new(&settings.net)?;
    let partitions = super::cluster::listed_partitions(&settings)?;
    report.line("")?;
    report.ok("settings", "valid")?;
    if let Some(outcome) = sink.as_ref().and_then(sink::check) {
        report.step("sink", outcome.map_err(|why| Error::new(ErrorKind::Config, why)))?;
    }
    let formats = if uses_sink { Formats::load(config) } else { Ok(Formats::default()) };
    let formats = formats.map_err(|error| report.failed("registry", error))?;
    match &settings.producer {
        Err(mistake) if settings.transactions.is_some() => return Err(report.failed("output", mistake.clone())),
        Err(mistake) => report.line(format_args!("warning nothing can be sent: {mistake}"))?,
        Ok(_) => {}
    }
    if !settings.run.source_given {
        report.line(format_args!("warning {}", review::NO_SOURCE))?;
    }
    for warning in review::warnings(config, &settings, sink.as_ref()) {
        report.line(format_args!("warning {warning}"))?;
    }
    if !connect {
        return Ok(());
    }
    if let Some(outcome) = sink.as_ref().and_then(sink::check_server) {
        report.step("database", outcome.map_err(|why| Error::new(ErrorKind::Unreachable, why)))?;
    }
    if let Some(outcome) = formats.probe_registry() {
        report.step("registry", outcome.map_err(|why| Error::new(ErrorKind::Unreachable, why)))?;
    }

    let mut connection = ConnectionCheck { settings: &settings, connector, report };
    let (mut client, cluster) = connection.bootstrap()?;
    let brokers = connection.brokers(&cluster);
    connection.report.step("brokers", brokers)?;
    let topics = connection.topics(&mut client, &partitions);
    let topics = topics.map_err(|error| connection.report.failed("topics", error))?;
    let described = topics.iter().map(|it| format!("{} (partitions: {})", it.name.escape_debug(), it.partitions.len()));
    let described = described.collect::<Vec<_>>().join(", ");
    connection.report.ok("topics", if topics.is_empty() { "none is named" } else { &described })?;
    if let Some(transactions) = &settings.transactions {
        let outcome = writes::transactions(&mut client, &connection.connector, &settings, transactions);
        connection.report.step("output", outcome)?;
    }
    let Some(group) = &settings.group.id else {
        return connection.report.ok("group", "no group.id, so nothing is committed");
    };
    let found = connection.group(&mut client, group);
    let (coordinator, committed) = found.map_err(|error| connection.report.failed("group", error))?;
    let outlook = commits::outlook(&settings, &topics, &partitions, &committed);
    let detail = format!("{}, coordinated by broker {coordinator}", group.escape_debug());
    if committed.is_empty() {
        connection
            .report
            .line(format_args!("NEW     group     {detail}, has no commits: check its name if it should resume"))?;
    } else {
        connection.report.ok("group", detail)?;
    }
    outlook.iter().try_for_each(|line| connection.report.line(format_args!("        start     {line}")))
}

struct CheckOutput;

impl CheckOutput {
    /// A reader that has left does not change the verdict.
    fn line(&mut self, line: impl Display) -> Result<(), Error> {
        match sink::stream::write_all(io::stdout(), format!("{line}\n").as_bytes()) {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
                Err(Error::new(ErrorKind::Io, "cannot write the report").caused_by(error))
            }
            _ => Ok(()),
        }
    }

    fn ok(&mut self, step: &str, detail: impl Display) -> Result<(), Error> {
        self.line(format_args!("ok      {step:<9} {detail}"))
    }

    fn failed(&mut self, step: &str, error: Error) -> Error {
        let _ = self.line(format_args!("FAILED  {step}"));
        Error::new(error.kind(), format!("the check failed at {step}")).caused_by(error)
    }

    fn step(&mut self, step: &str, outcome: Result<String, Error>) -> Result<(), Error> {
        match outcome {
            Ok(detail) => self.ok(step, detail),
            Err(error) => Err(self.failed(step, error)),
        }
    }
}

/// A connection to one address, and what it says of the cluster.
type Visit = Result<(BlockingConnection, MetadataResponse), NetError>;

struct ConnectionCheck<'a> {
    settings: &'a Settings,
    connector: Connector,
    report: CheckOutput,
}

impl ConnectionCheck<'_> {
    /// Passes if one address answers, as a consumer would, unless another shows that a setting is wrong.
    fn bootstrap(&mut self) -> Result<(BlockingConnection, MetadataResponse), Error> {
        let addresses = &self.settings.net.bootstrap;
        let mut reached = None;
        let mut errors = Vec::new();
        for (address, outcome) in addresses.iter().zip(self.visit(addresses)?) {
            match outcome {
                Ok(found) => reached = reached.or(Some((address, found))),
                Err(error) => errors.push((address, error)),
            }
        }
        errors.sort_by_key(|(_, error)| (error.is_fatal(), error.step()));
        let worst = errors.pop_if(|(_, error)| error.is_fatal() || reached.is_none());
        for (_, error) in errors {
            self.report.line(format_args!("warning {error}"))?;
        }
        match (worst, reached) {
            (Some((address, error)), _) => {
                let step = error.step();
                self.steps_before(step, address)?;
                Err(self.report.failed(name(step), error.into()))
            }
            (None, Some((address, found))) => self.steps_before(Step::Request, address).map(|()| found),
            (None, None) => unreachable!("bootstrap.servers is never empty"),
        }
    }

    fn steps_before(&mut self, end: Step, address: &Address) -> Result<(), Error> {
        let security = &self.settings.net.security;
        let verified = |name| if name { "certificate and host name verified" } else { "host name not verified" };
        let steps = [
            (Step::Dns, Some(address.host.escape_debug().to_string())),
            (Step::Tcp, Some(address.to_string())),
            (Step::Tls, security.tls.as_ref().map(|tls| verified(tls.verify_hostname).into())),
            (Step::Versions, Some("a Kafka broker answers".into())),
            (Step::Sasl, security.sasl.as_ref().map(|sasl| sasl.mechanism().into())),
        ];
        let passed = steps.into_iter().filter(|(step, _)| *step < end);
        passed
            .filter_map(|(step, detail)| Some((step, detail?)))
            .try_for_each(|(step, detail)| self.report.ok(name(step), detail))
    }

    /// Asks each address for the list of brokers, all at once, so that silent ones cost one timeout in all.
    fn visit(&self, addresses: &[Address]) -> Result<Vec<Visit>, Error> {
        let connector = &self.connector;
        let ask = move |address| {
            let mut client = BlockingConnection::connect(connector, address)?;
            let cluster = client.call(&MetadataRequest { topics: Some(Vec::new()), ..Default::default() })?;
            Ok((client, cluster))
        };
        thread::scope(|scope| {
            let threads =
                addresses.iter().map(|address| thread::Builder::new().spawn_scoped(scope, move || ask(address)));
            let threads = threads.collect::<io::Result<Vec<_>>>();
            let threads =
                threads.map_err(|error| Error::new(ErrorKind::Io, "cannot start a thread").caused_by(error))?;
            Ok(threads
                .into_iter()
                .map(|it| it.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
                .collect())
        })
    }

    fn brokers(&self, cluster: &MetadataResponse) -> Result<String, Error> {
        let addresses: Vec<_> = cluster.brokers.iter().map(|broker| broker.address.clone()).collect();
        if addresses.is_empty() {
            return Err(Error::new(ErrorKind::Unreachable, "the cluster lists no broker; it may still be starting"));
        }
        for (broker, outcome) in cluster.brokers.iter().zip(self.visit(&addresses)?) {
            if let Err(error) = outcome.map_err(Error::from) {
                let why = "the address in its advertised.listeners does not work from here";
                return Err(Error::new(error.kind(), why).on_broker(broker.node_id).caused_by(error));
            }
        }
        Ok(format!("{} reached at the advertised address", addresses.len()))
    }

    fn topics(
        &self,
        client: &mut BlockingConnection,
        partitions: &[PartitionSpec],
    ) -> Result<Vec<MetadataResponseTopic>, Error> {
        let mut names: BTreeSet<TopicName> = partitions.iter().map(|spec| spec.topic.clone()).collect();
        if let Source::Subscription(subscription) = &self.settings.run.source {
            names.extend(subscription.topics.iter().cloned());
            if let Some(pattern) = &subscription.pattern {
                let all = client.call(&MetadataRequest::default())?.topics.into_iter();
                names.extend(all.filter(|it| subscription.covers(&it.name, it.is_internal)).map(|it| it.name));
                if names.is_empty() {
                    let why = format!("no topic that this principal may describe matches {:?}", pattern.text);
                    return Err(Error::new(ErrorKind::UnknownTopic, why));
                }
            }
        }
        if let Some(dead_letters) = &self.settings.run.dead_letter_topic {
            describe(client, vec![dead_letters.clone()])?;
            writes::may_write(client, dead_letters)?;
        }
        if names.is_empty() {
            return Ok(Vec::new());
        }
        let topics = describe(client, names.into_iter().collect())?;
        for spec in partitions {
            let count = topics.iter().find(|it| it.name == spec.topic).map_or(0, |it| it.partitions.len());
            if let Some(last) = spec.indexes.as_ref().map(|it| *it.end()).filter(|last| *last as usize >= count) {
                let why = format!("topic {:?} has {count} partitions, so there is no partition {last}", spec.topic);
                return Err(Error::new(ErrorKind::UnknownTopic, why));
            }
        }
        may_read(client, &topics)?;
        Ok(topics)
    }

    /// Returns the group's coordinator and all its commits.
    fn group(&self, client: &mut BlockingConnection, group: &str) -> Result<(BrokerId, commits::Commits), Error> {
        let give_up = Instant::now() + CHECK_COORDINATOR_WAIT;
        let mut failures = 0;
        loop {
            let found = client.call(&FindCoordinatorRequest { key: group.into(), ..Default::default() })?;
            let (mut api, mut code) = if found.error_code.is_error() {
                (Api::FindCoordinator, found.error_code)
            } else {
                // A heartbeat from a stranger changes nothing, and needs the permission that joining and committing do.
                let stranger = HeartbeatRequest {
                    group_id: group.into(),
                    member_id: "pinlane-check".into(),
                    ..Default::default()
                };
                (
                    Api::Heartbeat,
                    BlockingConnection::connect(&self.connector, &found.address)?.call(&stranger)?.error_code,
                )
            };
            if matches!(
                code,
                Code::NONE | Code::UNKNOWN_MEMBER_ID | Code::GROUP_ID_NOT_FOUND | Code::ILLEGAL_GENERATION
            ) {
                let request = OffsetFetchRequest { group_id: group.into(), ..Default::default() };
                match commits::from_reply(BlockingConnection::connect(&self.connector, &found.address)?.call(&request)?)
                {
                    Ok(committed) => return Ok((found.node_id, committed)),
                    Err(refused) => {
                        api = Api::OffsetFetch;
                        code = refused;
                    }
                }
            }
            if remedy(api, code) == Remedy::Stop || Instant::now() >= give_up {
                return Err(about(format!("group {group:?}"), api, code));
            }
            failures += 1;
            thread::sleep(self.settings.net.retry_backoff.after(failures).min(CHECK_COORDINATOR_WAIT));
        }
    }
}

fn describe(client: &mut BlockingConnection, names: Vec<TopicName>) -> Result<Vec<MetadataResponseTopic>, Error> {
    let mut topics = client.call(&MetadataRequest { topics: Some(names), ..Default::default() })?.topics;
    topics.sort_by(|a, b| a.name.cmp(&b.name));
    match topics.iter().find(|topic| topic.error_code.is_error()) {
        Some(topic) => Err(about(format!("topic {:?}", topic.name), Api::Metadata, topic.error_code)),
        None => Ok(topics),
    }
}

/// Fetches from past the end of each topic. Any broker will do, because it checks the ACL before all else.
fn may_read(client: &mut BlockingConnection, topics: &[MetadataResponseTopic]) -> Result<(), Error> {
    let nowhere = FetchPartition { fetch_offset: i64::MAX, partition_max_bytes: 1, ..Default::default() };
    let wanted = |it: &MetadataResponseTopic| FetchTopic {
        topic: it.name.clone(),
        topic_id: it.topic_id,
        partitions: vec![nowhere.clone()],
    };
    let (sent, frame) =
        client.call_raw(&FetchRequest { topics: topics.iter().map(wanted).collect(), ..Default::default() })?;
    let mut decoder = FetchDecoder::new(sent.version, sent.correlation);
    let mut rest = &frame[..];
    while let Some((used, item)) = decoder.next(rest)? {
        rest = &rest[used..];
        match item {
            FetchItem::Head { code, .. } if code.is_error() => return Err(refusal(Api::Fetch, code)),
            FetchItem::Partition(part) if part.code == Code::TOPIC_AUTHORIZATION_FAILED => {
                let by_id = || topics.iter().find(|it| it.topic_id == part.topic_id).map(|it| it.name.clone());
                let name = part.topic_name.clone().or_else(by_id).unwrap_or_default();
                return Err(about(format!("topic {name:?}"), Api::Fetch, part.code));
            }
            FetchItem::Partition(part) => rest = rest.get(part.records_len..).unwrap_or_default(),
            FetchItem::End { .. } => return Ok(()),
            _ => {}
        }
    }
    Err(Error::new(ErrorKind::Broker, "the reply to Fetch is too large"))
}

fn about(subject: String, api: Api, code: Code) -> Error {
    let refusal = refusal(api, code);
    Error::new(refusal.kind(), subject).caused_by(refusal)
}

fn name(step: Step) -> &'static str {
    match step {
        Step::Credentials => "credentials",
        Step::Dns => "DNS",
        Step::Tcp => "TCP",
        Step::Tls => "TLS",
        Step::Versions => "versions",
        Step::Sasl | Step::Reauthentication => "SASL",
        Step::Idle | Step::Request => "metadata",
    }
}
