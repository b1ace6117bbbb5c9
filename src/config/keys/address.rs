//! `host:port`, as the various clients write it.

use std::net::Ipv6Addr;

use crate::config::text::quoted;
use crate::config::value::Value;
use crate::ids::Address;

const KAFKA_PORT: u16 = 9092;
/// The longest name that DNS can carry.
const MAX_HOST_BYTES: usize = 253;

pub(crate) struct Server {
    /// What stood before `://`, in upper case: a security protocol, or any other name of a listener.
    pub listener: Option<String>,
    pub address: Address,
}

pub(super) fn servers(value: &Value) -> Result<Vec<Server>, String> {
    if value.text.contains('@') {
        return Err("an address holds no credentials; set `sasl.username` and `sasl.password`".into());
    }
    let servers: Vec<_> = value.list().iter().flat_map(|item| item.split_whitespace()).map(server).collect();
    if servers.is_empty() {
        return Err("names no broker; write `host:port`".into());
    }
    servers.into_iter().collect()
}

fn server(text: &str) -> Result<Server, String> {
    let (listener, rest) = match text.split_once("://") {
        Some((listener, rest)) => (Some(listener.to_ascii_uppercase()), rest.trim_end_matches('/')),
        None => (None, text),
    };
    if matches!(listener.as_deref(), Some("HTTP" | "HTTPS")) {
        return Err(format!("{} is a web address; give a Kafka broker's `host:port`", quoted(text)));
    }
    match host_and_port(rest)? {
        (_, Some(0)) => Err(format!("{}: a broker's port is from 1 to 65535", quoted(text))),
        (host, port) => Ok(Server { listener, address: Address { host, port: port.unwrap_or(KAFKA_PORT) } }),
    }
}

/// A port alone means loopback.
pub(super) fn listen(value: &Value) -> Result<Address, String> {
    let text = value.single()?;
    if let Ok(port) = text.parse() {
        return Ok(Address { host: "127.0.0.1".into(), port });
    }
    if text.strip_prefix(':').is_some_and(|port| port.parse::<u16>().is_ok()) {
        return Err(format!("write `127.0.0.1{text}` for this machine alone, or `0.0.0.0{text}` for every interface"));
    }
    let (host, port) = host_and_port(text.strip_prefix("http://").unwrap_or(text).trim_end_matches('/'))?;
    Ok(Address { host, port: port.ok_or_else(|| format!("{} has no port; write `host:port`", quoted(text)))? })
}

fn host_and_port(text: &str) -> Result<(String, Option<u16>), String> {
    let malformed = || format!("expected `host:port`, not {}", quoted(text));
    let (host, port) = if let Some(bracketed) = text.strip_prefix('[') {
        let (host, rest) = bracketed.split_once(']').ok_or_else(malformed)?;
        let without_zone = host.split_once('%').map_or(host, |(address, _)| address);
        without_zone.parse::<Ipv6Addr>().map_err(|_| format!("{} is not an IPv6 address", quoted(host)))?;
        (host, if rest.is_empty() { None } else { Some(rest.strip_prefix(':').ok_or_else(malformed)?) })
    } else if text.matches(':').count() > 1 {
        return Err(format!("{}; commas go between brokers, and brackets round IPv6: `[::1]:9092`", malformed()));
    } else {
        let (host, port) = text.split_once(':').map_or((text, None), |(host, port)| (host, Some(port)));
        let is_name = host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
        // A number alone is a port that has lost its host.
        if !is_name || host.bytes().all(|byte| byte.is_ascii_digit()) {
            return Err(malformed());
        }
        (host, port)
    };
    if host.len() > MAX_HOST_BYTES {
        return Err(malformed());
    }
    let port = port.map(|port| port.parse().map_err(|_| format!("{}: a port is a number up to 65535", quoted(text))));
    Ok((host.into(), port.transpose()?))
}
