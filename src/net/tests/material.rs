use std::fs;

use super::tls::Authority;
use super::*;
use crate::config::{ClientCertificate, Roots, Secret, Tls};
use crate::error::{Error, ErrorKind};

fn load(roots: Secret, identity: Option<(Secret, Secret)>) -> Result<(), Error> {
    let identity = identity.map(|(certificate, key)| ClientCertificate { certificate, key });
    let tls = Tls { roots: Roots::Given(roots), identity, passwords: Default::default(), verify_hostname: true };
    Connector::new(&settings(Security { tls: Some(tls), sasl: None })).map(drop)
}

#[test]
fn pem_is_read_whatever_became_of_its_line_breaks() {
    let authority = Authority::new();
    let (certificate, key) = authority.issue("client");
    for line_break in ["\n", "\r\n", " ", "", "\\n", "\n    "] {
        let both = format!("\u{feff}{}{}", key.serialize_pem(), certificate.pem());
        let [roots, both] = [authority.0.pem(), both].map(|pem| Secret::Literal(pem.replace('\n', line_break)));
        load(roots, Some((both.clone(), both))).unwrap_or_else(|error| panic!("{line_break:?}: {error}"));
    }
}

#[test]
fn pem_is_read_under_any_name_and_from_a_directory() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("truststore.jks");
    fs::write(&path, Authority::new().0.pem()).unwrap();
    load(Secret::File(path), None).unwrap();
    load(Secret::File(directory.path().into()), None).unwrap();
}

#[test]
fn bad_material_is_named_and_never_quoted() {
    let authority = Authority::new();
    let (certificate, key) = authority.issue("client");
    let certificate = certificate.pem();
    let key = key.serialize_pem();
    let another_key = authority.issue("other").1.serialize_pem();
    for (certificate, bad_key, expected) in [
        (&certificate[..], &another_key[..], "does not belong"),
        (&certificate, &key[..100], "no PEM private key"),
        (&certificate[..100], &key, "cut short"),
        (&key, &key, "no PEM certificate"),
    ] {
        let identity = (Secret::Literal(certificate.into()), Secret::Literal(bad_key.into()));
        let error = load(Secret::Literal(authority.0.pem()), Some(identity)).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Config);
        assert!(error.to_string().contains(expected) && !error.to_string().contains(&bad_key[30..60]), "{error}");
    }
}

#[test]
fn a_store_that_cannot_be_read_is_named_safely() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("trust\x1b.jks");
    for (magic, words) in [([0xfe, 0xed, 0xfe, 0xed], "is damaged"), ([0xce; 4], "keytool -importkeystore")] {
        fs::write(&path, [magic, [0, 0, 0, 2]].concat()).unwrap();
        let error = load(Secret::File(path.clone()), None).unwrap_err().to_string();
        assert!(error.contains(words) && error.contains(r"trust\u{1b}.jks"), "{error}");
    }
}
