//! Recognises key material that is not plain PEM, and says how to convert it.

use std::path::Path;

/// What a file was named for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Roots,
    Certificate,
    Key,
}

impl Role {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Roots => "CA certificate",
            Self::Certificate => "client certificate",
            Self::Key => "client key",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Format {
    Jks,
    Pkcs12,
    Der,
    EncryptedKey,
}

impl Format {
    /// `None` leaves the bytes to the PEM parser.
    pub(super) fn of(bytes: &[u8], role: Role) -> Option<Self> {
        let holds = |mark: &[u8]| bytes.windows(mark.len()).any(|window| window == mark);
        match bytes {
            [0xfe, 0xed, 0xfe, 0xed, ..] | [0xce, 0xce, 0xce, 0xce, ..] => Some(Self::Jks),
            // An ASN.1 sequence short enough to be an elliptic-curve key, which opens with its version.
            [0x30, ..0x80, 2, 1, ..] => Some(Self::Der),
            // A longer one. PKCS#12 opens with its version, 3.
            [0x30, length @ 0x80..=0x84, rest @ ..] => {
                let body = rest.get(usize::from(length & 0x7f)..).unwrap_or_default();
                Some(if body.starts_with(&[2, 1, 3]) { Self::Pkcs12 } else { Self::Der })
            }
            _ if role == Role::Key && (holds(b"BEGIN ENCRYPTED PRIVATE KEY") || holds(b"Proc-Type: 4,ENCRYPTED")) => {
                Some(Self::EncryptedKey)
            }
            _ => None,
        }
    }

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Jks => "a Java key store",
            Self::Pkcs12 => "a PKCS#12 store",
            Self::Der => "in DER form",
            Self::EncryptedKey => "encrypted",
        }
    }

    /// What to do about the file. The command has the last line to itself, and asks for any password it needs.
    pub(super) fn advice(self, path: &Path, role: Role) -> String {
        // An absolute path cannot be mistaken for an option.
        let path = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
        let [from, p12, pem] = ["", ".p12", ".pem"].map(|suffix| shell_word(&format!("{}{suffix}", path.display())));
        let command = match (self, role) {
            (Self::Jks, Role::Roots) => format!("keytool -list -rfc -keystore {from} > {pem}"),
            (Self::Jks, _) => format!(
                "keytool -importkeystore -srckeystore {from} -destkeystore {p12} -deststoretype PKCS12 && \
                 openssl pkcs12 -in {p12} -nodes -out {pem}"
            ),
            (Self::Pkcs12, Role::Roots) => format!("openssl pkcs12 -in {from} -nokeys -out {pem}"),
            (Self::Pkcs12, _) => format!("openssl pkcs12 -in {from} -nodes -out {pem}"),
            (Self::Der, Role::Key) => format!("openssl pkey -inform DER -in {from} -out {pem}"),
            (Self::Der, _) => format!("openssl x509 -inform DER -in {from} -out {pem}"),
            (Self::EncryptedKey, _) => format!("openssl pkey -in {from} -out {pem}"),
        };
        let key = match (self, role) {
            (_, Role::Roots) => "ssl.truststore.location or ssl.ca.location",
            (Self::Jks | Self::Pkcs12, _) => "ssl.keystore.location",
            (_, Role::Certificate) => "ssl.certificate.location",
            (_, Role::Key) => "ssl.key.location",
        };
        format!("Convert it with this command, then set {key} to {pem}:\n  {command}")
    }
}

/// Quotes `text` for a shell. Control characters are spelled out, so that they cannot act on the terminal.
fn shell_word(text: &str) -> String {
    if text.chars().all(|c| c.is_ascii_alphanumeric() || "/._-".contains(c)) {
        return text.to_owned();
    }
    let spell = |c: char| match c {
        '\'' => r"'\''".to_owned(),
        c if c.is_control() => {
            format!("'$'{}''", c.to_string().bytes().map(|byte| format!("\\{byte:03o}")).collect::<String>())
        }
        c => c.to_string(),
    };
    format!("'{}'", text.chars().map(spell).collect::<String>())
}
