//! Turns a record into requests.

use std::cell::RefCell;
use std::sync::Arc;

use bytes::Bytes;
use tokio::runtime::Builder;

use super::batcher::PostBatcher;
use super::endpoint::{HttpEndpoint, PostError};
use super::keys::HttpSettings;
use crate::sink::format::Formats;
use crate::sink::line::LineEncoder;
use crate::{AsyncContext, AsyncHandler, BoxError, Error, Failure, OwnedRecord, Runtime};

thread_local! {
    /// A call runs on any of the executor's threads, and each has an encoder of its own.
    static ENCODER: RefCell<Option<LineEncoder>> = const { RefCell::new(None) };
}

/// The endpoint, and the threads that talk to it.
pub(crate) struct HttpSink {
    endpoint: Arc<HttpEndpoint>,
    batch_records: usize,
    executor: tokio::runtime::Runtime,
}

/// Reads the settings and the files that they name. It sends nothing, since any request might count as a record.
pub(crate) fn check(settings: &HttpSettings) -> Result<String, String> {
    Ok(format!("posts to {}", HttpEndpoint::new(settings)?.origin))
}

impl HttpSink {
    pub(crate) fn new(settings: &HttpSettings) -> Result<Self, BoxError> {
        Ok(Self {
            endpoint: Arc::new(HttpEndpoint::new(settings)?),
            batch_records: settings.batch_records,
            executor: Builder::new_multi_thread().thread_name("pl-http").enable_all().build()?,
        })
    }

    pub(crate) fn run(&self, runtime: Runtime, formats: Formats) -> Result<(), Error> {
        self.executor.block_on(async {
            let endpoint = Arc::clone(&self.endpoint);
            let batcher =
                (self.batch_records > 1).then(|| PostBatcher::start(Arc::clone(&endpoint), self.batch_records));
            runtime.run_async(PostHandler { endpoint, batcher, formats }).await
        })
    }
}

struct PostHandler {
    endpoint: Arc<HttpEndpoint>,
    batcher: Option<PostBatcher>,
    formats: Formats,
}

impl PostHandler {
    fn outputs(&self, record: &OwnedRecord) -> Result<Vec<Bytes>, Failure> {
        ENCODER.with_borrow_mut(|encoder| {
            let encoder = encoder.get_or_insert_with(|| LineEncoder::new(self.formats.clone()));
            let record = record.as_record();
            encoder.prepare(&record)?;
            Ok(encoder.outputs(&record).map(Bytes::copy_from_slice).collect())
        })
    }
}

impl AsyncHandler for PostHandler {
    async fn record(&self, record: OwnedRecord, cx: AsyncContext) -> Result<(), Failure> {
        let outputs = self.outputs(&record)?;
        if outputs.is_empty() {
            return Ok(());
        }
        let id = record_id(&record);
        let failure = |error: PostError| error.into_failure(cx.attempt());
        if let Some(batcher) = &self.batcher {
            return batcher.post(id, outputs).await.map_err(failure);
        }
        for (index, output) in outputs.into_iter().enumerate() {
            self.endpoint.post(output, &format!("{id}:{index}")).await.map_err(failure)?;
        }
        Ok(())
    }
}

/// The timestamp tells a record from the one that had its offset before the topic was created anew.
fn record_id(record: &OwnedRecord) -> String {
    let partition = record.partition();
    let topic = partition.topic().as_bytes().escape_ascii();
    format!("{topic}:{}:{}:{}", partition.index(), record.offset(), record.timestamp_ms().unwrap_or(-1))
}
