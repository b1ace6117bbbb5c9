//! The keys that the `postgres` and `http` sinks share.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use crate::config::declare::{FilePath, KeyReader, Parsed, Value, keys};

keys! {
    KEYS = "The `postgres` and `http` sinks";
    URL: Parsed<HiddenText> = "sink.url", Parsed("a URL", url), Unset, Nothing,
        "The [database](sinks.md#connecting) or the [endpoint](sinks.md#http). Required.";
    CA: FilePath = "sink.ssl.ca.location", FilePath, Unset, Value,
        "The PEM certificates of the CAs that may vouch for that server. Unset, the system's.";
    CERTIFICATE: FilePath = "sink.ssl.certificate.location", FilePath, Unset, Value,
        "A client certificate in PEM, for a server that asks for one.";
    PRIVATE_KEY: FilePath = "sink.ssl.key.location", FilePath, Unset, Value, "Its unencrypted private key in PEM.";
}

/// Text that may hold a secret, and that `Debug` therefore leaves out.
#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) struct HiddenText(pub String);

impl fmt::Debug for HiddenText {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("(hidden)")
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct SinkTlsFiles {
    pub ca: Option<PathBuf>,
    pub certificate: Option<PathBuf>,
    pub key: Option<PathBuf>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct RemoteSettings {
    pub url: HiddenText,
    pub tls: SinkTlsFiles,
    /// `sink.timeout.ms`
    pub timeout: Duration,
}

pub(crate) fn read(reader: &mut KeyReader<'_>, timeout: Duration) -> RemoteSettings {
    let url = reader.optional(URL).unwrap_or_default();
    let ca = reader.optional(CA);
    let tls = SinkTlsFiles { ca, certificate: reader.optional(CERTIFICATE), key: reader.optional(PRIVATE_KEY) };
    RemoteSettings { url, tls, timeout }
}

fn url(value: &Value) -> Result<HiddenText, String> {
    let text = value.single()?;
    if text.starts_with(['"', '\'']) || text.contains(char::is_whitespace) {
        return Err("a URL has no quotes, spaces or comment; write a space as %20".into());
    }
    Ok(HiddenText(text.into()))
}
