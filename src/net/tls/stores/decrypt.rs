//! Decrypts what a password protects: PKCS#8 keys, the safes of a PKCS#12 store, and keys in OpenSSL's old form.
//!
//! The old ciphers are here because Kafka's users have them. Older Java releases read a PEM key only under 3DES,
//! and OpenSSL 1 and Java 8 put a store's certificates under RC2.

use cbc::cipher::block_padding::Pkcs7;
use cbc::cipher::{BlockCipherDecrypt, BlockModeDecrypt, KeyInit, KeyIvInit};
use der::{Decode, Encode};
use md5::{Digest, Md5};
use pkcs12::kdf::{Pkcs12KeyType, derive_key};
use pkcs12::pbe_params::{EncryptedPrivateKeyInfo, Pkcs12PbeParams};
use rustls::pki_types::PrivateKeyDer;
use x509_cert::spki::AlgorithmIdentifierOwned;

use super::{Password, StoreError};
use crate::limits::MAX_STORE_ITERATIONS;
use crate::net::error::quoted;
use crate::net::tls::x509;

/// Each block takes 128 bytes, so this is 32 MiB, the most that OpenSSL allows too. Its default is half of that.
const MAX_SCRYPT_BLOCKS: u64 = 1 << 18;

/// A cipher in CBC mode. It takes the key, the IV and the data, and returns `None` if the padding comes out wrong.
type Cipher = fn(&[u8], &[u8], &[u8]) -> Option<Vec<u8>>;

/// Decrypts an EncryptedPrivateKeyInfo.
pub(super) fn pkcs8_key(der: &[u8], password: &Password) -> Result<PrivateKeyDer<'static>, StoreError> {
    let info = EncryptedPrivateKeyInfo::from_der(der)?;
    let plain = with_password(&info.encryption_algorithm, info.encrypted_data.as_bytes(), password)?;
    private_key(plain).ok_or_else(|| password.refused())
}

/// Decrypts a PEM key that has the header `DEK-Info: CIPHER,IV`.
pub(super) fn openssl_key(
    cipher_and_iv: &str,
    encrypted: &[u8],
    password: &Password,
) -> Result<PrivateKeyDer<'static>, StoreError> {
    let (name, iv) = cipher_and_iv.split_once(',').ok_or(StoreError::Damaged)?;
    let (cipher, key_length, iv_length): (Cipher, _, _) = match name {
        "DES-EDE3-CBC" => (cbc::<des::TdesEde3>, 24, 8),
        "AES-128-CBC" => (cbc::<aes::Aes128>, 16, 16),
        "AES-192-CBC" => (cbc::<aes::Aes192>, 24, 16),
        "AES-256-CBC" => (cbc::<aes::Aes256>, 32, 16),
        other => return Err(StoreError::UnsupportedProtection(format!("the cipher {}", quoted(other)))),
    };
    let iv = u128::from_str_radix(iv, 16).map_err(|_| StoreError::Damaged)?.to_be_bytes();
    let iv = &iv[iv.len() - iv_length..];

    // This is OpenSSL's EVP_BytesToKey, with MD5, one round, and the start of the IV as the salt.
    let first = Md5::digest([password.text()?.as_bytes(), &iv[..8]].concat());
    let second = Md5::digest([&first[..], password.text()?.as_bytes(), &iv[..8]].concat());
    let key = [&first[..], &second[..]].concat();
    cipher(&key[..key_length], iv, encrypted).and_then(private_key).ok_or_else(|| password.refused())
}

/// Decrypts under PBES2 (RFC 8018), or under one of the schemes of PKCS#12.
pub(super) fn with_password(
    scheme: &AlgorithmIdentifierOwned,
    encrypted: &[u8],
    password: &Password,
) -> Result<Vec<u8>, StoreError> {
    let (cipher, key_length): (Cipher, _) = match scheme.oid {
        pkcs5::pbes2::PBES2_OID => return pbes2(scheme, encrypted, password),
        pkcs12::PKCS_12_PBE_WITH_SHAAND3_KEY_TRIPLE_DES_CBC => (cbc::<des::TdesEde3>, 24),
        pkcs12::PKCS_12_PBE_WITH_SHAAND128_BIT_RC2_CBC => (cbc::<rc2::Rc2>, 16),
        pkcs12::PKCS_12_PBEWITH_SHAAND40_BIT_RC2_CBC => (cbc::<rc2::Rc2>, 5),
        other => return Err(StoreError::UnsupportedProtection(format!("the old encryption scheme {other}"))),
    };
    let parameters: Pkcs12PbeParams = scheme.parameters.as_ref().ok_or(StoreError::Damaged)?.decode_as()?;
    check_iterations(parameters.iterations.into())?;
    let password_bytes = pkcs12_password(password)?;
    let derive = |purpose, length| {
        derive_key::<sha1::Sha1>(&password_bytes, parameters.salt.as_bytes(), purpose, parameters.iterations, length)
    };
    let key = derive(Pkcs12KeyType::EncryptionKey, key_length)?;
    let iv = derive(Pkcs12KeyType::Iv, 8)?;
    cipher(&key, &iv, encrypted).ok_or_else(|| password.refused())
}

fn pbes2(scheme: &AlgorithmIdentifierOwned, encrypted: &[u8], password: &Password) -> Result<Vec<u8>, StoreError> {
    let scheme = pkcs5::EncryptionScheme::from_der(&scheme.to_der()?)
        .map_err(|_| StoreError::UnsupportedProtection("a cipher other than AES or 3DES".into()))?;
    if let Some(pbkdf2) = scheme.pbes2().and_then(|parameters| parameters.kdf.pbkdf2()) {
        check_iterations(pbkdf2.iteration_count.into())?;
    }
    if let Some(scrypt) = scheme.pbes2().and_then(|parameters| parameters.kdf.scrypt()) {
        let blocks_per_round = u64::from(scrypt.block_size) * u64::from(scrypt.parallelization);
        if scrypt.cost_parameter.saturating_mul(blocks_per_round) > MAX_SCRYPT_BLOCKS {
            let cost = format!("scrypt at a cost (N × r × p) of more than {MAX_SCRYPT_BLOCKS}");
            return Err(StoreError::UnsupportedProtection(cost));
        }
    }
    scheme.decrypt(password.text()?, encrypted).map_err(|_| password.refused())
}

/// Encodes a password for the key derivation of PKCS#12, which counts its terminator.
pub(super) fn pkcs12_password(password: &Password) -> Result<Vec<u8>, StoreError> {
    Ok([password.utf16()?, vec![0, 0]].concat())
}

pub(super) fn check_iterations(iterations: i64) -> Result<(), StoreError> {
    if iterations > MAX_STORE_ITERATIONS {
        return Err(StoreError::UnsupportedProtection(format!("more than {MAX_STORE_ITERATIONS} iterations")));
    }
    Ok(())
}

fn cbc<C: KeyInit + BlockCipherDecrypt>(key: &[u8], iv: &[u8], encrypted: &[u8]) -> Option<Vec<u8>> {
    cbc::Decryptor::<C>::new_from_slices(key, iv).ok()?.decrypt_padded_vec::<Pkcs7>(encrypted).ok()
}

/// A wrong password leaves valid padding once in 256 times, so the result must also be a key.
fn private_key(plain: Vec<u8>) -> Option<PrivateKeyDer<'static>> {
    x509::elements(&plain).ok()?;
    PrivateKeyDer::try_from(plain).ok()
}
