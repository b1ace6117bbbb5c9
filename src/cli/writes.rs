//! The steps of `check --connect` that concern output. They write no record and open no transaction.

use std::thread;
use std::time::Instant;

use crate::config::{Settings, TransactionSettings};
use crate::error::{Error, ErrorKind};
use crate::ids::TopicName;
use crate::limits::CHECK_COORDINATOR_WAIT;
use crate::net::{BlockingConnection, Connector};
use crate::wire::{
    Api, Code, CoordinatorType, FindCoordinatorRequest, InitProducerIdRequest, PartitionProduceData, ProduceRequest,
    Remedy, TopicProduceData, TransactionVersion, millis, refusal, remedy,
};

/// Sends nothing to a partition that cannot exist. Any broker will do, because it checks the ACL before all else.
pub(super) fn may_write(client: &mut BlockingConnection, topic: &TopicName) -> Result<(), Error> {
    let nowhere = PartitionProduceData { index: i32::MAX, ..Default::default() };
    let topic_data = vec![TopicProduceData { name: topic.clone(), partition_data: vec![nowhere] }];
    let response = client.call(&ProduceRequest { topic_data, ..Default::default() })?;
    let mut results = response.responses.iter().flat_map(|topic| &topic.partition_responses);
    if results.any(|result| result.error_code == Code::TOPIC_AUTHORIZATION_FAILED) {
        let cause = refusal(Api::Produce, Code::TOPIC_AUTHORIZATION_FAILED);
        return Err(Error::new(cause.kind(), format!("topic {topic:?}")).caused_by(cause));
    }
    Ok(())
}

/// Asks for a producer id as a worker would, under a transactional id that no worker has, so that none is fenced.
pub(super) fn transactions(
    client: &mut BlockingConnection,
    connector: &Connector,
    settings: &Settings,
    transactions: &TransactionSettings,
) -> Result<String, Error> {
    let id = format!("{}-{}-check", transactions.id_prefix, settings.group.instance_id.as_deref().unwrap_or("pinlane"));
    let request = InitProducerIdRequest {
        transactional_id: Some(id.clone()),
        transaction_timeout_ms: millis(transactions.timeout),
        ..Default::default()
    };
    let give_up = Instant::now() + CHECK_COORDINATOR_WAIT;
    let mut failures = 0;
    loop {
        let found = client.call(&FindCoordinatorRequest { key: id.clone(), key_type: CoordinatorType::Transaction })?;
        let (api, code) = if found.error_code.is_error() {
            (Api::FindCoordinator, found.error_code)
        } else {
            let mut coordinator = BlockingConnection::connect(connector, &found.address)?;
            if coordinator.versions().best(Api::TxnOffsetCommit).is_none() {
                return Err(Error::new(ErrorKind::Broker, "run.exactly.once needs Kafka 2.5 or later"));
            }
            let code = coordinator.call(&request)?.error_code;
            if !code.is_error() {
                let protocol =
                    if coordinator.versions().transaction_version() == TransactionVersion::V2 { 2 } else { 1 };
                return Ok(format!(
                    "transactions of protocol {protocol}, with ids that begin with {:?}",
                    transactions.id_prefix
                ));
            }
            (Api::InitProducerId, code)
        };
        if remedy(api, code) == Remedy::Stop || Instant::now() >= give_up {
            let cause = refusal(api, code);
            return Err(Error::new(cause.kind(), format!("transactional id {id:?}")).caused_by(cause));
        }
        failures += 1;
        thread::sleep(settings.net.retry_backoff.after(failures).min(CHECK_COORDINATOR_WAIT));
    }
}
