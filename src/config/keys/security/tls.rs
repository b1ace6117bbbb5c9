//! The `ssl.*` keys.

use std::path::Path;

use super::secret::{Secret, optional_secret, secret};
use crate::config::key::{AnyKey, Key, keys};
use crate::config::kinds::{FilePath, Flag, OneOf, Verbatim};
use crate::config::reader::KeyReader;

keys! {
    TLS_KEYS = "TLS";
    CA_FILE: FilePath = "ssl.ca.location" | "ssl.truststore.location", FilePath, Unset, Value,
        "The CAs to trust: a PEM, DER, JKS or PKCS#12 file, or a directory of PEM files. Unset, or `probe`, the system's.";
    CA_PEM: Verbatim = "ssl.ca.pem" | "ssl.truststore.certificates", Verbatim("PEM text"), Unset, Nothing,
        "The same, inline.";
    CERTIFICATE_FILE: FilePath = "ssl.certificate.location", FilePath, Unset, Value,
        "This client's certificate chain, as PEM, for mutual TLS.";
    CERTIFICATE_PEM: Verbatim = "ssl.certificate.pem" | "ssl.keystore.certificate.chain", Verbatim("PEM text"),
        Unset, Nothing, "The same, inline.";
    KEY_FILE: FilePath = "ssl.key.location", FilePath, Unset, Value, "That certificate's private key, which may be encrypted.";
    KEY_PEM: Verbatim = "ssl.key.pem" | "ssl.keystore.key", Verbatim("PEM text"), Unset, Nothing,
        "The same, inline.";
    KEYSTORE: FilePath = "ssl.keystore.location", FilePath, Unset, Value,
        "One JKS, PKCS#12 or PEM file with both the chain and the key, for whichever the keys above do not give.";
    TRUSTSTORE_PASSWORD: Verbatim = "ssl.truststore.password", Verbatim("text"), Unset, Nothing,
        "Opens a PKCS#12 trust store. A JKS one is read without it, but then unchecked.";
    KEYSTORE_PASSWORD: Verbatim = "ssl.keystore.password", Verbatim("text"), Unset, Nothing, "Opens the key store.";
    KEY_PASSWORD: Verbatim = "ssl.key.password", Verbatim("text"), Unset, Nothing,
        "Decrypts the private key. Unset, the key store's password does.";
    VERIFY_HOSTNAME: OneOf<bool> = "ssl.endpoint.identification.algorithm",
        OneOf(&[(&["https"], true), (&["none", ""], false)]), Is("https"), Value,
        "`none`, or an empty value, accepts a trusted certificate for any host name.";
    VERIFY_CERTIFICATE: Flag = "enable.ssl.certificate.verification", Flag, Unset, Value,
        "`false` is refused: a broker's chain is always verified.";
}

#[derive(Clone, Debug)]
pub(crate) struct Tls {
    pub roots: Roots,
    pub identity: Option<ClientCertificate>,
    pub passwords: StorePasswords,
    /// False skips the name alone: the chain is always verified.
    pub verify_hostname: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Roots {
    System,
    /// A file is judged by its content, not by `ssl.truststore.type`. The path may also be a directory of PEM files.
    Given(Secret),
}

impl Roots {
    pub(super) fn new(given: Option<Secret>) -> Self {
        match given {
            Some(Secret::File(path)) if path == Path::new("probe") => Self::System,
            given => given.map_or(Self::System, Self::Given),
        }
    }
}

/// The client's certificate chain and private key. For `ssl.keystore.location` both are that one file, which is
/// judged by its content as a trust store is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct ClientCertificate {
    pub certificate: Secret,
    pub key: Secret,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct StorePasswords {
    pub trust_store: Option<Secret>,
    pub key_store: Option<Secret>,
    pub key: Option<Secret>,
}

pub(super) fn read(reader: &mut KeyReader<'_>) -> Tls {
    if reader.optional(VERIFY_CERTIFICATE) == Some(false) {
        let why = "certificates are always verified; name the cluster's authority in `ssl.ca.location`";
        reader.refuse(VERIFY_CERTIFICATE, why);
    }
    let roots = Roots::new(pem(reader, CA_FILE, CA_PEM));
    let store = reader.optional(KEYSTORE).map(Secret::File);
    let certificate = pem(reader, CERTIFICATE_FILE, CERTIFICATE_PEM).or(store.clone());
    let key = pem(reader, KEY_FILE, KEY_PEM).or(store);
    let given = |sources: [&'static AnyKey; 3]| sources.into_iter().find(|source| reader.is_set(source));
    match (given([CERTIFICATE_FILE, CERTIFICATE_PEM, KEYSTORE]), given([KEY_FILE, KEY_PEM, KEYSTORE])) {
        (Some(alone), None) => reader.refuse(alone, "needs its private key, in `ssl.key.location` or `ssl.key.pem`"),
        (None, Some(alone)) => {
            reader.refuse(alone, "needs its certificate, in `ssl.certificate.location` or `ssl.certificate.pem`");
        }
        _ => {}
    }
    // Java turns the check off with an empty value. A variable that happens to be empty must not.
    let emptied = reader.mention(VERIFY_HOSTNAME).is_some_and(|entry| entry.written.is_empty());
    Tls {
        roots,
        identity: certificate.zip(key).map(|(certificate, key)| ClientCertificate { certificate, key }),
        passwords: StorePasswords {
            trust_store: optional_secret(reader, TRUSTSTORE_PASSWORD),
            key_store: optional_secret(reader, KEYSTORE_PASSWORD),
            key: optional_secret(reader, KEY_PASSWORD),
        },
        verify_hostname: !emptied && reader.value(VERIFY_HOSTNAME),
    }
}

pub(super) fn pem(reader: &mut KeyReader<'_>, file: &Key<FilePath>, inline: &Key<Verbatim>) -> Option<Secret> {
    reader.refuse_both(inline, file, "give the file or the text");
    let text = match secret(reader, inline) {
        Some(Secret::Literal(text)) if !text.contains("-----BEGIN ") || !text.contains("-----END ") => {
            let why = "is not PEM text from `-----BEGIN` to `-----END`; in a properties file, end each line with `\\`";
            reader.refuse(inline, format!("{why}, or give a path in `{}`", file.name));
            None
        }
        other => other,
    };
    reader.optional(file).map(Secret::File).or(text)
}
