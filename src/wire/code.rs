//! Kafka's error codes: what to do about each, and what to tell the user. `docs/errors.md` lists this table.

use std::fmt;

use super::Api;
use crate::error::{Error, ErrorKind};

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(crate) struct Code(pub i16);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Remedy {
    /// Back off and ask the same broker again.
    Retry,
    /// Back off, refresh metadata and ask the leader, not a follower.
    FindLeader,
    /// Back off and look the coordinator up again.
    FindCoordinator,
    /// Apply `auto.offset.reset`, or go back to the leader if a follower said so.
    ResetOffset,
    /// Start a new fetch session.
    ResetSession,
    /// Forget every broker and start from `bootstrap.servers`.
    Rebootstrap,
    /// Join the group again, keeping the partitions.
    Rejoin,
    /// This identity is void. A member has lost its partitions and joins anew; a producer takes a new id.
    Fenced,
    /// Asking again cannot help: report [`refusal`].
    Stop,
}

pub(super) struct CodeInfo {
    pub code: Code,
    pub name: &'static str,
    pub remedy: Remedy,
    /// The APIs on which the code calls for something else.
    pub except: Option<(&'static [Api], Remedy)>,
    pub kind: ErrorKind,
    /// What happened and what the user can do.
    pub advice: &'static str,
}

const OFFSETS: &[Api] = &[Api::OffsetCommit, Api::OffsetFetch];
const LOOKUPS: &[Api] = &[Api::FindCoordinator, Api::InitProducerId];
pub(super) const GROUP: &[Api] = &[
    Api::OffsetCommit,
    Api::OffsetFetch,
    Api::JoinGroup,
    Api::SyncGroup,
    Api::Heartbeat,
    Api::LeaveGroup,
    Api::ConsumerGroupHeartbeat,
    Api::DescribeGroups,
];

macro_rules! codes {
    ($($code:literal $name:ident: $remedy:ident $(but $other:ident on $apis:expr)?, $kind:ident, $advice:literal;)*) => {
        impl Code {
            $(pub(crate) const $name: Self = Self($code);)*
        }

        pub(super) const TABLE: &[CodeInfo] = &[$(CodeInfo {
            code: Code::$name,
            name: stringify!($name),
            remedy: Remedy::$remedy,
            except: codes!(@except $($apis, $other)?),
            kind: ErrorKind::$kind,
            advice: $advice,
        },)*];
    };
    (@except) => { None };
    (@except $apis:expr, $other:ident) => { Some(($apis, Remedy::$other)) };
}

codes! {
    -1 UNKNOWN_SERVER_ERROR: Retry, Broker, "The broker hit an unexpected error. If it lasts, read the broker's log.";
    1 OFFSET_OUT_OF_RANGE: ResetOffset, Offset,
        "The offset is outside the log. Set auto.offset.reset to earliest or latest to go on from there.";
    2 CORRUPT_MESSAGE: Stop but Retry on &[Api::Produce], Corrupt,
        "The broker found a damaged batch. Read the broker's log, then repair the replica or start past the batch.";
    3 UNKNOWN_TOPIC_OR_PARTITION: FindLeader but Retry on OFFSETS, UnknownTopic,
        "The broker does not know the topic or partition. Check the name, or create the topic.";
    5 LEADER_NOT_AVAILABLE: FindLeader, Broker,
        "The partition has no leader. If it lasts, bring one of its replicas back.";
    6 NOT_LEADER_OR_FOLLOWER: FindLeader, Broker, "The partition has moved to another broker.";
    7 REQUEST_TIMED_OUT: Retry but FindCoordinator on GROUP, Broker,
        "The broker ran out of time. If it lasts, look for overloaded brokers or slow replicas.";
    8 BROKER_NOT_AVAILABLE: FindLeader, Broker, "The broker is starting or stopping.";
    9 REPLICA_NOT_AVAILABLE: FindLeader, Broker, "The replica is being moved or is offline.";
    10 MESSAGE_TOO_LARGE: Stop, Record,
        "The record is larger than the topic allows. Raise the topic's max.message.bytes.";
    12 OFFSET_METADATA_TOO_LARGE: Stop, Broker,
        "The broker refuses the commit's metadata. Check the broker's offset.metadata.max.bytes.";
    13 NETWORK_EXCEPTION: Retry, Broker, "The broker lost a connection of its own.";
    14 COORDINATOR_LOAD_IN_PROGRESS: Retry, Broker, "The coordinator is still loading its state.";
    15 COORDINATOR_NOT_AVAILABLE: FindCoordinator but Retry on LOOKUPS, Broker,
        "There is no coordinator yet. If it lasts, check that offsets.topic.replication.factor brokers are up.";
    16 NOT_COORDINATOR: FindCoordinator but Retry on LOOKUPS, Broker, "The group has moved to another broker.";
    17 INVALID_TOPIC_EXCEPTION: Stop, Config,
        "The topic's name is not legal, or the topic is internal. Use up to 249 letters, digits, dots, hyphens and \
         underscores.";
    18 RECORD_LIST_TOO_LARGE: Stop, Record, "The batch is larger than a log segment. Raise the topic's segment.bytes.";
    19 NOT_ENOUGH_REPLICAS: Retry, Broker,
        "Fewer replicas are in sync than min.insync.replicas. If it lasts, bring a replica back.";
    20 NOT_ENOUGH_REPLICAS_AFTER_APPEND: Retry, Broker,
        "The batch reached fewer replicas than min.insync.replicas. If it lasts, bring a replica back.";
    22 ILLEGAL_GENERATION: Fenced, Group, "The group rebalanced without this member.";
    23 INCONSISTENT_GROUP_PROTOCOL: Stop, Group,
        "The group's members share no assignor or protocol with this one. Match their \
         partition.assignment.strategy and group.protocol, or use another group.id.";
    24 INVALID_GROUP_ID: Stop, Config, "The broker does not accept the group's name. Change group.id.";
    25 UNKNOWN_MEMBER_ID: Fenced, Group,
        "The group does not know this member: its session ran out, or it commits without joining while the group \
         has members. In that case stop them or use another group.id.";
    26 INVALID_SESSION_TIMEOUT: Stop, Config,
        "Set session.timeout.ms between the broker's group.min.session.timeout.ms and group.max.session.timeout.ms.";
    27 REBALANCE_IN_PROGRESS: Rejoin, Group, "The group is rebalancing.";
    28 INVALID_COMMIT_OFFSET_SIZE: Stop, Broker,
        "The commit is larger than the offsets topic allows. Raise max.message.bytes on __consumer_offsets, or give \
         each member fewer partitions.";
    29 TOPIC_AUTHORIZATION_FAILED: Stop, Security, "An ACL on the topic is missing.";
    30 GROUP_AUTHORIZATION_FAILED: Stop, Security, "An ACL on the group is missing.";
    31 CLUSTER_AUTHORIZATION_FAILED: Stop, Security, "An ACL on the cluster is missing.";
    32 INVALID_TIMESTAMP: Stop, Record,
        "The record's timestamp is too far from the broker's clock. Check the topic's \
         message.timestamp.before.max.ms and message.timestamp.after.max.ms.";
    33 UNSUPPORTED_SASL_MECHANISM: Stop, Security,
        "The listener does not offer this mechanism. Set sasl.mechanism to one that it does.";
    34 ILLEGAL_SASL_STATE: Stop, Security,
        "The listener did not expect SASL here. Check security.protocol against the listener's.";
    35 UNSUPPORTED_VERSION: Stop, Broker,
        "The broker has this feature or version turned off. For a group, try group.protocol=classic.";
    42 INVALID_REQUEST: Stop, Broker, "The broker finds the request invalid. Its log says why.";
    43 UNSUPPORTED_FOR_MESSAGE_FORMAT: Stop, Broker,
        "The topic is stored in a format from before Kafka 0.11. Raise its message.format.version.";
    44 POLICY_VIOLATION: Stop, Broker, "A policy on the broker forbids the request. Ask the cluster's operator.";
    45 OUT_OF_ORDER_SEQUENCE_NUMBER: Fenced, Broker, "The broker has lost track of this producer's batches.";
    46 DUPLICATE_SEQUENCE_NUMBER: Stop, Broker, "The broker already has the batch. In a reply to Produce this is no error, and the batch counts as written.";
    47 INVALID_PRODUCER_EPOCH: Fenced, Broker, "The broker no longer accepts this producer's id.";
    48 INVALID_TXN_STATE: Fenced, Broker, "The transaction is no longer open. It may have timed out.";
    49 INVALID_PRODUCER_ID_MAPPING: Fenced, Broker, "The coordinator has forgotten this transactional id.";
    50 INVALID_TRANSACTION_TIMEOUT: Stop, Config,
        "Set transaction.timeout.ms to no more than the broker's transaction.max.timeout.ms.";
    51 CONCURRENT_TRANSACTIONS: Retry, Broker, "The coordinator is still ending the previous transaction.";
    53 TRANSACTIONAL_ID_AUTHORIZATION_FAILED: Stop, Security,
        "An ACL is missing. Grant this principal Write on the transactional ids that begin with transactional.id, or \
         with group.id if that is unset.";
    55 OPERATION_NOT_ATTEMPTED: Retry, Broker, "Another partition of the same request was refused.";
    56 KAFKA_STORAGE_ERROR: FindLeader, Broker, "A disk on the broker has failed. If it lasts, read the broker's log.";
    58 SASL_AUTHENTICATION_FAILED: Stop, Security,
        "The broker rejected the credentials. Check them and sasl.mechanism.";
    59 UNKNOWN_PRODUCER_ID: Fenced, Broker, "The broker has forgotten this producer.";
    69 GROUP_ID_NOT_FOUND: Stop but Fenced on &[Api::OffsetCommit], Group,
        "The group was deleted, or is of another type. Use another group.id, or group.protocol=classic.";
    70 FETCH_SESSION_ID_NOT_FOUND: ResetSession, Broker, "The broker has dropped the fetch session.";
    71 INVALID_FETCH_SESSION_EPOCH: ResetSession, Broker, "The fetch session is out of step.";
    72 LISTENER_NOT_FOUND: FindLeader, Broker,
        "The leader lacks the listener in use. If it lasts, give every broker the same listener names.";
    74 FENCED_LEADER_EPOCH: FindLeader, Broker, "The partition has a newer leader.";
    75 UNKNOWN_LEADER_EPOCH: Retry, Broker, "The broker has not yet heard of the newest leader.";
    76 UNSUPPORTED_COMPRESSION_TYPE: Stop, Broker,
        "The broker does not allow this codec here. Use another, or upgrade the broker.";
    78 OFFSET_NOT_AVAILABLE: FindLeader, Broker, "The replica is still catching up.";
    79 MEMBER_ID_REQUIRED: Rejoin, Group, "The coordinator has given this member an id to join with.";
    81 GROUP_MAX_SIZE_REACHED: Stop, Group,
        "The group is full. Run fewer members, or raise the broker's group.max.size or group.consumer.max.size.";
    82 FENCED_INSTANCE_ID: Stop, Group,
        "Another process has joined with this group.instance.id. Give each process its own.";
    87 INVALID_RECORD: Stop, Record,
        "The broker refuses the record. A compacted topic, for one, takes no record without a key.";
    88 UNSTABLE_OFFSET_COMMIT: Retry, Broker, "A transaction that commits this offset is still open.";
    89 THROTTLING_QUOTA_EXCEEDED: Retry, Broker, "A quota is used up. If it lasts, raise the quota.";
    90 PRODUCER_FENCED: Fenced, Broker,
        "The transaction outlasted transaction.timeout.ms, or another process has taken its id.";
    100 UNKNOWN_TOPIC_ID: FindLeader but Retry on OFFSETS, UnknownTopic,
        "The topic was deleted, or the broker has not yet heard of it.";
    103 INCONSISTENT_TOPIC_ID: FindLeader, UnknownTopic, "The topic was deleted and created again.";
    106 FETCH_SESSION_TOPIC_ID_ERROR: ResetSession, Broker, "The fetch session mixes topic names and ids.";
    109 OFFSET_MOVED_TO_TIERED_STORAGE: Stop, Broker,
        "The broker does not serve this offset from tiered storage. Check its remote storage settings.";
    110 FENCED_MEMBER_EPOCH: Fenced, Group, "The group moved on without this member.";
    111 UNRELEASED_INSTANCE_ID: Retry, Group,
        "Another member still holds this group.instance.id. One that crashed lets go when its session runs out; \
         otherwise give each process its own.";
    112 UNSUPPORTED_ASSIGNOR: Stop, Config,
        "Set group.remote.assignor to one of the broker's group.consumer.assignors.";
    113 STALE_MEMBER_EPOCH: Retry, Group, "The member's epoch rose while the request was on its way.";
    120 TRANSACTION_ABORTABLE: Fenced, Broker, "The transaction cannot go on, and must be aborted.";
    128 INVALID_REGULAR_EXPRESSION: Stop, Config, "The broker cannot compile run.pattern. Write it in RE2 syntax.";
    129 REBOOTSTRAP_REQUIRED: Rebootstrap, Broker, "The brokers behind the known addresses have changed.";
}

impl Code {
    pub(crate) const NONE: Self = Self(0);

