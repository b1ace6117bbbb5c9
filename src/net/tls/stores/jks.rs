//! Reads Java's own key store format, JKS.
//!
//! The `jks` crate is not used because it mistakes passwords that are not ASCII, cannot read a trust store without its
//! password, and panics on some damaged keys.
//!
//! A store is a magic number, a version, a count of entries, the entries, and a SHA-1 hash over the password and all
//! of that. Numbers are big-endian.

use ring::digest::{self, SHA1_FOR_LEGACY_USE_ONLY as SHA1, SHA1_OUTPUT_LEN};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::{Password, Passwords, Role, StoreContents, StoreError};
use crate::net::tls::x509;

const PRIVATE_KEY_ENTRY: usize = 1;
const TRUSTED_CERTIFICATE_ENTRY: usize = 2;
/// Java puts these words between the password and the content when it hashes a store.
const HASH_SEPARATOR: &[u8] = b"Mighty Aphrodite";

pub(super) fn open(bytes: &[u8], role: Role, passwords: &Passwords) -> Result<StoreContents, StoreError> {
    let (content, hash) = bytes.split_last_chunk::<SHA1_OUTPUT_LEN>().ok_or(StoreError::Damaged)?;
    let mut input = JksReader(content);
    let _magic = input.number::<4>()?;
    let has_certificate_types = input.number::<4>()? >= 2;

    let mut contents = StoreContents { is_key_store: true, ..StoreContents::default() };
    let mut protected_keys = Vec::new();
    for _ in 0..input.number::<4>()? {
        let kind = input.number::<4>()?;
        let _alias = input.field::<2>()?;
        let _date = input.take(8)?;
        let certificates = match kind {
            PRIVATE_KEY_ENTRY => {
                protected_keys.push(input.field::<4>()?);
                input.number::<4>()?
            }
            TRUSTED_CERTIFICATE_ENTRY => 1,
            _ => return Err(StoreError::Damaged),
        };
        for _ in 0..certificates {
            if has_certificate_types {
                input.field::<2>()?;
            }
            contents.certificates.push(CertificateDer::from(input.field::<4>()?.to_vec()));
        }
    }

    // As in Java, a store is read unchecked if no password is given.
    if passwords.store.text.is_some() && sha1(&[&passwords.store.utf16()?, HASH_SEPARATOR, content]) != *hash {
        return Err(passwords.store.refused());
    }
    if role.needs_keys() {
        // An entry that another password protects is meant for another program.
        let open = |protected| passwords.open_key(|password| recover_key(protected, password));
        let (opened, failed): (Vec<_>, Vec<_>) = protected_keys.into_iter().map(open).partition(Result::is_ok);
        contents.keys = if opened.is_empty() { failed } else { opened }.into_iter().collect::<Result<_, _>>()?;
    }
    Ok(contents)
}

/// Undoes Sun's key protector. Its data is a salt, the key XORed with a chain of hashes, and a hash of the key.
fn recover_key(protected: &[u8], password: &Password) -> Result<PrivateKeyDer<'static>, StoreError> {
    let [_algorithm, data] = x509::exact_elements(protected)?;
    let (salt, rest) = data.value().split_first_chunk::<SHA1_OUTPUT_LEN>().ok_or(StoreError::Damaged)?;
    let (encrypted, hash) = rest.split_last_chunk::<SHA1_OUTPUT_LEN>().ok_or(StoreError::Damaged)?;
    let password_bytes = password.utf16()?;

    let mut key = Vec::new();
    let mut mask = *salt;
    for block in encrypted.chunks(SHA1_OUTPUT_LEN) {
        mask = sha1(&[&password_bytes, &mask]);
        key.extend(block.iter().zip(mask).map(|(byte, mask)| byte ^ mask));
    }
    if sha1(&[&password_bytes, &key]) != *hash {
        return Err(password.refused());
    }
    Ok(PrivateKeyDer::Pkcs8(key.into()))
}

fn sha1(parts: &[&[u8]]) -> [u8; SHA1_OUTPUT_LEN] {
    digest::digest(&SHA1, &parts.concat()).as_ref().try_into().expect("a SHA-1 hash has this length")
}

struct JksReader<'a>(&'a [u8]);

impl<'a> JksReader<'a> {
    fn take(&mut self, count: usize) -> Result<&'a [u8], StoreError> {
        self.0.split_off(..count).ok_or(StoreError::Damaged)
    }

    fn number<const BYTES: usize>(&mut self) -> Result<usize, StoreError> {
        Ok(self.take(BYTES)?.iter().fold(0, |number, &byte| number << 8 | usize::from(byte)))
    }

    /// Takes bytes that follow their length.
    fn field<const LENGTH_BYTES: usize>(&mut self) -> Result<&'a [u8], StoreError> {
        let length = self.number::<LENGTH_BYTES>()?;
        self.take(length)
    }
}
