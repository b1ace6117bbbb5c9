//! `security.protocol`, which turns TLS and SASL on.
//!
//! The settings say where credentials are. `net` reads them each time it connects.

mod aws;
mod jaas;
mod kerberos;
mod login_module;
mod oidc;
mod registry;
mod sasl;
mod secret;
mod tls;

#[cfg(feature = "aws")]
pub(crate) use self::aws::{AwsAccessKey, AwsRole, AwsSettings};
pub(super) use self::kerberos::KERBEROS_KEYS;
#[cfg(feature = "kerberos")]
pub(crate) use self::kerberos::KerberosSettings;
pub(super) use self::oidc::OIDC_KEYS;
#[cfg(feature = "oauth")]
pub(crate) use self::oidc::{Assertion, AssertionSettings, Endpoint, Grant, JwtAlgorithm, OidcSettings};
pub(super) use self::registry::REGISTRY_KEYS;
#[cfg(feature = "registry")]
pub(crate) use self::registry::RegistryCredentials;
pub(crate) use self::registry::RegistrySettings;
pub(crate) use self::sasl::{PasswordLogin, SASL_KEYS, Sasl, ScramHash, Token, TokenProvider};
pub(crate) use self::secret::Secret;
pub(crate) use self::tls::{ClientCertificate, Roots, StorePasswords, TLS_KEYS, Tls, VERIFY_HOSTNAME};
use crate::config::key::keys;
use crate::config::kinds::OneOf;
use crate::config::reader::KeyReader;
use crate::ids::Address;

keys! {
    PROTOCOL_KEYS = "Security";
    SECURITY_PROTOCOL: OneOf<Protocol> = "security.protocol", PROTOCOLS, Is("PLAINTEXT"), Value,
        "Whether connections use TLS, SASL or both.";
}

/// `security.protocol` and what goes with it. The default is plaintext.
#[derive(Clone, Debug, Default)]
pub(crate) struct Security {
    pub tls: Option<Tls>,
    pub sasl: Option<Sasl>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Protocol {
    pub tls: bool,
    pub sasl: bool,
}

pub(super) const PROTOCOLS: OneOf<Protocol> = OneOf(&[
    (&["PLAINTEXT"], Protocol { tls: false, sasl: false }),
    (&["SSL", "TLS"], Protocol { tls: true, sasl: false }),
    (&["SASL_PLAINTEXT"], Protocol { tls: false, sasl: true }),
    (&["SASL_SSL", "SASL_TLS"], Protocol { tls: true, sasl: true }),
]);

pub(super) fn read(reader: &mut KeyReader<'_>, provider: Option<&TokenProvider>, broker: Option<&Address>) -> Security {
    let protocol = match reader.optional(SECURITY_PROTOCOL) {
        Some(protocol) => protocol,
        None if reader.is_set(SECURITY_PROTOCOL) => return Security::default(),
        None => reader.value(SECURITY_PROTOCOL),
    };
    if !protocol.tls {
        for key in TLS_KEYS.keys {
            reader.unused(key, "`security.protocol` is neither SSL nor SASL_SSL, so nothing is encrypted");
        }
    }
    if !protocol.sasl {
        for section in [&SASL_KEYS, &OIDC_KEYS, &KERBEROS_KEYS] {
            sasl::note_unused(
                reader,
                section,
                "`security.protocol` is neither SASL_SSL nor SASL_PLAINTEXT, so there is no login",
            );
        }
    }
    let tls = protocol.tls.then(|| tls::read(reader));
    let sasl = if protocol.sasl { sasl::read(reader, provider, broker) } else { None };
    match &sasl {
        Some(Sasl::OAuthBearer { .. }) => {}
        _ if provider.is_some() => reader.note(sasl::MECHANISM, "is not OAUTHBEARER, so the token provider is unused"),
        _ => {}
    }
    Security { tls, sasl }
}
