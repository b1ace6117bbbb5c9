//! Token servers that fail, and the logins of Azure and Google, against stand-ins.

use std::io::{Read, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use pinlane::ErrorKind;
use rcgen::{BasicConstraints, Certificate, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, date_time_ymd};
use rustls::pki_types::PrivateKeyDer;
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::{Value, json};

use super::check::closed_port;
use super::cluster::Setup;
use super::stubs::{HttpStub, LoginProbe, listen};
use crate::support::{tool, wait_until};

const SECRET: &str = "Hunter2+%";
const GOOGLE_HANDLER: &str = "com.google.cloud.hosted.kafka.auth.GcpLoginCallbackHandler";

fn with_secret(probe: &LoginProbe, url: &str) -> Setup {
    let setup = probe.setup().set("sasl.oauthbearer.token.endpoint.url", url);
    setup.set("sasl.oauthbearer.client.id", "billing").set("sasl.oauthbearer.client.secret", SECRET)
}

fn issued(token: &str) -> (u16, String) {
    (200, json!({"access_token": token, "expires_in": 3600}).to_string())
}

fn decoded(part: &str) -> String {
    String::from_utf8(BASE64_URL_SAFE_NO_PAD.decode(part).unwrap()).unwrap()
}

fn claims(jwt: &str) -> Value {
    decoded(jwt.split('.').nth(1).unwrap()).parse().unwrap()
}

#[test]
fn one_token_serves_every_connection() {
    let probe = LoginProbe::start();
    let server = HttpStub::start(|_| issued("a.b.c"));
    // librdkafka's users write Google's sidecar without a scheme.
    let setup = with_secret(&probe, &server.address).set("sasl.oauthbearer.scope", "read write");
    assert_eq!(probe.bearer_token(&setup, &[]), "a.b.c");
    assert!(probe.login_count() > 1);

    let [request] = &server.requests()[..] else { panic!("{:?}", server.requests()) };
    assert_eq!(request.body, "grant_type=client_credentials&scope=read%20write");
    assert_eq!(request.headers["authorization"], format!("Basic {}", BASE64_STANDARD.encode("billing:Hunter2+%")));
}

#[test]
fn a_token_server_that_fails_is_named_once_and_no_secret_is_shown() {
    let probe = LoginProbe::start();
    let (_held, closed) = closed_port();
    let silent = HttpStub::start(|_| (0, String::new()));
    let web_page = HttpStub::start(|_| (200, "<html>".into()));
    let moved = HttpStub::start(|_| (302, String::new()));
    let repeating = HttpStub::start(|request| {
        let description = format!("{} and {SECRET} are wrong\x1b[2J", request.headers["authorization"]);
        (401, json!({"error": "invalid_client", "error_description": description, "other": SECRET}).to_string())
    });
    for (address, words) in [
        (&closed, "cannot be reached: Connection refused"),
        (&silent.address, "did not answer within 1.2s"),
        (&web_page.address, "answered without an access_token"),
        (&moved.address, "answered 302 Found"),
        (&repeating.address, "answered 401 Unauthorized (invalid_client: Basic (hidden) and (hidden) are wrong [2J)"),
    ] {
        let setup = with_secret(&probe, &format!("http://{address}/token?key=Hunter2"));
        let finished = probe.check(&setup.set("socket.connection.setup.timeout.ms", 2000), &[]);
        assert_eq!(finished.lines.last().unwrap(), "FAILED  credentials", "{}", finished.log);
        let message = format!("the token server http://{address}/token {words}");
        assert_eq!(finished.log.matches(&message).count(), 1, "{}", finished.log);
        assert!(!(finished.lines.concat() + &finished.log).contains("Hunter2"), "{}", finished.log);
    }
}

#[test]
fn a_broker_that_repeats_a_secret_in_its_refusal_does_not_get_it_into_the_log() {
    let probe = LoginProbe::start();
    let plain = probe.setup().set("sasl.mechanism", "PLAIN").set("sasl.username", "billing");
    let token = probe.setup().set("sasl.oauthbearer.token.file", probe.files.write("token", "RefusedHunter2"));
    for setup in [plain.set("sasl.password", "RefusedHunter2"), token] {
        let log = probe.check(&setup, &[]).log;
        assert!(log.contains("no such login: (hidden)") && !log.contains("Hunter2"), "{log}");
    }
}

#[test]
fn a_refusal_stops_the_runtime_but_an_outage_is_waited_out() {
    let probe = LoginProbe::start();
    let refusing = HttpStub::start(|_| (400, json!({"error": "invalid_scope"}).to_string()));
    let error = with_secret(&probe, &refusing.url("/")).set("run.topics", "t").consume().unwrap_err();
    assert!(error.kind() == ErrorKind::Security && error.to_string().contains("invalid_scope"), "{error}");

    let is_up = Arc::new(AtomicBool::new(false));
    let has_recovered = is_up.clone();
    let recovering =
        HttpStub::start(move |_| if has_recovered.load(Relaxed) { issued("t") } else { (503, String::new()) });
    let consumer = with_secret(&probe, &recovering.url("/")).set("run.topics", "t").run();
    consumer.wait_for_log("answered 503 Service Unavailable");
    is_up.store(true, Relaxed);
    wait_until("the consumer logs in", || probe.login_count() > 0);
}

/// Serves a token over TLS, and returns the port.
fn serve_token_under(certificate: &Certificate, key: &KeyPair) -> String {
    #[allow(deprecated, reason = "it is the provider that pinlane uses")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let builder = ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions().unwrap();
    let key = PrivateKeyDer::Pkcs8(key.serialize_der().into());
    let config = builder.with_no_client_auth().with_single_cert(vec![certificate.der().clone()], key);
    let config = Arc::new(config.unwrap());
    let address = listen(move |socket| {
        let mut stream = StreamOwned::new(ServerConnection::new(Arc::clone(&config)).unwrap(), socket);
        let (_, body) = issued("over.tls");
        write!(stream, "HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{body}", body.len()).ok()?;
        stream.read_to_end(&mut Vec::new()).ok().map(drop)
    });
    address.rsplit_once(':').unwrap().1.to_owned()
}

#[test]
fn a_token_servers_certificate_is_judged_as_a_brokers_is() {
    let named = |name: &str, is_ca| {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, name);
        params.is_ca = if is_ca { IsCa::Ca(BasicConstraints::Unconstrained) } else { IsCa::ExplicitNoCa };
        params
    };
    let issuer = |name, is_ca| CertifiedIssuer::self_signed(named(name, is_ca), KeyPair::generate().unwrap()).unwrap();
    let (root, stranger, thief) = (issuer("root", true), issuer("stranger", true), issuer("thief", false));
    let key = KeyPair::generate().unwrap();
    let own = named("localhost", true).self_signed(&key).unwrap();
    let signed = named("localhost", false).signed_by(&key, &root).unwrap();
    let mut expired = named("localhost", false);
    expired.not_after = date_time_ymd(2001, 1, 1);

    let probe = LoginProbe::start();
    let trusting = |trusted: String, presented: &Certificate| {
        let url = format!("https://localhost:{}/token", serve_token_under(presented, &key));
        with_secret(&probe, &url).set("https.ca.location", probe.files.write("ca.pem", trusted))
    };
    assert_eq!(probe.bearer_token(&trusting(own.pem(), &own), &[]), "over.tls");
    assert_eq!(probe.bearer_token(&trusting(root.pem(), &signed), &[]), "over.tls");
    for (trusted, presented, words) in [
        (stranger.pem(), own, "unknown CA; set https.ca.location"),
        (stranger.pem(), signed, "unknown CA; set https.ca.location"),
        (root.pem(), named("other.test", false).signed_by(&key, &root).unwrap(), "the host name does not match"),
        (root.pem(), expired.signed_by(&key, &root).unwrap(), "expired at 2001-01-01"),
        (thief.pem(), named("localhost", false).signed_by(&key, &thief).unwrap(), "trusted but is not a CA"),
    ] {
        let log = probe.check(&trusting(trusted, &presented), &[]).log;
        assert!(log.contains(words) && !log.contains("ssl."), "{log}");
    }
}

