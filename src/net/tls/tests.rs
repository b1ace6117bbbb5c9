//! Gives the verifier each form of certificate that it accepts, and each way in which that form can be wrong.

use std::time::Duration;

use der::asn1::{AnyRef, BitStringRef};
use der::{Decode, Encode};
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, GeneralSubtree, IsCa, Issuer, KeyPair,
    NameConstraints, SigningKey, date_time_ymd,
};
use rustls::client::danger::ServerCertVerifier;
use rustls::pki_types::{CertificateDer, UnixTime};

use super::*;

const HOST: &str = "broker.kafka.test";
/// A day in 2031. The certificates last from 2030 to 2040.
const TODAY: u64 = 1_930_000_000;
const YEAR: u64 = 365 * 24 * 3600;

/// A certificate, with what it takes to sign another with it.
struct Party {
    params: CertificateParams,
    key: KeyPair,
    der: CertificateDer<'static>,
}

fn named(common_name: &str) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, common_name);
    params.not_before = date_time_ymd(2030, 1, 1);
    params.not_after = date_time_ymd(2040, 1, 1);
    params
}

fn with_alternative_name(mut params: CertificateParams, name: &str) -> CertificateParams {
    params.subject_alt_names = CertificateParams::new([name.to_owned()]).unwrap().subject_alt_names;
    params
}

fn as_authority(mut params: CertificateParams) -> CertificateParams {
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params
}

fn as_leaf(mut params: CertificateParams) -> CertificateParams {
    params.is_ca = IsCa::ExplicitNoCa;
    params
}

impl Party {
    fn self_signed(params: CertificateParams) -> Self {
        let key = KeyPair::generate().unwrap();
        Self { der: params.self_signed(&key).unwrap().der().clone(), params, key }
    }

    fn root() -> Self {
        Self::self_signed(as_authority(named("Root")))
    }

    fn issue(&self, params: CertificateParams) -> Self {
        let key = KeyPair::generate().unwrap();
        let der = params.signed_by(&key, &Issuer::from_params(&self.params, &self.key)).unwrap().der().clone();
        Self { params, key, der }
    }

    /// Signs as `openssl x509 -req` does with no extension file: without the version and the extensions.
    fn issue_version_1(&self, common_name: &str) -> Self {
        let party = self.issue(as_leaf(named(common_name)));
        let [signed_part, algorithm, _] = x509::exact_elements(&party.der).unwrap();
        let signed_part = signed_part.to_der().unwrap();
        let signed_part = x509::elements(&signed_part).unwrap()[1..7].to_vec().to_der().unwrap();
        let signature = BitStringRef::from_bytes(&self.key.sign(&signed_part).unwrap()).unwrap().to_der().unwrap();
        let parts = vec![AnyRef::from_der(&signed_part).unwrap(), algorithm, AnyRef::from_der(&signature).unwrap()];
        let der = parts.to_der().unwrap().into();
        Self { der, ..party }
    }
}

fn trusting(parties: &[&Party]) -> Trust {
    Trust::configured(parties.iter().map(|party| party.der.clone()).collect()).unwrap()
}

fn verdict_at(trust: Trust, chain: &[&Party], host: Option<&str>, time: u64) -> Result<(), String> {
    let verifier = ChainVerifier::new(Arc::new(trust), ServerKind::Broker, host.is_some());
    let chain: Vec<_> = chain.iter().map(|party| party.der.clone()).collect();
    let name = host.unwrap_or("unchecked.test").try_into().unwrap();
    let now = UnixTime::since_unix_epoch(Duration::from_secs(time));
    verifier.verify_server_cert(&chain[0], &chain[1..], &name, &[], now).map(drop).map_err(|error| explain(&error))
}

fn verdict(trusted: &Party, chain: &[&Party], host: &str) -> Result<(), String> {
    verdict_at(trusting(&[trusted]), chain, Some(host), TODAY)
}

#[track_caller]
fn assert_refused(verdict: Result<(), String>, words: &str) {
    let message = verdict.expect_err("the certificate must be refused");
    assert!(message.contains(words), "{message}");
}

/// Checks that `broker` is accepted under `trusted`, and that nothing about it goes unverified.
#[track_caller]
fn assert_accepted_but_verified(trusted: &Party, broker: &Party) {
    verdict(trusted, &[broker], HOST).unwrap();
    assert_refused(verdict(trusted, &[broker], "other.kafka.test"), "host name does not match");
    verdict_at(trusting(&[trusted]), &[broker], None, TODAY).unwrap();
    for host in [Some(HOST), None] {
        // The impostor has the trusted certificate's name, and another key.
        let impostor = Party::self_signed(trusted.params.clone());
        assert_refused(verdict_at(trusting(&[&impostor]), &[broker], host, TODAY), "unknown CA");
        assert_refused(verdict_at(trusting(&[trusted]), &[broker], host, TODAY + 10 * YEAR), "expired at 2040-01-01");
        assert_refused(verdict_at(trusting(&[trusted]), &[broker], host, TODAY - 2 * YEAR), "not valid before 2030");
    }
}

