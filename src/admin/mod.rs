//! What `admin.listen` serves: probes, metrics and the status. All of it is read from `Handle::status`.

pub(crate) mod http;
mod metrics;
pub(crate) mod report;

use std::io;
use std::net::{SocketAddr, TcpListener, ToSocketAddrs};
use std::thread;

use prometheus_client::encoding::prometheus_text;

use self::http::{HttpResponse, HttpStatus};
use self::report::StatusJson;
use crate::{Handle, Status};

/// Starts a thread that answers on `address` until the process ends. Returns the address that it bound.
pub(crate) fn serve(
    address: impl ToSocketAddrs,
    handle: Handle,
    dropped_log_lines: fn() -> u64,
) -> io::Result<SocketAddr> {
    let listener = TcpListener::bind(address)?;
    listener.set_nonblocking(true)?;
    let bound = listener.local_addr()?;
    thread::Builder::new()
        .name("admin".into())
        .spawn(move || http::serve(&listener, |path| route(path, &handle, dropped_log_lines)))?;
    Ok(bound)
}

fn route(path: &str, handle: &Handle, dropped_log_lines: fn() -> u64) -> HttpResponse {
    match path {
        "/livez" => probe(&handle.status(), Status::is_live),
        "/readyz" => probe(&handle.status(), Status::is_ready),
        "/metrics" => {
            HttpResponse::ok(prometheus_text::CONTENT_TYPE, metrics::render(handle.status(), dropped_log_lines()))
        }
        "/status" => {
            let json =
                serde_json::to_string(&StatusJson::from(&handle.status())).expect("a report has only text as keys");
            HttpResponse::ok("application/json", json + "\n")
        }
        _ => HttpResponse::text(HttpStatus::NotFound, "try /status, /metrics, /livez or /readyz"),
    }
}

fn probe(status: &Status, passes: fn(&Status) -> bool) -> HttpResponse {
    if passes(status) {
        return HttpResponse::text(HttpStatus::Ok, "ok");
    }
    let stuck = status.workers().iter().filter(|worker| worker.is_stuck());
    let mut reasons = vec![status.state().to_string()];
    reasons.extend(stuck.map(|worker| format!("worker {} is stuck", worker.index())));
    reasons.extend_from_slice(status.problems());
    HttpResponse::text(HttpStatus::Unavailable, &reasons.join("\n"))
}
