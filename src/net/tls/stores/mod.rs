//! Reads certificates and private keys from PEM, DER, JKS and PKCS#12. The content tells the format, not the name.

#[cfg(feature = "keystores")]
mod decrypt;
mod jks;
mod pem;
#[cfg(feature = "keystores")]
mod pkcs12;

use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::x509::{self, Certificate};
use crate::config::{Secret, StorePasswords};
use crate::net::secret;

/// What a file was named for.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Role {
    Roots,
    Certificate,
    Key,
    /// The file holds both the client's certificate and its key.
    KeyStore,
}

impl Role {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Roots => "CA certificate",
            Self::Certificate => "client certificate",
            Self::Key => "client key",
            Self::KeyStore => "key store",
        }
    }

    fn needs_keys(self) -> bool {
        matches!(self, Self::Key | Self::KeyStore)
    }
}

#[derive(Default)]
pub(super) struct StoreContents {
    pub certificates: Vec<CertificateDer<'static>>,
    /// This stays empty for a role that needs no key.
    pub keys: Vec<PrivateKeyDer<'static>>,
    /// Whether the certificates are an unordered set, as in JKS and PKCS#12, rather than one chain.
    pub is_key_store: bool,
}

/// The passwords that may open one file.
#[derive(PartialEq, Eq)]
pub(super) struct Passwords {
    store: Password,
    key: Password,
}

#[derive(Clone, PartialEq, Eq)]
struct Password {
    /// The setting to name in a message.
    setting: &'static str,
    /// A password that cannot be read is an error only for a file that needs it.
    text: Option<Result<String, String>>,
}

/// Why a file cannot be used. Each message follows the file's name, and none quotes its content.
#[derive(Debug, thiserror::Error)]
pub(super) enum StoreError {
    #[error("is damaged or cut short")]
    Damaged,
    #[error("is protected by a password; set {0}")]
    NeedsPassword(&'static str),
    #[error("cannot be opened with the password in {0}; the password is wrong, or the file is damaged")]
    WrongPassword(&'static str),
    #[error("needs a password, but {0}")]
    UnreadablePassword(String),
    #[error("holds no PEM certificate, and is not a JKS or PKCS#12 store with a certificate")]
    NoCertificate,
    #[error("holds no PEM private key, and is not a JKS or PKCS#12 store with a key")]
    NoKey,
    #[error(
        "is a JCEKS store, which is not supported; convert it with `keytool -importkeystore -srckeystore IN \
         -srcstoretype JCEKS -destkeystore OUT.p12`"
    )]
    Jceks,
    #[cfg(feature = "keystores")]
    #[error(
        "is protected with {0}, which is not supported; encrypt a key again with `openssl pkcs8 -topk8 -v2 aes256`, \
         or a store with `keytool -importkeystore`"
    )]
    UnsupportedProtection(String),
    #[cfg(not(feature = "keystores"))]
    #[error(
        "is a PKCS#12 store or an encrypted key, and this build lacks pinlane's Cargo feature `keystores`; turn that \
         on, or convert the file to PEM with `openssl pkcs12 -nodes` or `openssl pkey`"
    )]
    NeedsFeature,
}

impl From<der::Error> for StoreError {
    fn from(_: der::Error) -> Self {
        Self::Damaged
    }
}

impl Passwords {
    /// Where only one of a key store's two passwords is set, it serves for both.
    pub(super) fn read(passwords: &StorePasswords, role: Role) -> Self {
        if role == Role::Roots {
            return Self::single("ssl.truststore.password", passwords.trust_store.as_ref());
        }
        let store = Password::read("ssl.keystore.password", passwords.key_store.as_ref());
        let key = Password::read("ssl.key.password", passwords.key.as_ref());
        match (&store.text, &key.text) {
            (Some(_), None) => Self { key: store.clone(), store },
            (None, Some(_)) => Self { store: key.clone(), key },
            _ => Self { store, key },
        }
    }

    pub(super) fn single(setting: &'static str, password: Option<&Secret>) -> Self {
        let password = Password::read(setting, password);
        Self { store: password.clone(), key: password }
    }

