//! Answers questions about one certificate. Nothing here decides whether to trust it.

use std::net::IpAddr;

use der::asn1::{AnyRef, ObjectIdentifier, UintRef};
use der::oid::db::{rfc4519, rfc5280, rfc5912, rfc8410};
use der::{Decode, Encode, Tag, Tagged};
use x509_cert::certificate::{CertificateInner, Raw, TbsCertificateInner, Version};
use x509_cert::ext::Extension;
use x509_cert::ext::pkix::name::GeneralName;
use x509_cert::ext::pkix::{BasicConstraints, KeyUsage, SubjectAltName};
use x509_cert::name::Name;

/// ring verifies no signature from a smaller RSA key.
const MIN_RSA_BITS: usize = 2048;

pub(super) struct Certificate(CertificateInner<Raw>);

impl Certificate {
    pub(super) fn parse(der: &[u8]) -> Option<Self> {
        CertificateInner::from_der(der).ok().map(Self)
    }

    fn fields(&self) -> &TbsCertificateInner<Raw> {
        self.0.tbs_certificate()
    }

    pub(super) fn is_version_1(&self) -> bool {
        self.fields().version() == Version::V1
    }

    pub(super) fn extensions(&self) -> &[Extension] {
        self.fields().extensions().map_or(&[], Vec::as_slice)
    }

    pub(super) fn issuer(&self) -> &Name {
        self.fields().issuer()
    }

    pub(super) fn subject(&self) -> &Name {
        self.fields().subject()
    }

    pub(super) fn is_self_issued(&self) -> bool {
        self.issuer() == self.subject()
    }

    /// Whether the certificate declares that its key signs other certificates. One of version 1 cannot declare
    /// anything, so it counts if it is a root, as it does in OpenSSL and Java.
    pub(super) fn is_authority(&self) -> bool {
        if self.is_version_1() {
            return self.is_self_issued();
        }
        match self.fields().get_extension::<BasicConstraints>() {
            Ok(Some((_, constraints))) => constraints.ca,
            Ok(None) => {
                matches!(self.fields().get_extension::<KeyUsage>(), Ok(Some((_, usage))) if usage.key_cert_sign())
            }
            Err(_) => false,
        }
    }

    pub(super) fn has_alternative_names(&self) -> bool {
        self.extensions().iter().any(|extension| extension.extn_id == rfc5280::ID_CE_SUBJECT_ALT_NAME)
    }

    /// Lists the DNS names and IP addresses among the alternative names.
    pub(super) fn alternative_names(&self) -> Vec<String> {
        let Ok(Some((_, SubjectAltName(names)))) = self.fields().get_extension() else { return Vec::new() };
        let as_text = |name: &GeneralName| match name {
            GeneralName::DnsName(name) => Some(name.to_string()),
            GeneralName::IpAddress(bytes) => ip_address(bytes.as_bytes()).map(|address| address.to_string()),
            _ => None,
        };
        names.iter().filter_map(as_text).collect()
    }

    /// Returns the last common name, which is the most specific one.
    pub(super) fn common_name(&self) -> Option<&str> {
        let name = &self.subject().iter().filter(|attribute| attribute.oid == rfc4519::CN).last()?.value;
        let is_text =
            matches!(name.tag(), Tag::Utf8String | Tag::PrintableString | Tag::Ia5String | Tag::TeletexString);
        str::from_utf8(name.value()).ok().filter(|_| is_text)
    }

    /// Returns the whole SubjectPublicKeyInfo, in DER.
    pub(super) fn public_key_info(&self) -> Vec<u8> {
        self.fields().subject_public_key_info().to_der().unwrap_or_default()
    }

    pub(super) fn public_key(&self) -> &[u8] {
        self.fields().subject_public_key_info().subject_public_key.raw_bytes()
    }

    /// Names the certificate's kind of key, if it is one that pinlane cannot use.
    pub(super) fn unsupported_key(&self) -> Option<String> {
        let algorithm = &self.fields().subject_public_key_info().algorithm;
        match algorithm.oid {
            rfc5912::RSA_ENCRYPTION => {
                let [modulus, _exponent] = exact_elements(self.public_key()).ok()?;
                let bits = modulus.decode_as::<UintRef<'_>>().ok()?.as_bytes().len() * 8;
                (bits < MIN_RSA_BITS).then(|| format!("an RSA key of {bits} bits"))
            }
            rfc5912::ID_EC_PUBLIC_KEY => {
                let curve = algorithm.parameters.as_ref().and_then(|curve| curve.decode_as::<ObjectIdentifier>().ok());
                match curve {
                    Some(rfc5912::SECP_256_R_1 | rfc5912::SECP_384_R_1) => None,
                    Some(rfc5912::SECP_521_R_1) => Some("a P-521 key".into()),
                    _ => Some("a key on an unusual elliptic curve".into()),
                }
            }
            rfc8410::ID_ED_25519 => None,
            rfc8410::ID_ED_448 => Some("an Ed448 key".into()),
            rfc5912::ID_DSA => Some("a DSA key".into()),
            rfc5912::ID_RSASSA_PSS => Some("a key that is restricted to RSA-PSS".into()),
            other => Some(format!("a key of the kind {other}")),
        }
    }

    /// Names the algorithm that signed the certificate, if it is a well-known one that pinlane cannot check.
    pub(super) fn unsupported_signature(&self) -> Option<&'static str> {
        const ECDSA_WITH_SHA_1: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.10045.4.1");
        match self.0.signature_algorithm().oid {
            rfc5912::SHA_1_WITH_RSA_ENCRYPTION | rfc5912::DSA_WITH_SHA_1 | ECDSA_WITH_SHA_1 => Some("SHA-1"),
            rfc5912::MD_5_WITH_RSA_ENCRYPTION => Some("MD5"),
            rfc5912::ECDSA_WITH_SHA_512 => Some("ECDSA and SHA-512"),
            _ => None,
        }
    }
}

fn ip_address(bytes: &[u8]) -> Option<IpAddr> {
    <[u8; 4]>::try_from(bytes).map(IpAddr::from).or(<[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok()
}

/// Splits a DER sequence into its elements.
pub(super) fn elements(sequence: &[u8]) -> der::Result<Vec<AnyRef<'_>>> {
    Vec::from_der(sequence)
}

/// Splits a DER sequence that must have `N` elements.
pub(super) fn exact_elements<const N: usize>(sequence: &[u8]) -> der::Result<[AnyRef<'_>; N]> {
    elements(sequence)?.try_into().map_err(|_| Tag::Sequence.length_error().into())
}

/// Encodes the context-specific field `[number]`, with `content` inside it.
pub(super) fn explicit(number: u32, content: &[u8]) -> der::Result<AnyRef<'_>> {
    AnyRef::new(Tag::ContextSpecific { constructed: true, number: der::TagNumber(number) }, content)
}