#[test]
fn a_certificate_of_version_1_is_accepted_but_verified() {
    let root = Party::root();
    assert_accepted_but_verified(&root, &root.issue_version_1(HOST));

    let intermediate = root.issue(as_authority(named("Intermediate")));
    verdict(&root, &[&intermediate.issue_version_1(HOST), &intermediate], HOST).unwrap();
}

#[test]
fn a_common_name_alone_is_accepted_but_verified() {
    let root = Party::root();
    assert_accepted_but_verified(&root, &root.issue(named(HOST)));
    assert_accepted_but_verified(&root, &root.issue(as_leaf(named(HOST))));
}

#[test]
fn a_brokers_own_certificate_in_the_trust_file_is_accepted_but_verified() {
    for params in
        [as_authority(named(HOST)), as_leaf(named(HOST)), as_authority(with_alternative_name(named("x"), HOST))]
    {
        let broker = Party::self_signed(params);
        assert_accepted_but_verified(&broker, &broker);
    }
}

#[test]
fn a_leaf_cannot_pose_as_a_ca() {
    let root = Party::root();
    for leaf in [root.issue_version_1("thief"), root.issue(named("thief")), root.issue(as_leaf(named("thief")))] {
        for forged in [leaf.issue_version_1(HOST), leaf.issue(named(HOST))] {
            assert_refused(verdict(&root, &[&forged, &leaf], HOST), "not a CA");
            assert_refused(verdict(&leaf, &[&forged, &leaf], HOST), "not a CA");
        }
    }
    let trusted_broker = Party::self_signed(as_leaf(named("thief")));
    let forged = trusted_broker.issue(with_alternative_name(named(HOST), HOST));
    assert_refused(verdict(&trusted_broker, &[&forged], HOST), "trusted but is not a CA");
}

#[test]
fn a_brokers_own_certificate_is_no_substitute_for_the_ca_that_signed_it() {
    let root = Party::root();
    for broker in [root.issue_version_1(HOST), root.issue(as_leaf(named(HOST)))] {
        assert_refused(verdict(&broker, &[&broker], HOST), "enough only if that is self-signed");
    }
}

#[test]
fn a_changed_certificate_is_refused_although_webpki_sees_a_copy() {
    let root = Party::root();
    for mut broker in [root.issue_version_1("broker.kafka.tesx"), root.issue(named("broker.kafka.tesx"))] {
        let mut bytes = broker.der.to_vec();
        let at = bytes.windows(4).position(|window| window == b"tesx").unwrap();
        bytes[at + 3] = b't';
        broker.der = bytes.into();
        assert_refused(verdict(&root, &[&broker], HOST), "unknown CA");
    }
}

#[test]
fn a_common_name_counts_only_without_alternative_names_and_never_as_an_address() {
    let root = Party::root();
    for other in ["other.kafka.test", "127.0.0.1"] {
        let broker = root.issue(with_alternative_name(named(HOST), other));
        assert_refused(verdict(&root, &[&broker], HOST), &format!("lists [{other}]"));
    }
    assert_refused(verdict(&root, &[&root.issue(named("127.0.0.1"))], "127.0.0.1"), "only for a DNS name");

    let wildcard = root.issue_version_1("*.kafka.test");
    verdict(&root, &[&wildcard], HOST).unwrap();
    assert_refused(verdict(&root, &[&wildcard], "a.b.kafka.test"), "host name does not match");
}

#[test]
fn the_systems_cas_get_no_allowances() {
    let root = Party::root();
    let system = |broker| verdict_at(Trust::system(vec![root.der.clone()]).unwrap(), &[&broker], Some(HOST), TODAY);
    system(root.issue(with_alternative_name(named("x"), HOST))).unwrap();
    assert_refused(system(root.issue(named(HOST))), "under a CA that you configure");
    assert_refused(system(root.issue_version_1(HOST)), "version 1");
}

#[test]
fn a_cas_constraints_and_a_certificates_purpose_still_hold() {
    let mut constrained = as_authority(named("Root"));
    let permitted_subtrees = vec![GeneralSubtree::DnsName("allowed.test".into())];
    constrained.name_constraints = Some(NameConstraints { permitted_subtrees, excluded_subtrees: Vec::new() });
    let root = Party::self_signed(constrained);
    verdict(&root, &[&root.issue_version_1("a.allowed.test")], "a.allowed.test").unwrap();
    assert_refused(verdict(&root, &[&root.issue_version_1(HOST)], HOST), "may not sign for that name");

    let root = Party::root();
    let mut for_clients = named(HOST);
    for_clients.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
    assert_refused(verdict(&root, &[&root.issue(for_clients)], HOST), "lacks serverAuth");
    assert_refused(verdict(&root, &[&root.issue(as_authority(named(HOST)))], HOST), "is a CA's certificate");
}
