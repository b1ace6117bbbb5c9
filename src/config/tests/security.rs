//! Vendors' files, credentials, and that no secret is ever shown.

use super::{Scratch, assert_refused, config, fixture, refusal, settings};
use crate::config::{ClientCertificate, Config, PasswordLogin, Roots, Sasl, Secret, Security, Token};

const SASL: &str = "security.protocol=SASL_SSL";
const JAAS: &str = "sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required";

fn security(config: Config) -> Security {
    config.settings().unwrap().net.security
}

fn vendor(name: &str) -> Config {
    config(&[]).load(fixture(name)).unwrap()
}

fn text(text: &str) -> Secret {
    Secret::Literal(text.into())
}

fn file(path: &str) -> Secret {
    Secret::File(path.into())
}

fn login(config: Config) -> (&'static str, Secret, Secret) {
    let sasl = security(config).sasl.unwrap();
    let (Sasl::Plain(PasswordLogin { username, password }) | Sasl::Scram(_, PasswordLogin { username, password })) =
        sasl.clone()
    else {
        panic!("{sasl:?}");
    };
    (sasl.mechanism(), username, password)
}

#[test]
fn vendors_files_with_a_login_load_unedited() {
    for name in ["confluent-java.properties", "confluent-librdkafka.properties"] {
        assert_eq!(login(vendor(name)), ("PLAIN", text("APIKEY"), text("made/up+secret=")));
        let tls = security(vendor(name)).tls.unwrap();
        assert_eq!((tls.roots, tls.identity, tls.verify_hostname), (Roots::System, None, true));
    }
    assert_eq!(login(vendor("redpanda.properties")), ("SCRAM-SHA-256", text("billing"), text("made-up-secret")));
    let jaas = format!("${{file:{}}}", fixture("msk-jaas.conf").display());
    let msk = vendor("msk-scram.properties").set("sasl.jaas.config", jaas);
    assert_eq!(login(msk), ("SCRAM-SHA-512", text("billing"), text("made-up-secret")));
}

#[test]
fn vendors_files_with_a_client_certificate_load_unedited() {
    for (name, roots, certificate, key) in [
        ("aiven-kcat.config", "ca.pem", "service.cert", "service.key"),
        ("aiven-java.properties", "client.truststore.jks", "client.keystore.p12", "client.keystore.p12"),
        (
            "msk-tls.properties",
            "certs/kafka.client.truststore.jks",
            "certs/kafka.client.keystore.jks",
            "certs/kafka.client.keystore.jks",
        ),
    ] {
        let Security { tls: Some(tls), sasl: None } = security(vendor(name)) else { panic!("{name}") };
        assert_eq!(tls.roots, Roots::Given(file(roots)));
        assert_eq!(tls.identity, Some(ClientCertificate { certificate: file(certificate), key: file(key) }));
    }
}

#[test]
fn pem_files_given_later_replace_a_vendors_stores() {
    let converted = vendor("aiven-java.properties").load(fixture("aiven-kcat.config")).unwrap();
    let tls = security(converted).tls.unwrap();
    assert_eq!((tls.roots, tls.identity.unwrap().key), (Roots::Given(file("ca.pem")), file("service.key")));
}

#[test]
fn pem_text_may_be_continued_over_the_lines_of_a_properties_file() {
    let written = "security.protocol=SSL\nssl.truststore.certificates=-----BEGIN CERTIFICATE----- \\\n AAAA \\\n BBBB\\\n-----END CERTIFICATE-----";
    let tls = security(Scratch::new().load("a.properties", written)).tls.unwrap();
    assert_eq!(tls.roots, Roots::Given(text("-----BEGIN CERTIFICATE----- AAAA BBBB-----END CERTIFICATE-----")));
}

#[test]
fn host_names_go_unchecked_only_when_that_is_written() {
    let scratch = Scratch::new();
    let empty = format!("${{file:{}}}", scratch.write("empty", "").display());
    for (value, verified) in [("HTTPS", true), ("none", false), ("", false), (&empty, true)] {
        let config = config(&["security.protocol=ssl"]).set("ssl.endpoint.identification.algorithm", value);
        assert_eq!(security(config).tls.unwrap().verify_hostname, verified, "{value}");
    }
}

