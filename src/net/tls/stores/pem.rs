//! Reads PEM text, whatever a properties file or an environment variable has done to its line breaks.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::{Passwords, Role, StoreContents, StoreError, decrypt};

pub(super) fn open(bytes: &[u8], role: Role, passwords: &Passwords) -> Result<StoreContents, StoreError> {
    let text = with_line_breaks(&String::from_utf8_lossy(bytes));
    let mut contents = StoreContents::default();
    if role != Role::Key {
        let only_certificates = without_keys(&text);
        let certificates = CertificateDer::pem_slice_iter(only_certificates.as_bytes()).collect::<Result<_, _>>();
        contents.certificates = certificates.map_err(|_| StoreError::Damaged)?;
    }
    if role.needs_keys() {
        contents.keys.push(private_key(&text, passwords)?);
    }
    Ok(contents)
}

/// A properties file joins the lines of PEM text, and an environment variable often has `\n` spelled out.
fn with_line_breaks(pem: &str) -> String {
    let mut lines = String::new();
    for part in pem.replace("\\n", "\n").split("-----") {
        if part.starts_with("BEGIN ") || part.starts_with("END ") {
            lines.extend(["-----", part, "-----\n"]);
        } else {
            lines.extend(part.split_whitespace().flat_map(|line| [line, "\n"]));
        }
    }
    lines
}

/// Drops the keys, because the headers of an encrypted one would stop the parser.
fn without_keys(text: &str) -> String {
    let blocks = text.split("-----BEGIN ").skip(1).filter(|block| !block.contains("PRIVATE KEY-----"));
    blocks.flat_map(|block| ["-----BEGIN ", block]).collect()
}

fn private_key(text: &str, passwords: &Passwords) -> Result<PrivateKeyDer<'static>, StoreError> {
    if let Some(body) = body_after(text, "-----BEGIN ENCRYPTED PRIVATE KEY-----") {
        let encrypted = base64(body)?;
        return passwords.open_key(|password| decrypt::pkcs8_key(&encrypted, password));
    }
    if let Some(body) = body_after(text, "DEK-Info:") {
        let (cipher_and_iv, body) = body.trim_start().split_once(char::is_whitespace).ok_or(StoreError::Damaged)?;
        let encrypted = base64(body)?;
        return passwords.open_key(|password| decrypt::openssl_key(cipher_and_iv, &encrypted, password));
    }
    // The parser's own errors can quote the key.
    PrivateKeyDer::from_pem_slice(text.as_bytes()).map_err(|_| StoreError::NoKey)
}

/// Returns the text from `mark` to the end of its PEM block.
fn body_after<'a>(text: &'a str, mark: &str) -> Option<&'a str> {
    text.split_once(mark)?.1.split("-----END ").next()
}

fn base64(body: &str) -> Result<Vec<u8>, StoreError> {
    BASE64_STANDARD.decode(body.split_whitespace().collect::<String>()).map_err(|_| StoreError::Damaged)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_gets_back_its_line_breaks_whatever_its_labels() {
        let whole = "-----BEGIN EC PARAMETERS-----\nAAAA\n-----END EC PARAMETERS-----\n\
                     -----BEGIN EC PRIVATE KEY-----\nBBBB\nCCCC\n-----END EC PRIVATE KEY-----\n";
        for line_break in ["\n", "\r\n", " ", "\\n"] {
            assert_eq!(with_line_breaks(&whole.replace('\n', line_break)), whole, "{line_break:?}");
        }
    }
}
