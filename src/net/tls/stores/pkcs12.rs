//! Reads PKCS#12 (RFC 7292), which is what keytool makes by default, even in a file that is named `.jks`.
//!
//! A store is a list of safes and a MAC over them. A safe may be encrypted, and holds bags. A bag holds a certificate
//! or a key, and a key's bag may be encrypted on its own, with another password.

use der::Decode;
use der::asn1::{AnyRef, OctetString};
use der::oid::db::{rfc5911, rfc5912};
use pkcs12::cms::content_info::ContentInfo;
use pkcs12::cms::encrypted_data::EncryptedData;
use pkcs12::kdf::{Pkcs12KeyType, derive_key};
use pkcs12::{AuthenticatedSafe, CertBag, MacData, Pfx, SafeBag};
use ring::hmac;
use rustls::pki_types::PrivateKeyDer;

use super::{Password, Passwords, Role, StoreContents, StoreError, decrypt};

pub(super) fn open(bytes: &[u8], role: Role, passwords: &Passwords) -> Result<StoreContents, StoreError> {
    if bytes.get(1) == Some(&0x80) {
        return Err(StoreError::UnsupportedProtection("an encoding of indefinite length (BER)".into()));
    }
    let store = Pfx::from_der(bytes)?;
    let safes = store.auth_safe.content.value();
    if let Some(mac) = &store.mac_data {
        check_mac(mac, safes, &passwords.store)?;
    }

    let mut contents = StoreContents { is_key_store: true, ..StoreContents::default() };
    for safe in AuthenticatedSafe::from_der(safes)? {
        for bag in open_safe(&safe, &passwords.store)? {
            let value = AnyRef::from_der(&bag.bag_value)?.value();
            match bag.bag_id {
                pkcs12::PKCS_12_CERT_BAG_OID => {
                    contents.certificates.push(CertBag::from_der(value)?.cert_value.as_bytes().to_vec().into());
                }
                pkcs12::PKCS_12_KEY_BAG_OID if role.needs_keys() => {
                    contents.keys.push(PrivateKeyDer::Pkcs8(value.to_vec().into()));
                }
                pkcs12::PKCS_12_PKCS8_KEY_BAG_OID if role.needs_keys() => {
                    contents.keys.push(passwords.open_key(|password| decrypt::pkcs8_key(value, password))?);
                }
                _ => {}
            }
        }
    }
    Ok(contents)
}

fn open_safe(safe: &ContentInfo, password: &Password) -> Result<Vec<SafeBag>, StoreError> {
    match safe.content_type {
        rfc5911::ID_DATA => Ok(Vec::from_der(safe.content.value())?),
        rfc5911::ID_ENCRYPTED_DATA => {
            let info = safe.content.decode_as::<EncryptedData>()?.enc_content_info;
            let encrypted = info.encrypted_content.as_ref().map(OctetString::as_bytes).unwrap_or_default();
            let plain = decrypt::with_password(&info.content_enc_alg, encrypted, password)?;
            Vec::from_der(&plain).map_err(|_| password.refused())
        }
        _ => Err(StoreError::UnsupportedProtection("a public key".into())),
    }
}

fn check_mac(mac: &MacData, content: &[u8], password: &Password) -> Result<(), StoreError> {
    type Derive = fn(&[u8], &[u8], Pkcs12KeyType, i32, usize) -> der::Result<Vec<u8>>;
    let (algorithm, derive): (_, Derive) = match mac.mac.algorithm.oid {
        rfc5912::ID_SHA_1 => (hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, derive_key::<sha1::Sha1>),
        rfc5912::ID_SHA_256 => (hmac::HMAC_SHA256, derive_key::<sha2::Sha256>),
        rfc5912::ID_SHA_384 => (hmac::HMAC_SHA384, derive_key::<sha2::Sha384>),
        rfc5912::ID_SHA_512 => (hmac::HMAC_SHA512, derive_key::<sha2::Sha512>),
        other => return Err(StoreError::UnsupportedProtection(format!("the MAC algorithm {other}"))),
    };
    decrypt::check_iterations(mac.iterations.into())?;
    let length = algorithm.digest_algorithm().output_len();
    let password_bytes = decrypt::pkcs12_password(password)?;
    let key = derive(&password_bytes, mac.mac_salt.as_bytes(), Pkcs12KeyType::Mac, mac.iterations, length)?;
    hmac::verify(&hmac::Key::new(algorithm, &key), content, mac.mac.digest.as_bytes()).map_err(|_| password.refused())
}