#[test]
fn azures_workload_identity_needs_only_the_variables_that_kubernetes_sets() {
    let probe = LoginProbe::start();
    let entra = HttpStub::start(|_| issued("from.entra.id"));
    let variables = [
        ("AZURE_AUTHORITY_HOST", &*entra.url("/")),
        ("AZURE_TENANT_ID", "tenant-1"),
        ("AZURE_CLIENT_ID", "client-1"),
        ("AZURE_FEDERATED_TOKEN_FILE", &probe.files.write("federated", "from.the.cluster\n")),
    ];
    assert_eq!(probe.bearer_token(&probe.setup().set("sasl.mechanism", "OAUTHBEARER"), &variables), "from.entra.id");

    let request = &entra.requests()[0];
    assert_eq!(request.line, "POST /tenant-1/oauth2/v2.0/token");
    assert_eq!(request.field("client_id"), "client-1");
    assert_eq!(request.field("client_assertion"), "from.the.cluster");
    assert_eq!(request.field("scope"), "https%3A%2F%2F127.0.0.1%2F.default");
}

#[test]
fn azures_managed_identity_asks_the_metadata_service() {
    let probe = LoginProbe::start();
    let metadata = HttpStub::start(|_| (200, json!({"access_token": "managed", "expires_in": "86399"}).to_string()));
    let setup = probe
        .setup()
        .set("sasl.oauthbearer.method", "oidc")
        .set("sasl.oauthbearer.metadata.authentication.type", "azure_imds")
        .set("sasl.oauthbearer.token.endpoint.url", metadata.url("/token"))
        .set("sasl.oauthbearer.config", "query=api-version=2018-02-01&resource=api://kafka");
    assert_eq!(probe.bearer_token(&setup, &[]), "managed");

    let request = &metadata.requests()[0];
    assert_eq!(request.line, "GET /token?api-version=2018-02-01&resource=api://kafka");
    assert_eq!(request.headers["metadata"], "true");
}

