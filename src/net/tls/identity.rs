//! Pairs each of the client's private keys with its certificate chain, and picks the pair that a broker asks for.

use std::sync::Arc;

use der::Encode;
use der::asn1::BitStringRef;
use rustls::SignatureScheme;
use rustls::client::ResolvesClientCert;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SigningKey};

use super::crypto_provider;
use super::explain::SUPPORTED_KEYS;
use super::stores::StoreContents;
use super::x509::{self, Certificate};

/// At least one identity. Only a key store can hold more.
#[derive(Debug)]
pub(super) struct ClientIdentities(Vec<ClientIdentity>);

#[derive(Debug)]
struct ClientIdentity {
    key: Arc<CertifiedKey>,
    /// The names of the CAs along the chain, in DER.
    issuers: Vec<Vec<u8>>,
}

type ParsedChain<'a> = Vec<(&'a CertificateDer<'static>, Certificate)>;

impl ClientIdentities {
    pub(super) fn new(store: &StoreContents, keys: &[PrivateKeyDer<'static>]) -> Result<Self, String> {
        let parse = |der| Some((der, Certificate::parse(CertificateDer::as_ref(der))?));
        let certificates: Option<ParsedChain<'_>> = store.certificates.iter().map(parse).collect();
        let certificates = certificates.ok_or("a client certificate is not well-formed X.509")?;

        let identities: Vec<_> = keys.iter().filter_map(|key| pair(key, &certificates, store.is_key_store)).collect();
        if !identities.is_empty() {
            return Ok(Self(identities));
        }
        let is_usable = |key| load(PrivateKeyDer::clone_key(key)).is_some();
        let unsupported = certificates.iter().find_map(|(_, certificate)| certificate.unsupported_key());
        Err(match unsupported {
            Some(kind) if !keys.iter().any(is_usable) => {
                format!(
                    "the client certificate has {kind}, which is not supported; make it again with {SUPPORTED_KEYS}"
                )
            }
            _ => "the client key does not belong to the client certificate".into(),
        })
    }
}

/// Finds the certificate that `key` belongs to, and the chain above it.
fn pair(key: &PrivateKeyDer<'static>, certificates: &ParsedChain<'_>, is_key_store: bool) -> Option<ClientIdentity> {
    let complete_key = load(key.clone_key());
    let mut matches = Vec::new();
    for (index, (_, certificate)) in certificates.iter().enumerate() {
        let signer = complete_key.clone().or_else(|| load(with_public_key(key, certificate.public_key())?));
        let belongs = |signer: &Arc<dyn SigningKey>| {
            signer.public_key().is_some_and(|info| *info == *certificate.public_key_info())
        };
        if let Some(signer) = signer.filter(belongs) {
            matches.push((index, signer));
        }
    }
    // A store may still hold the self-signed certificate that keytool made with the key.
    let (leaf, signer) = matches.into_iter().min_by_key(|(index, _)| certificates[*index].1.is_self_issued())?;

    let mut chain = vec![leaf];
    if is_key_store {
        while let Some(issuer) = next_issuer(certificates, &chain) {
            chain.push(issuer);
        }
    } else {
        chain.extend((0..certificates.len()).filter(|&index| index != leaf));
    }
    let issuers = chain.iter().filter_map(|&index| certificates[index].1.issuer().to_der().ok()).collect();
    let chain = chain.iter().map(|&index| certificates[index].0.clone()).collect();
    Some(ClientIdentity { key: Arc::new(CertifiedKey::new(chain, signer)), issuers })
}

/// Finds the certificate that follows `chain` in a key store, which holds other chains too and in any order.
fn next_issuer(certificates: &ParsedChain<'_>, chain: &[usize]) -> Option<usize> {
    let (_, last) = &certificates[*chain.last()?];
    if last.is_self_issued() {
        return None;
    }
    (0..certificates.len()).find(|index| !chain.contains(index) && certificates[*index].1.subject() == last.issuer())
}

pub(super) fn load(key: PrivateKeyDer<'static>) -> Option<Arc<dyn SigningKey>> {
    crypto_provider().key_provider.load_private_key(key).ok()
}

/// Java writes an elliptic-curve key without its public half, and ring needs both. This adds the half from a
/// certificate. ring then checks that the two belong together.
fn with_public_key(key: &PrivateKeyDer<'_>, public_key: &[u8]) -> Option<PrivateKeyDer<'static>> {
    let PrivateKeyDer::Pkcs8(key) = key else { return None };
    let private_key = x509::elements(key.secret_pkcs8_der()).ok()?.get(2)?.value();
    let [version, scalar, ..] = x509::elements(private_key).ok()?[..] else { return None };
    let public_key = BitStringRef::from_bytes(public_key).ok()?.to_der().ok()?;
    let complete = vec![version, scalar, x509::explicit(1, &public_key).ok()?].to_der().ok()?;
    Some(PrivateKeyDer::Sec1(complete.into()))
}

impl ResolvesClientCert for ClientIdentities {
    /// Prefers an identity under a CA that the broker names. Otherwise it offers the first, and the broker decides.
    fn resolve(&self, accepted_issuers: &[&[u8]], _schemes: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        let is_accepted = |issuer: &Vec<u8>| accepted_issuers.contains(&issuer.as_slice());
        let accepted = self.0.iter().find(|identity| identity.issuers.iter().any(is_accepted));
        accepted.or(self.0.first()).map(|identity| identity.key.clone())
    }

    fn has_certs(&self) -> bool {
        true
    }
}
