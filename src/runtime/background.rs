//! Runs a runtime on a thread of its own, behind a future that stops it when dropped.

use tokio::sync::oneshot;

use super::{Handle, spawn};
use crate::error::{Error, ErrorKind};

struct StopOnDrop(Handle);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        self.0.stop();
    }
}

pub(super) async fn run(handle: Handle, run: impl FnOnce() -> Result<(), Error> + Send + 'static) -> Result<(), Error> {
    let _stop = StopOnDrop(handle);
    let (sender, outcome) = oneshot::channel();
    spawn("pl-async".to_owned(), move || {
        let sent = sender.send(run());
        if let Err(Err(unheard)) = sent {
            tracing::error!("{unheard}");
        }
    })?;
    outcome.await.unwrap_or_else(|_| Err(Error::new(ErrorKind::Panic, "the runtime's thread panicked")))
}