    /// Opens a key with the key's password, or else with the store's, because keytool often makes them the same.
    fn open_key<T>(&self, open: impl Fn(&Password) -> Result<T, StoreError>) -> Result<T, StoreError> {
        open(&self.key).or_else(|error| open(&self.store).map_err(|_| error))
    }
}

impl Password {
    fn read(setting: &'static str, source: Option<&Secret>) -> Self {
        Self { setting, text: source.map(|source| secret::text(source, "password")) }
    }

    /// An unset password is the empty one, with which some tools protect a store.
    fn text(&self) -> Result<&str, StoreError> {
        match &self.text {
            None => Ok(""),
            Some(Ok(text)) => Ok(text),
            Some(Err(why)) => Err(StoreError::UnreadablePassword(why.clone())),
        }
    }

    /// Encodes the password as JKS and PKCS#12 hash it.
    fn utf16(&self) -> Result<Vec<u8>, StoreError> {
        Ok(self.text()?.encode_utf16().flat_map(u16::to_be_bytes).collect())
    }

    /// Returns the error for a file that this password has failed to open.
    fn refused(&self) -> StoreError {
        if self.text.is_some() {
            StoreError::WrongPassword(self.setting)
        } else {
            StoreError::NeedsPassword(self.setting)
        }
    }
}

/// Reads a file that must hold what its role calls for.
pub(super) fn open(bytes: &[u8], role: Role, passwords: &Passwords) -> Result<StoreContents, StoreError> {
    let contents = match bytes {
        [0xfe, 0xed, 0xfe, 0xed, ..] => jks::open(bytes, role, passwords)?,
        [0xce, 0xce, 0xce, 0xce, ..] => return Err(StoreError::Jceks),
        // An ASN.1 sequence that is short enough to be an elliptic-curve key opens with its version.
        [0x30, ..0x80, 2, 1, ..] => open_der(bytes, passwords)?,
        [0x30, length @ 0x80..=0x84, rest @ ..] => match rest.get(usize::from(length & 0x7f)..) {
            // PKCS#12 opens with its version, which is 3.
            Some([2, 1, 3, ..]) => pkcs12::open(bytes, role, passwords)?,
            _ => open_der(bytes, passwords)?,
        },
        _ => pem::open(bytes, role, passwords)?,
    };
    if role != Role::Key && contents.certificates.is_empty() {
        return Err(StoreError::NoCertificate);
    }
    if role.needs_keys() && contents.keys.is_empty() {
        return Err(StoreError::NoKey);
    }
    Ok(contents)
}

/// Reads one certificate or one key.
fn open_der(bytes: &[u8], passwords: &Passwords) -> Result<StoreContents, StoreError> {
    let mut contents = StoreContents::default();
    let fields = x509::elements(bytes)?;
    if Certificate::parse(bytes).is_some() {
        contents.certificates.push(bytes.to_vec().into());
    } else if let Ok(key) = PrivateKeyDer::try_from(bytes) {
        contents.keys.push(key.clone_key());
    } else if fields.len() == 2 {
        contents.keys.push(passwords.open_key(|password| decrypt::pkcs8_key(bytes, password))?);
    } else {
        return Err(StoreError::Damaged);
    }
    Ok(contents)
}

#[cfg(not(feature = "keystores"))]
mod decrypt {
    use super::{Password, PrivateKeyDer, StoreError};

    pub(super) fn pkcs8_key(_: &[u8], _: &Password) -> Result<PrivateKeyDer<'static>, StoreError> {
        Err(StoreError::NeedsFeature)
    }

    pub(super) fn openssl_key(_: &str, _: &[u8], _: &Password) -> Result<PrivateKeyDer<'static>, StoreError> {
        Err(StoreError::NeedsFeature)
    }
}

#[cfg(not(feature = "keystores"))]
mod pkcs12 {
    use super::{Passwords, Role, StoreContents, StoreError};

    pub(super) fn open(_: &[u8], _: Role, _: &Passwords) -> Result<StoreContents, StoreError> {
        Err(StoreError::NeedsFeature)
    }
}
