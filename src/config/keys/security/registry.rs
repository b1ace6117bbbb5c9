//! The schema registry's keys, in the spellings of Confluent's clients. They are read only where something decodes, so
//! a file that is shared with those clients does no harm elsewhere.

use super::oidc::{Endpoint, Grant, OidcSettings};
use super::sasl::Token;
use super::secret::{Secret, secret};
use super::tls::{ClientCertificate, Roots, StorePasswords, Tls};
use crate::config::key::keys;
use crate::config::kinds::{FilePath, OneOf, Parsed, Verbatim};
use crate::config::reader::KeyReader;
use crate::config::value::Value;

keys! {
    REGISTRY_KEYS = "Schema registry";
    URL: Parsed<Vec<Endpoint>> = "schema.registry.url", Parsed("a list of URLs", urls), Unset, Nothing,
        "The registry for [the `registry` format](formats.md#registry) and `RegistryDecoder`. They are tried in turn.";
    BASIC_SOURCE: OneOf<BasicSource> = "basic.auth.credentials.source" | "schema.registry.basic.auth.credentials.source",
        OneOf(&[
            (&["USER_INFO"], BasicSource::UserInfo),
            (&["URL"], BasicSource::Url),
            (&["SASL_INHERIT"], BasicSource::Sasl),
        ]),
        Unset, Value, "Where the user and password come from. Unset, the next key if that is set, or else the URL.";
    USER_INFO: Verbatim = "basic.auth.user.info" | "schema.registry.basic.auth.user.info", Verbatim("`USER:PASSWORD`"),
        Unset, Nothing, "The login for HTTP Basic.";
    BEARER_SOURCE: OneOf<BearerSource> = "bearer.auth.credentials.source",
        OneOf(&[
            (&["STATIC_TOKEN"], BearerSource::Static),
            (&["OAUTHBEARER"], BearerSource::TokenServer),
            (&["SASL_OAUTHBEARER_INHERIT"], BearerSource::Sasl),
        ]),
        Is("STATIC_TOKEN"), Value, "Where a bearer token comes from. It is sent in place of a user and password.";
    TOKEN: Verbatim = "bearer.auth.token", Verbatim("text"), Unset, Nothing, "The token for `STATIC_TOKEN`.";
    ISSUER: Verbatim = "bearer.auth.issuer.endpoint.url", Verbatim("a URL"), Unset, Nothing,
        "The token server for `OAUTHBEARER`. It is trusted as the registry is.";
    CLIENT_ID: Verbatim = "bearer.auth.client.id", Verbatim("text"), Unset, Written, "This client's id at that server.";
    CLIENT_SECRET: Verbatim = "bearer.auth.client.secret", Verbatim("text"), Unset, Nothing, "Its secret.";
    SCOPE: Verbatim = "bearer.auth.scope", Verbatim("text"), Unset, Written, "The scope to ask for.";
    CLUSTER: Verbatim = "bearer.auth.logical.cluster", Verbatim("text"), Unset, Written,
        "Sent with a token as `target-sr-cluster`.";
    POOL: Verbatim = "bearer.auth.identity.pool.id", Verbatim("text"), Unset, Written,
        "Sent with a token as `Confluent-Identity-Pool-Id`.";
    CA_FILE: FilePath = "schema.registry.ssl.ca.location" | "schema.registry.ssl.truststore.location", FilePath, Unset,
        Value, "The CAs to trust for the registry. Unset, the system's.";
    TRUSTSTORE_PASSWORD: Verbatim = "schema.registry.ssl.truststore.password", Verbatim("text"), Unset, Nothing,
        "Opens a PKCS#12 trust store.";
    CERTIFICATE_FILE: FilePath = "schema.registry.ssl.certificate.location" | "schema.registry.ssl.keystore.location",
        FilePath, Unset, Value, "This client's certificate chain, or a store with the chain and its key, for mutual TLS.";
    KEY_FILE: FilePath = "schema.registry.ssl.key.location", FilePath, Unset, Value,
        "The private key, if it is in a file of its own.";
    KEYSTORE_PASSWORD: Verbatim = "schema.registry.ssl.keystore.password", Verbatim("text"), Unset, Nothing,
        "Opens the key store.";
    KEY_PASSWORD: Verbatim = "schema.registry.ssl.key.password", Verbatim("text"), Unset, Nothing,
        "Decrypts the private key. Unset, the key store's password does.";
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum BasicSource {
    UserInfo,
    Url,
    Sasl,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum BearerSource {
    Static,
    TokenServer,
    Sasl,
}

#[cfg_attr(not(feature = "registry"), allow(dead_code, reason = "only the registry's client reads the settings"))]
pub(crate) struct RegistrySettings {
    pub urls: Vec<Endpoint>,
    pub credentials: RegistryCredentials,
    /// These go with a bearer token.
    pub headers: Vec<(&'static str, String)>,
    pub tls: Tls,
}

#[cfg_attr(not(feature = "registry"), allow(dead_code, reason = "only the registry's client reads the settings"))]
pub(crate) enum RegistryCredentials {
    /// The user and password in each URL, if it has them.
    Url,
    UserInfo(Secret),
    SaslPassword,
    Bearer(Token),
    SaslToken,
}

impl RegistrySettings {
    pub(crate) fn read(reader: &mut KeyReader<'_>) -> Self {
        if !reader.is_set(URL) {
            reader.refuse(URL, "is not set, so there is no schema registry to decode with");
        }
        let urls = reader.optional(URL).unwrap_or_default();
        let tls = read_tls(reader);
        let basic = read_basic(reader);
        let credentials = read_bearer(reader, &tls).unwrap_or(basic);
        let headers = [("target-sr-cluster", CLUSTER), ("Confluent-Identity-Pool-Id", POOL)].into_iter();
        let headers = headers.filter_map(|(name, key)| Some((name, reader.optional(key)?.trim().into()))).collect();
        Self { urls, credentials, headers, tls }
    }

    /// Notes each of the keys that is set, in a program that decodes nothing.
    pub(crate) fn note_unused(reader: &mut KeyReader<'_>) {
        for key in REGISTRY_KEYS.keys {
            reader.unused(key, "no format is `registry`, so only a handler's own `RegistryDecoder` would read it");
        }
    }
}

fn urls(value: &Value) -> Result<Vec<Endpoint>, String> {
    let parse = |url: &String| Endpoint::parse(url.trim_end_matches('/')).ok().filter(|it| !it.0.contains(['?', '#']));
    let urls: Option<Vec<_>> = value.list().iter().map(parse).collect();
    urls.filter(|urls| !urls.is_empty())
        .ok_or_else(|| "expected `https` or `http` URLs, in ASCII and with no spaces, `?` or `#`".into())
}

fn read_basic(reader: &mut KeyReader<'_>) -> RegistryCredentials {
    match (reader.optional(BASIC_SOURCE), secret(reader, USER_INFO)) {
        (Some(BasicSource::Sasl), _) => RegistryCredentials::SaslPassword,
        (Some(BasicSource::UserInfo) | None, Some(login)) => RegistryCredentials::UserInfo(login),
        (source, _) => {
            if source == Some(BasicSource::UserInfo) && !reader.is_set(USER_INFO) {
                reader.refuse(BASIC_SOURCE, format!("needs `{}`", USER_INFO.name));
            }
            RegistryCredentials::Url
        }
    }
}

fn read_bearer(reader: &mut KeyReader<'_>, tls: &Tls) -> Option<RegistryCredentials> {
    let token = secret(reader, TOKEN);
    let server = (reader.optional(ISSUER), secret(reader, CLIENT_ID), secret(reader, CLIENT_SECRET));
    let scope = reader.optional(SCOPE).map(|scope| scope.trim().into());
    let token = match (reader.value(BEARER_SOURCE), server) {
        (BearerSource::Static, _) => Token::Stored(token?),
        (BearerSource::Sasl, _) => return Some(RegistryCredentials::SaslToken),
        (BearerSource::TokenServer, (Some(url), Some(id), Some(secret))) => Token::Oidc(Box::new(OidcSettings {
            endpoint: Endpoint::parse(url.trim()).map_err(|why| reader.refuse(ISSUER, why)).ok()?,
            grant: Grant::ClientSecret { id, secret, url_encode: false },
            scope,
            roots: tls.roots.clone(),
            trust_store_password: tls.passwords.trust_store.clone(),
        })),
        (BearerSource::TokenServer, _) => {
            let needed = format!("needs `{}`, `{}` and `{}`", ISSUER.name, CLIENT_ID.name, CLIENT_SECRET.name);
            reader.refuse(BEARER_SOURCE, needed);
            return None;
        }
    };
    Some(RegistryCredentials::Bearer(token))
}

fn read_tls(reader: &mut KeyReader<'_>) -> Tls {
    let certificate = reader.optional(CERTIFICATE_FILE).map(Secret::File);
    let key = reader.optional(KEY_FILE).map(Secret::File);
    if key.is_some() && certificate.is_none() {
        reader.refuse(KEY_FILE, format!("needs its certificate, in `{}`", CERTIFICATE_FILE.name));
    }
    Tls {
        roots: Roots::new(reader.optional(CA_FILE).map(Secret::File)),
        identity: certificate
            .map(|certificate| ClientCertificate { key: key.unwrap_or(certificate.clone()), certificate }),
        passwords: StorePasswords {
            trust_store: secret(reader, TRUSTSTORE_PASSWORD),
            key_store: secret(reader, KEYSTORE_PASSWORD),
            key: secret(reader, KEY_PASSWORD),
        },
        verify_hostname: true,
    }
}
