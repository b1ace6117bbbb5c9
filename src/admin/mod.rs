//! What `admin.listen` serves: probes, metrics and the status. All of it is read from `Handle::status`.

pub(crate) mod http;

use std::io;
use std::net::{SocketAddr, TcpListener, ToSocketAddrs};
use std::thread;

use prometheus_client::encoding::prometheus_text;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::registry::Registry;

use self::http::{HttpResponse, HttpStatus};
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
        "/metrics" => HttpResponse::ok(prometheus_text::CONTENT_TYPE, metrics(&handle.status(), dropped_log_lines())),
        "/status" => {
            let json = serde_json::to_string(&handle.status()).expect("a report has only text as keys");
            HttpResponse::ok("application/json", json + "\n")
        }
        _ => HttpResponse::text(HttpStatus::NotFound, "try /status, /metrics, /livez or /readyz"),
    }
}

/// The runtime's metrics, and then those of the process around it.
fn metrics(status: &Status, dropped_log_lines: u64) -> String {
    let mut process = Registry::with_prefix("pinlane");
    let help = "Log lines dropped because standard error was not read in time";
    process.register("log_lines_dropped", help, ConstCounter::new(dropped_log_lines));
    let mut page = String::new();
    let written = status.write_prometheus(&mut page).and_then(|()| prometheus_text::encode(&mut page, &process));
    written.expect("a String accepts every write");
    page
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
