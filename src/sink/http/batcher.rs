//! Joins the outputs of concurrent calls into one request.
//!
//! The runtime runs one call at a time for each key, so a batch never holds two records of one key, and batches may
//! overlap in any order.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::join_all;
use ring::digest::{Context as Digest, SHA256};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, timeout_at};

use super::endpoint::{HttpEndpoint, PostError};
use super::limits::{HTTP_BATCH_BYTES, HTTP_LINGER};

/// What one record adds to a batch.
struct BatchMember {
    /// It names the record.
    id: String,
    /// Its outputs, with commas between them.
    json: Vec<u8>,
    outcome: oneshot::Sender<Result<(), PostError>>,
}

/// `run.concurrency` bounds its queue, because each call adds one member and then waits.
pub(super) struct PostBatcher(mpsc::UnboundedSender<BatchMember>);

impl PostBatcher {
    pub(super) fn start(endpoint: Arc<HttpEndpoint>, most_records: usize) -> Self {
        let (sender, receiver) = mpsc::unbounded_channel();
        tokio::spawn(gather(receiver, endpoint, most_records));
        Self(sender)
    }

    pub(super) async fn post(&self, id: String, outputs: Vec<Bytes>) -> Result<(), PostError> {
        let (outcome, receiver) = oneshot::channel();
        // If the task has gone, the member is dropped and the receiver says so.
        drop(self.0.send(BatchMember { id, json: outputs.join(&b','), outcome }));
        receiver.await.unwrap_or_else(|_| Err(PostError::Retry("its batch was cancelled".into(), None)))
    }
}

async fn gather(mut arrivals: mpsc::UnboundedReceiver<BatchMember>, endpoint: Arc<HttpEndpoint>, most_records: usize) {
    let mut left_over = None;
    loop {
        if left_over.is_none() {
            left_over = arrivals.recv().await;
        }
        let Some(first) = left_over.take() else { return };
        let deadline = Instant::now() + HTTP_LINGER;
        let mut bytes = first.json.len() + "[]".len();
        let mut members = vec![first];
        while members.len() < most_records {
            let Ok(Some(member)) = timeout_at(deadline, arrivals.recv()).await else { break };
            bytes += member.json.len() + ",".len();
            if bytes > HTTP_BATCH_BYTES {
                left_over = Some(member);
                break;
            }
            members.push(member);
        }
        tokio::spawn(send(Arc::clone(&endpoint), members));
    }
}

/// Posts the batch. One that is rejected is halved until the records at fault stand alone.
async fn send(endpoint: Arc<HttpEndpoint>, members: Vec<BatchMember>) {
    let mut unsent = vec![members];
    while let Some(mut members) = unsent.pop() {
        // The record of a call that was cancelled may have another owner by now.
        members.retain(|member| !member.outcome.is_closed());
        if members.is_empty() {
            continue;
        }
        members.sort_unstable_by(|a, b| a.id.cmp(&b.id));
        let key = idempotency_key(&members);
        let request = endpoint.post(body(&members), &key);
        let outcome = tokio::select! {
            outcome = request => outcome,
            _ = join_all(members.iter_mut().map(|member| member.outcome.closed())) => continue,
        };
        if matches!(outcome, Err(PostError::Reject(_))) && members.len() > 1 {
            unsent.push(members.split_off(members.len() / 2));
            unsent.push(members);
        } else {
            for member in members {
                drop(member.outcome.send(outcome.clone()));
            }
        }
    }
}

fn body(members: &[BatchMember]) -> Bytes {
    let mut body = Vec::new();
    for member in members {
        body.push(if body.is_empty() { b'[' } else { b',' });
        body.extend_from_slice(&member.json);
    }
    body.push(b']');
    body.into()
}

/// The same records always give the same key, and no others do.
fn idempotency_key(members: &[BatchMember]) -> String {
    let mut digest = Digest::new(&SHA256);
    for member in members {
        digest.update(member.id.as_bytes());
        digest.update(b"\n");
    }
    let leading = *digest.finish().as_ref().first_chunk().expect("SHA-256 has 32 bytes");
    format!("{:032x}", u128::from_be_bytes(leading))
}