fn for_google(probe: &LoginProbe) -> Setup {
    let jaas = "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required;";
    probe.setup().set("sasl.login.callback.handler.class", GOOGLE_HANDLER).set("sasl.jaas.config", jaas)
}

#[track_caller]
fn assert_is_googles(token: &str, email: &str, access_token: &str) {
    let [header, _, last] = token.split('.').collect::<Vec<_>>()[..] else { panic!("{token}") };
    assert_eq!(decoded(header).parse::<Value>().unwrap(), json!({"typ": "JWT", "alg": "GOOG_OAUTH2_TOKEN"}));
    let claims = claims(token);
    let issued_at = claims["iat"].as_u64().unwrap();
    assert_eq!(claims, json!({"iat": issued_at, "exp": issued_at + 3600, "scope": "kafka", "sub": email}));
    assert_eq!(decoded(last), access_token);
}

#[test]
#[ignore = "needs openssl"]
fn googles_login_signs_with_a_service_accounts_key_file() {
    let probe = LoginProbe::start();
    let google = HttpStub::start(|_| issued("ya29.made-up"));
    let key = tool("openssl").args(["genpkey", "-algorithm", "RSA"]).output().unwrap().stdout;
    let account = json!({
        "type": "service_account",
        "client_email": "billing@example.iam.gserviceaccount.com",
        "private_key": str::from_utf8(&key).unwrap(),
        "token_uri": google.url("/token"),
    });
    let variables = [("GOOGLE_APPLICATION_CREDENTIALS", &*probe.files.write("key.json", account.to_string()))];
    let token = probe.bearer_token(&for_google(&probe), &variables);
    assert_is_googles(&token, "billing@example.iam.gserviceaccount.com", "ya29.made-up");

    let request = &google.requests()[0];
    let assertion = request.field("assertion");
    assert_eq!(claims(assertion)["aud"], google.url("/token"));
    assert_eq!(claims(assertion)["scope"], "https://www.googleapis.com/auth/cloud-platform");
    let (signed, signature) = assertion.rsplit_once('.').unwrap();
    let key = probe.files.write("key.pem", key);
    let expected =
        tool("openssl").args(["dgst", "-sha256", "-sign", &key, &probe.files.write("signed", signed)]).output();
    assert_eq!(signature, BASE64_URL_SAFE_NO_PAD.encode(expected.unwrap().stdout));
}

#[test]
fn googles_login_uses_gclouds_file_or_the_metadata_server() {
    let probe = LoginProbe::start();
    let without_any = probe.check(&for_google(&probe), &[]);
    assert!(without_any.log.contains("there are no Google credentials"), "{}", without_any.log);

    let metadata = HttpStub::start(|request| match request.line.rsplit('/').next() {
        _ if request.headers["metadata-flavor"] != "Google" => (403, String::new()),
        Some("token") => issued("ya29.machine"),
        _ => (200, "node@example.com".into()),
    });
    let variables = [("NO_GCE_CHECK", ""), ("GCE_METADATA_HOST", &metadata.address)];
    assert_is_googles(&probe.bearer_token(&for_google(&probe), &variables), "node@example.com", "ya29.machine");

    let id_token = format!("e30.{}.", BASE64_URL_SAFE_NO_PAD.encode(r#"{"email":"ada@example.com"}"#));
    let answer = json!({"access_token": "ya29.user", "expires_in": 3600, "id_token": id_token}).to_string();
    let google = HttpStub::start(move |_| (200, answer.clone()));
    let user = json!({
        "type": "authorized_user",
        "client_id": "gcloud",
        "client_secret": "made-up",
        "refresh_token": "also-made-up",
        "token_uri": google.url("/token"),
    });
    probe.files.write("application_default_credentials.json", user.to_string());
    let token = probe.bearer_token(&for_google(&probe), &[("CLOUDSDK_CONFIG", &probe.files.path(""))]);
    assert_is_googles(&token, "ada@example.com", "ya29.user");
    assert_eq!(google.requests()[0].field("refresh_token"), "also-made-up");
}
