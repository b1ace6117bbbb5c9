//! Turns `sink.url` into a way to connect. No message repeats the URL, which may hold a password.

use std::path::PathBuf;

use percent_encoding::percent_decode_str;
use tokio_postgres::config::{Config, Host, SslMode};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::keys::PostgresSettings;
use crate::sink::remote::retry::describe_chain;
use crate::sink::remote::tls::{CertificateCheck, client_config};

/// What all workers know of the database before they connect.
pub(crate) struct PostgresTarget {
    pub(super) settings: PostgresSettings,
    pub(super) config: Config,
    pub(super) tls: MakeRustlsConnect,
    /// The hosts and ports, for messages.
    pub address: String,
}

impl PostgresTarget {
    pub(crate) fn new(settings: &PostgresSettings) -> Result<Self, String> {
        let url = settings.remote.url.0.as_str();
        if !url.starts_with("postgres://") && !url.starts_with("postgresql://") {
            return Err("sink.url: expected postgres://USER@HOST:PORT/DATABASE".into());
        }
        let (base, query) = url.split_once('?').unwrap_or((url, ""));
        if base.matches('@').count() > 1 || query.contains('@') {
            return Err("sink.url: write `@` as %40 and `?` as %3F in a name or password, or use sink.password".into());
        }

        // The client knows only some of libpq's parameters for TLS, so all of them are taken out here.
        let mut files = settings.remote.tls.clone();
        let mut mode = None;
        let mut others = Vec::new();
        for parameter in query.split('&').filter(|parameter| !parameter.is_empty()) {
            let (name, value) = parameter.split_once('=').unwrap_or((parameter, ""));
            let path = || Some(PathBuf::from(&*percent_decode_str(value).decode_utf8_lossy()));
            match name {
                "sslmode" => mode = Some(value),
                "sslrootcert" if value == "system" => mode = mode.or(Some("verify-full")),
                "sslrootcert" => files.ca = path(),
                "sslcert" => files.certificate = path(),
                "sslkey" => files.key = path(),
                _ => others.push(parameter),
            }
        }
        let (ssl_mode, check) = tls_mode(mode, files.ca.is_some())?;
        let mut config: Config = format!("{base}?{}", others.join("&"))
            .parse()
            .map_err(|error| format!("sink.url: {}", describe_chain(&error)))?;
        if config.get_hosts().is_empty() {
            return Err("sink.url: it names no host".into());
        }
        config.ssl_mode(ssl_mode);
        if let Some(password) = &settings.password {
            config.password(&password.0);
        }
        if config.get_application_name().is_none() {
            config.application_name("pinlane");
        }
        if config.get_connect_timeout().is_none() {
            // With several hosts, a silent one must leave time for the next.
            config.connect_timeout(settings.remote.timeout / config.get_hosts().len() as u32);
        }
        let mut tls = client_config(&files, check)?;
        tls.alpn_protocols = vec![b"postgresql".to_vec()];
        Ok(Self { settings: settings.clone(), address: address(&config), config, tls: MakeRustlsConnect::new(tls) })
    }
}

/// Follows libpq, except that naming a CA without a mode asks for the full check.
fn tls_mode(mode: Option<&str>, has_ca: bool) -> Result<(SslMode, CertificateCheck), String> {
    let lenient = if has_ca { CertificateCheck::Issuer } else { CertificateCheck::Nothing };
    Ok(match mode.unwrap_or(if has_ca { "verify-full" } else { "prefer" }) {
        "disable" => (SslMode::Disable, CertificateCheck::Nothing),
        "allow" | "prefer" => (SslMode::Prefer, lenient),
        "require" => (SslMode::Require, lenient),
        "verify-ca" if has_ca => (SslMode::Require, CertificateCheck::Issuer),
        // Anyone can get a certificate from one of the system's CAs.
        "verify-ca" => return Err("sink.url: sslmode=verify-ca needs sslrootcert or sink.ssl.ca.location".into()),
        "verify-full" => (SslMode::Require, CertificateCheck::IssuerAndName),
        _ => return Err("sink.url: sslmode is not disable, prefer, require, verify-ca or verify-full".into()),
    })
}

fn address(config: &Config) -> String {
    let ports = config.get_ports();
    let describe = |(index, host): (usize, &Host)| match host {
        Host::Tcp(name) => format!("{name}:{}", ports.get(index).or(ports.first()).unwrap_or(&5432)),
        Host::Unix(directory) => directory.display().to_string(),
    };
    config.get_hosts().iter().enumerate().map(describe).collect::<Vec<_>>().join(",")
}
