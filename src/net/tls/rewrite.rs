//! Lets webpki verify the certificates that Kafka's set-up scripts make, although it reads only those of the Web.
//!
//! Rather than check such a certificate by other rules, pinlane gives webpki a copy that says the same in the Web's
//! form. webpki then applies every check of its own: the path, the dates, the constraints, the purpose and the name.
//! The issuer's signature covers the original bytes, so [`OriginalSignature`] checks it against those.

use std::net::IpAddr;

use der::asn1::{AnyRef, Ia5String, OctetString};
use der::oid::db::rfc5280::{ID_CE_BASIC_CONSTRAINTS, ID_CE_SUBJECT_ALT_NAME};
use der::{Decode, Encode};
use rustls::pki_types::{AlgorithmIdentifier, CertificateDer, InvalidSignature, SignatureVerificationAlgorithm};
use x509_cert::ext::Extension;
use x509_cert::ext::pkix::SubjectAltName;
use x509_cert::ext::pkix::name::GeneralName;

use super::x509::{self, Certificate};

/// The DER of the integer 2, which stands for X.509 version 3.
const VERSION_3: &[u8] = &[2, 1, 2];

/// What the copy may change, besides saying version 3 for version 1.
#[derive(Clone, Copy, Default)]
pub(super) struct Allowances {
    /// A certificate with no alternative name gets its common name as one.
    pub common_name: bool,
    /// The certificate loses its claim to be a CA. This is for one that the user trusts directly.
    pub drop_ca_claim: bool,
}

#[derive(Debug)]
pub(super) struct Rewritten {
    pub der: CertificateDer<'static>,
    /// The part of the copy that a signature would cover.
    signed_part: Vec<u8>,
    /// The part of the original that its signature does cover.
    original_signed_part: Vec<u8>,
}

impl Rewritten {
    /// Returns `None` if the certificate needs no change or cannot be parsed. webpki then judges the original.
    pub(super) fn new(der: &[u8], allowances: Allowances) -> Option<Self> {
        let certificate = Certificate::parse(der)?;
        let mut extensions = certificate.extensions().to_vec();
        if certificate.is_version_1() && !extensions.is_empty() {
            return None;
        }
        if allowances.drop_ca_claim {
            extensions.retain(|extension| extension.extn_id != ID_CE_BASIC_CONSTRAINTS);
        }
        if allowances.common_name && !certificate.has_alternative_names() {
            extensions.extend(certificate.common_name().and_then(alternative_name));
        }
        if !certificate.is_version_1() && extensions == certificate.extensions() {
            return None;
        }
        Self::with_extensions(der, &certificate, &extensions).ok()
    }

    fn with_extensions(der: &[u8], certificate: &Certificate, extensions: &[Extension]) -> der::Result<Self> {
        let [signed_part, algorithm, signature] = x509::exact_elements(der)?;
        let original_signed_part = signed_part.to_der()?;
        let encoded_extensions = extensions.to_vec().to_der()?;

        let mut fields = x509::elements(&original_signed_part)?;
        if certificate.is_version_1() {
            fields.insert(0, x509::explicit(0, VERSION_3)?);
        }
        if !certificate.extensions().is_empty() {
            fields.pop();
        }
        if !extensions.is_empty() {
            fields.push(x509::explicit(3, &encoded_extensions)?);
        }
        let signed_part = fields.to_der()?;
        let der = vec![AnyRef::from_der(&signed_part)?, algorithm, signature].to_der()?;
        Ok(Self { der: der.into(), signed_part, original_signed_part })
    }
}

/// Makes the extension that lists `host`. As in Java and OpenSSL, a common name never stands for an IP address.
fn alternative_name(host: &str) -> Option<Extension> {
    let is_host_name = host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._*".contains(&byte));
    if !is_host_name || host.parse::<IpAddr>().is_ok() {
        return None;
    }
    let names = SubjectAltName(vec![GeneralName::DnsName(Ia5String::new(host).ok()?)]);
    let extn_value = OctetString::new(names.to_der().ok()?).ok()?;
    Some(Extension { extn_id: ID_CE_SUBJECT_ALT_NAME, critical: false, extn_value })
}

/// A signature algorithm that checks the original certificate's bytes where webpki presents the copy's.
#[derive(Debug)]
pub(super) struct OriginalSignature<'a> {
    pub algorithm: &'a dyn SignatureVerificationAlgorithm,
    pub rewritten: &'a Rewritten,
}

impl SignatureVerificationAlgorithm for OriginalSignature<'_> {
    fn verify_signature(&self, public_key: &[u8], message: &[u8], signature: &[u8]) -> Result<(), InvalidSignature> {
        let is_the_copy = message == self.rewritten.signed_part;
        let signed = if is_the_copy { &self.rewritten.original_signed_part } else { message };
        self.algorithm.verify_signature(public_key, signed, signature)
    }

    fn public_key_alg_id(&self) -> AlgorithmIdentifier {
        self.algorithm.public_key_alg_id()
    }

    fn signature_alg_id(&self) -> AlgorithmIdentifier {
        self.algorithm.signature_alg_id()
    }
}
