//! As much HTTP as probes and scrapers need: one thread, one GET a connection, and limits on size, time and number.

use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::thread;
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use crate::limits::{ADMIN_CONNECTIONS, ADMIN_REQUEST_BYTES, ADMIN_TIMEOUT};

#[derive(Clone, Copy)]
pub(crate) enum HttpStatus {
    Ok,
    BadRequest,
    NotFound,
    NotAllowed,
    TooLarge,
    Unavailable,
}

impl HttpStatus {
    fn line(self) -> &'static str {
        match self {
            Self::Ok => "200 OK",
            Self::BadRequest => "400 Bad Request",
            Self::NotFound => "404 Not Found",
            Self::NotAllowed => "405 Method Not Allowed",
            Self::TooLarge => "431 Request Header Fields Too Large",
            Self::Unavailable => "503 Service Unavailable",
        }
    }
}

pub(crate) struct HttpResponse {
    code: HttpStatus,
    content_type: &'static str,
    body: String,
}

impl HttpResponse {
    pub(super) fn ok(content_type: &'static str, body: String) -> Self {
        Self { code: HttpStatus::Ok, content_type, body }
    }

    pub(crate) fn text(code: HttpStatus, text: &str) -> Self {
        Self { code, content_type: "text/plain; charset=utf-8", body: format!("{text}\n") }
    }

    fn encode(&self, with_body: bool) -> Vec<u8> {
        format!(
            "HTTP/1.1 {}\r\nContent-Type: {}\r\nContent-Length: {}\r\nAllow: GET, HEAD\r\nCache-Control: no-store\r\n\
             X-Content-Type-Options: nosniff\r\nConnection: close\r\n\r\n{}",
            self.code.line(),
            self.content_type,
            self.body.len(),
            if with_body { &self.body } else { "" },
        )
        .into_bytes()
    }
}

pub(super) fn serve(listener: &TcpListener, route: impl Fn(&str) -> HttpResponse) {
    // The oldest connection comes first, which is also the order of their deadlines.
    let mut connections = VecDeque::<HttpConnection>::new();
    loop {
        wait(listener, &connections);
        connections.retain_mut(|connection| Instant::now() < connection.deadline && connection.step(&route));
        match listener.accept().and_then(|(stream, _)| HttpConnection::new(stream)) {
            Ok(connection) => {
                // The oldest gives way, so that clients which connect and say nothing cannot fail a probe.
                if connections.len() == ADMIN_CONNECTIONS {
                    connections.pop_front();
                }
                connections.push_back(connection);
            }
            Err(error) if is_transient(&error) => {}
            Err(error) => {
                tracing::warn!("admin.listen cannot accept a connection: {error}");
                thread::sleep(Duration::from_millis(100));
            }
        }
    }
}

fn wait(listener: &TcpListener, connections: &VecDeque<HttpConnection>) {
    let mut fds = vec![PollFd::new(listener.as_fd(), PollFlags::POLLIN)];
    fds.extend(connections.iter().map(|connection| {
        let writing = matches!(connection.state, HttpState::Writing { .. });
        PollFd::new(connection.stream.as_fd(), if writing { PollFlags::POLLOUT } else { PollFlags::POLLIN })
    }));
    let left = connections.front().map(|oldest| oldest.deadline.saturating_duration_since(Instant::now()));
    // An interrupted wait is only an early turn of the loop.
    let _ = poll(&mut fds, left.and_then(|left| left.try_into().ok()).unwrap_or(PollTimeout::NONE));
}

fn is_transient(error: &io::Error) -> bool {
    use io::ErrorKind::{ConnectionAborted, Interrupted, WouldBlock};
    matches!(error.kind(), WouldBlock | Interrupted | ConnectionAborted)
}

struct HttpConnection {
    stream: TcpStream,
    deadline: Instant,
    state: HttpState,
}

enum HttpState {
    Reading(Vec<u8>),
    Writing {
        response: Vec<u8>,
        sent: usize,
    },
    /// Closing with input unread would reset the connection and could lose the response, so the client closes first.
    Closing,
}

impl HttpConnection {
    fn new(stream: TcpStream) -> io::Result<Self> {
        stream.set_nonblocking(true)?;
        Ok(Self { stream, deadline: Instant::now() + ADMIN_TIMEOUT, state: HttpState::Reading(Vec::new()) })
    }

    /// Reads or writes once. Returns whether to keep the connection.
    fn step(&mut self, route: impl Fn(&str) -> HttpResponse) -> bool {
        self.transfer(route).map_or_else(|error| is_transient(&error), |moved| moved > 0)
    }

    fn transfer(&mut self, route: impl Fn(&str) -> HttpResponse) -> io::Result<usize> {
        let mut block = [0; ADMIN_REQUEST_BYTES];
        match &mut self.state {
            HttpState::Reading(request) => {
                let read = self.stream.read(&mut block[request.len()..])?;
                request.extend_from_slice(&block[request.len()..][..read]);
                if let Some(response) = answer(request, route) {
                    self.state = HttpState::Writing { response, sent: 0 };
                }
                Ok(read)
            }
            HttpState::Writing { response, sent } => {
                let written = self.stream.write(&response[*sent..])?;
                *sent += written;
                if *sent == response.len() {
                    self.state = HttpState::Closing;
                    self.stream.shutdown(Shutdown::Write)?;
                }
                Ok(written)
            }
            HttpState::Closing => self.stream.read(&mut block),
        }
    }
}

/// Returns `None` while the request is incomplete.
pub(crate) fn answer(bytes: &[u8], route: impl Fn(&str) -> HttpResponse) -> Option<Vec<u8>> {
    let mut headers = [httparse::EMPTY_HEADER; 64];
    let mut request = httparse::Request::new(&mut headers);
    let response = match request.parse(bytes) {
        Ok(httparse::Status::Partial) if bytes.len() < ADMIN_REQUEST_BYTES => return None,
        Ok(httparse::Status::Partial) | Err(httparse::Error::TooManyHeaders) => {
            HttpResponse::text(HttpStatus::TooLarge, "the request is too large")
        }
        Err(error) => HttpResponse::text(HttpStatus::BadRequest, &error.to_string()),
        Ok(_) if matches!(request.method, Some("GET" | "HEAD")) => {
            route(request.path.and_then(|target| target.split('?').next()).unwrap_or_default())
        }
        Ok(_) => HttpResponse::text(HttpStatus::NotAllowed, "this server is read-only"),
    };
    Some(response.encode(request.method != Some("HEAD")))
}
