//! One GET of `/status`, bounded in time and size.

use std::io::{self, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::time::Instant;

use crate::limits::{ADMIN_TIMEOUT, STATUS_BYTES};
use crate::metrics::json::StatusJson;

pub(super) fn status(address: &str) -> io::Result<StatusJson> {
    let mut stream = connect(address)?;
    // The request is HTTP/1.0, so that a proxy on the way does not answer in chunks.
    stream.write_all(format!("GET /status HTTP/1.0\r\nHost: {address}\r\n\r\n").as_bytes())?;
    let bytes = read_to_end(&mut stream)?;
    let foreign = |what: String| io::Error::other(format!("{what}; is that a consumer's admin.listen?"));
    let mut headers = [httparse::EMPTY_HEADER; 64];
    let mut response = httparse::Response::new(&mut headers);
    match (response.parse(&bytes), response.code) {
        (Ok(httparse::Status::Complete(body)), Some(200)) => serde_json::from_slice(&bytes[body..])
            .map_err(|error| foreign(format!("the answer is not a status ({error})"))),
        (Ok(httparse::Status::Complete(_)), Some(code)) => Err(foreign(format!("the answer is HTTP {code}"))),
        _ => Err(foreign("the answer is not HTTP".into())),
    }
}

fn connect(address: &str) -> io::Result<TcpStream> {
    let none = Err(io::Error::other("the name has no address"));
    address
        .to_socket_addrs()?
        .fold(none, |stream, to| stream.or_else(|_| TcpStream::connect_timeout(&to, ADMIN_TIMEOUT)))
}

fn read_to_end(stream: &mut TcpStream) -> io::Result<Vec<u8>> {
    let asked = Instant::now();
    let mut bytes = Vec::new();
    let mut block = [0; 16 * 1024];
    while let Some(left) = ADMIN_TIMEOUT.checked_sub(asked.elapsed()).filter(|left| !left.is_zero()) {
        stream.set_read_timeout(Some(left))?;
        match stream.read(&mut block) {
            Ok(0) => return Ok(bytes),
            Ok(read) if bytes.len() + read > STATUS_BYTES => {
                return Err(io::Error::other(format!("the answer is longer than {STATUS_BYTES} bytes")));
            }
            Ok(read) => bytes.extend_from_slice(&block[..read]),
            Err(error) if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) => {}
            Err(error) => return Err(error),
        }
    }
    Err(io::Error::other(format!("no answer within {ADMIN_TIMEOUT:?}")))
}