    pub(crate) fn is_error(self) -> bool {
        self != Self::NONE
    }

    fn row(self) -> Option<&'static CodeInfo> {
        TABLE.iter().find(|row| row.code == self)
    }
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let unlisted = if self.is_error() { "an unlisted error" } else { "NONE" };
        write!(f, "{} ({})", self.row().map_or(unlisted, |row| row.name), self.0)
    }
}

impl fmt::Debug for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Returns what to do when `api` is answered with the error `code`.
pub(crate) fn remedy(api: Api, code: Code) -> Remedy {
    match code.row() {
        Some(CodeInfo { except: Some((apis, remedy)), .. }) if apis.contains(&api) => *remedy,
        Some(row) => row.remedy,
        None if matches!(api, Api::ListOffsets | Api::OffsetForLeaderEpoch) => Remedy::FindLeader,
        None => Remedy::Stop,
    }
}

/// Returns the error to report when `code` stops something, or has outlasted its retries.
pub(crate) fn refusal(api: Api, code: Code) -> Error {
    let (kind, advice) = code.row().map_or((ErrorKind::Broker, "Read the broker's log."), |row| (row.kind, row.advice));
    let grant = match (code, api) {
        (Code::TOPIC_AUTHORIZATION_FAILED, Api::Produce | Api::AddPartitionsToTxn) => {
            " Grant this principal Write on the topic."
        }
        (Code::TOPIC_AUTHORIZATION_FAILED, Api::Metadata) => {
            " Grant this principal Describe on the topic, which Read (to consume) and Write (to produce) imply."
        }
        (Code::TOPIC_AUTHORIZATION_FAILED, _) => " Grant this principal Read on the topic.",
        (Code::GROUP_AUTHORIZATION_FAILED, _) => " Grant this principal Read on the group that group.id names.",
        (Code::CLUSTER_AUTHORIZATION_FAILED, Api::InitProducerId | Api::Produce) => {
            " Grant this principal Write on the topic, or IdempotentWrite on the cluster."
        }
        _ => "",
    };
    Error::new(kind, format!("{api} was refused with {code}. {advice}{grant}"))
}