#[test]
fn jaas_values_may_hold_quotes_spaces_and_semicolons() {
    let jaas = format!(r#"{JAAS} username = bob password="a\"b\\ ;'c" serviceName='kafka'"#);
    assert_eq!(login(config(&[SASL, &jaas])), ("PLAIN", text("bob"), text(r#"a"b\ ;'c"#)));
}

#[test]
fn jaas_may_have_comments_and_values_may_look_like_them() {
    let jaas = "sasl.jaas.config=/* It's ours. */ KafkaClient { // The \"old\" user was bob.\n\
                PlainLoginModule required /* username=\"bob\" */ username=//a/*b\n password=\"c // d /* e\"; // End.\n};";
    assert_eq!(login(config(&[SASL, jaas])), ("PLAIN", text("//a/*b"), text("c // d /* e")));
}

#[test]
fn the_login_module_or_the_keys_imply_the_mechanism() {
    for (pair, mechanism) in [
        ("sasl.jaas.config=software.amazon.msk.auth.iam.IAMLoginModule required;", "AWS_MSK_IAM"),
        ("sasl.jaas.config=com.sun.security.auth.module.Krb5LoginModule required useTicketCache=true;", "GSSAPI"),
        ("sasl.kerberos.service.name=kafka", "GSSAPI"),
    ] {
        assert_eq!(security(config(&[SASL, pair])).sasl.unwrap().mechanism(), mechanism);
    }
}

/// Release 0.1.0 ignored these keys, and told MSK's users to keep a signed token in a file.
#[test]
fn keys_that_were_ignored_do_not_displace_a_token_file() {
    let settings = settings(&[
        SASL,
        "sasl.oauthbearer.token.file=/run/token",
        "sasl.login.callback.handler.class=software.amazon.msk.auth.iam.IAMOAuthBearerLoginCallbackHandler",
        "sasl.oauthbearer.client.secret=${env:PINLANE_TEST_UNSET}",
        "sasl.kerberos.keytab=/no/such/file",
        "ssl.truststore.password=${env:PINLANE_TEST_UNSET}",
    ]);
    assert!(matches!(settings.net.security.sasl, Some(Sasl::OAuthBearer { token: Token::Stored(_), .. })));
    assert_eq!(settings.notes.len(), 4, "{:?}", settings.notes);
}

#[test]
fn the_later_of_jaas_and_a_plain_key_wins() {
    let jaas = format!("{JAAS} username=u password=old;");
    assert_eq!(login(config(&[SASL, &jaas, "sasl.password=new"])).2, text("new"));
    assert_eq!(login(config(&[SASL, "sasl.password=new", &jaas])).2, text("old"));
}

#[test]
fn a_password_in_a_file_stays_there_to_be_rotated() {
    let scratch = Scratch::new();
    let path = scratch.write("password", "a\"b\n");
    let reference = format!("${{file:{}}}", path.display());
    let plain = config(&[SASL, "sasl.mechanism=plain", "sasl.username=u"]);
    assert_eq!(login(plain.clone().set("sasl.password", &reference)).2, Secret::File(path.clone()));
    assert_eq!(login(plain.set("sasl.password", format!("{reference}{reference}"))).2, text("a\"ba\"b"));
    let jaas = format!("{JAAS} username=\"x{reference}\" password=\"{reference}\";");
    assert_eq!(login(config(&[SASL, &jaas])), ("PLAIN", text("xa\"b"), Secret::File(path)));
}

#[test]
fn a_token_comes_from_a_file_or_a_provider() {
    for pair in [
        "sasl.oauthbearer.token.file=/run/token",
        "sasl.oauthbearer.token.endpoint.url=file:/run/token",
        "sasl.oauthbearer.token.endpoint.url=file:///run/token",
    ] {
        let sasl = security(config(&[SASL, pair])).sasl;
        assert!(matches!(sasl, Some(Sasl::OAuthBearer { token: Token::Stored(at), .. }) if at == file("/run/token")));
    }
    for pair in [
        "sasl.jaas.config=OAuthBearerLoginModule required extension_poolId='p';",
        "sasl.oauthbearer.extensions=poolId=p",
    ] {
        let sasl = security(config(&[SASL, pair]).token_provider(|| Ok("t".into()))).sasl;
        let Some(Sasl::OAuthBearer { token: Token::Provider(provide), extensions }) = sasl else { panic!("{sasl:?}") };
        assert_eq!((provide().unwrap(), extensions), ("t".into(), vec![("poolId".into(), "p".into())]));
    }
}

#[test]
fn what_is_missing_or_unsupported_is_named() {
    let oauth = "sasl.mechanism=OAUTHBEARER";
    let cases: [(&[&str], &str); 15] = [
        (&[SASL], "sasl.mechanism: SASL needs one"),
        (&[SASL, "sasl.jaas.config=com.example.OwnLoginModule required;"], "the login module is none of"),
        (&[SASL, "sasl.oauthbearer.token.endpoint.url=ftp://id.example.com"], "an `https`, `http` or `file` URL"),
        (&[SASL, oauth, "sasl.oauthbearer.metadata.authentication.type=azure_imds"], "config=query="),
        (&[SASL, "sasl.jaas.config=ScramLoginModule required username=u password=p;"], "SASL needs one"),
        (&[SASL, "sasl.jaas.config=ScramLoginModule required tokenauth=true;"], "SASL needs one"),
        (&[SASL, "sasl.mechanism=PLAIN", "sasl.username=u"], "sasl.password: PLAIN and SCRAM need it"),
        (&[SASL, oauth], "needs a token"),
        (&[SASL, "sasl.oauthbearer.token.file=eyJhbGciOiJub25lIn0.e30."], "the path of a file, not its contents"),
        (&[SASL, oauth, "sasl.oauthbearer.token.endpoint.url=https://id.example.com"], "the token server needs"),
        (&[SASL, "sasl.oauthbearer.token.file=t", "sasl.oauthbearer.extensions=a=b\u{1}auth=c"], "not printable"),
        (&["security.protocol=SSL", "ssl.key.location=k"], "needs its certificate"),
        (&["security.protocol=SSL", "ssl.ca.pem=ca.pem"], "give a path in `ssl.ca.location`"),
        (&["security.protocol=SSL", "enable.ssl.certificate.verification=false"], "always verified"),
        (&["security.protocol=SASL-SLL", "sasl.username=u"], "did you mean `SASL_SSL`?"),
    ];
    for (pairs, words) in cases {
        assert_refused(pairs, words);
    }
}

#[test]
fn credentials_that_the_protocol_does_not_use_are_noted() {
    let notes = settings(&["sasl.password=p", "ssl.ca.location=ca.pem"]).notes;
    assert!(
        notes.len() == 2 && notes[0].contains("nothing is encrypted") && notes[1].contains("no login"),
        "{notes:?}"
    );
    let notes = config(&[]).token_provider(|| Ok(String::new())).settings().unwrap().notes;
    assert!(notes[0].contains("token provider is unused"));
}

#[test]
fn no_secret_is_shown_wherever_it_is_put() {
    let scratch = Scratch::new();
    let reference = format!("${{file:{}}}", scratch.write("secret", "Hunter2").display());
    let lines = [
        "sasl.username=u\nsasl.password=Hunter2".into(),
        "sasl.pasword=Hunter2".into(),
        "sasl.password=\nHunter2".into(),
        "sasl.password=\nHunter2.x".into(),
        format!("{JAAS} username=u password=Hunter2;"),
        format!("{JAAS} username=u password=\"Hunter2"),
        format!("{JAAS} password=\"a\"Hunter2\";"),
        format!("{JAAS}\npassword=\"Hunter2\";"),
        format!("sasl.jaas.config={reference}"),
        format!("sasl.jaas.config={reference} required;"),
        format!("ssl.key.pem={reference}"),
        "ssl.keystore.key=-----BEGIN PRIVATE KEY-----\nMIIHunter2+/\nHunter2==\n-----END PRIVATE KEY-----".into(),
        "ssl.key.location=-----BEGIN PRIVATE KEY----- Hunter2".into(),
        "ssl.key.password=Hunter2\nbasic.auth.user.info=u:Hunter2\napp.url=db://u:Hunter2@db".into(),
        "sasl.mechanism=OAUTHBEARER\nsasl.oauthbearer.token.endpoint.url=https://u:Hunter2@id/token?key=Hunter2\n\
         sasl.oauthbearer.client.id=a\nsasl.oauthbearer.client.secret=Hunter2"
            .into(),
        "sasl.mechanism=OAUTHBEARER\nsasl.oauthbearer.token.endpoint.url=https://u:Hunter2?1@id/token\n\
         sasl.oauthbearer.client.id=a\nsasl.oauthbearer.client.secret=b"
            .into(),
        "sasl.mechanism=AWS_MSK_IAM\nsasl.jaas.config=IAMLoginModule required awsRoleArn=a awsRoleAccessKeyId=b \
         awsRoleSecretAccessKey=Hunter2;"
            .into(),
        "bootstrap.servers=u:Hunter2@localhost:9092".into(),
        format!("sink.type=exec\nsink.command=send,{reference}"),
    ];
    for line in lines {
        let config = scratch
            .load("a.properties", format!("{SASL}\nsasl.mechanism=PLAIN\nsasl.username=u\nsasl.password=p\n{line}"));
        let checked = config.settings().map_or_else(|_| refusal(&config), |settings| format!("{settings:?}"));
        let shown = format!("{config:?}\n{:?}\n{checked}", config.effective());
        assert!(!shown.contains("Hunter2"), "{line}\n{shown}");
    }
}
