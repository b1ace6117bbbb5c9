//! Where the credentials for AWS MSK IAM come from, against stand-ins. The signatures have unit tests of their own.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use serde_json::{Value, json};

use super::cluster::Setup;
use super::stubs::{HttpRequest, HttpStub, LoginProbe};

const MODULE: &str = "software.amazon.msk.auth.iam.IAMLoginModule required";
const ROLE: &str = "arn:aws:iam::123456789012:role/billing";
const KEYS: [(&str, &str); 2] = [("AWS_ACCESS_KEY_ID", "AKIDVARIABLE"), ("AWS_SECRET_ACCESS_KEY", "Hunter2")];

struct Account {
    probe: LoginProbe,
    /// This stands in for STS, the container's endpoint and the instance metadata.
    aws: HttpStub,
}

fn answer(request: &HttpRequest) -> (u16, String) {
    let expiry = "2100-01-01T00:00:00Z";
    let in_json = |id: &str| {
        let fields =
            json!({"Code": "Success", "AccessKeyId": id, "SecretAccessKey": "s", "Token": "t", "Expiration": expiry});
        (200, fields.to_string())
    };
    match &*request.line {
        "GET /container" => in_json("AKIDCONTAINER"),
        "GET /repeating" => (403, format!("{} is wrong", request.headers["authorization"])),
        "GET /misshapen" => (200, r#""Hunter2""#.into()),
        "PUT /latest/api/token" => (200, "metadata-token".into()),
        "GET /latest/meta-data/iam/security-credentials/" => (200, "node".into()),
        "GET /latest/meta-data/iam/security-credentials/node" => in_json("AKIDINSTANCE"),
        _ if request.field("RoleArn").ends_with("denied") => {
            (403, "<ErrorResponse><Error><Code>AccessDenied</Code><Message>No</Message></Error></ErrorResponse>".into())
        }
        _ => {
            let action = request.field("Action");
            let credentials = format!(
                "<AccessKeyId>ASIAEXAMPLE{action}</AccessKeyId><SecretAccessKey>s</SecretAccessKey>\
                 <SessionToken>t</SessionToken><Expiration>{expiry}</Expiration>"
            );
            let result = format!("<{action}Result><Credentials>{credentials}</Credentials></{action}Result>");
            (200, format!("<{action}Response>{result}</{action}Response>"))
        }
    }
}

impl Account {
    fn start() -> Self {
        Self { probe: LoginProbe::start(), aws: HttpStub::start(answer) }
    }

    fn setup(&self, options: &str) -> Setup {
        self.probe.setup().set("sasl.mechanism", "AWS_MSK_IAM").set("sasl.jaas.config", format!("{MODULE} {options};"))
    }

    /// Calls `run` with `variables`, after those that point every AWS service at the stand-in.
    fn with_variables<T>(&self, variables: &[(&str, &str)], run: impl FnOnce(&[(&str, &str)]) -> T) -> T {
        let url = self.aws.url("");
        let own =
            [("AWS_REGION", "eu-west-1"), ("AWS_ENDPOINT_URL", &url), ("AWS_EC2_METADATA_SERVICE_ENDPOINT", &url)];
        run(&[&own[..], variables].concat())
    }

    /// Returns the id of the access key with which a login is signed.
    #[track_caller]
    fn signer(&self, options: &str, variables: &[(&str, &str)]) -> String {
        let (mechanism, message) = self.with_variables(variables, |all| self.probe.log_in(&self.setup(options), all));
        let payload: Value = message.parse().unwrap();
        assert_eq!((&*mechanism, payload["host"].as_str()), ("AWS_MSK_IAM", Some("127.0.0.1")));
        payload["x-amz-credential"].as_str().unwrap().split('/').next().unwrap().to_owned()
    }

    #[track_caller]
    fn assert_fails(&self, options: &str, variables: &[(&str, &str)], words: &str) {
        let finished = self.with_variables(variables, |all| self.probe.check(&self.setup(options), all));
        assert_eq!(finished.lines.last().unwrap(), "FAILED  credentials", "{}", finished.log);
        assert!(finished.log.contains(words) && !finished.log.contains("Hunter2"), "{}", finished.log);
    }
}

#[test]
fn each_source_of_credentials_comes_before_the_next() {
    let account = Account::start();
    let files = &account.probe.files;
    let profiles = "[default]\naws_access_key_id=AKIDPROFILE\naws_secret_access_key=s\n\
                    [other]\naws_access_key_id=AKIDOTHER\naws_secret_access_key=s\n";
    let profiles = files.write("credentials", profiles);
    let identity = files.write("identity", "Hunter2");
    let container = account.aws.url("/container");

    account.assert_fails("", &[], "there are no AWS credentials");
    let mut variables = Vec::new();
    for (added, expected) in [
        (&[("AWS_EC2_METADATA_DISABLED", "false")][..], "AKIDINSTANCE"),
        (&[("AWS_CONTAINER_CREDENTIALS_FULL_URI", &*container)], "AKIDCONTAINER"),
        (&[("AWS_SHARED_CREDENTIALS_FILE", &profiles)], "AKIDPROFILE"),
        (&[("AWS_ROLE_ARN", ROLE), ("AWS_WEB_IDENTITY_TOKEN_FILE", &identity)], "ASIAEXAMPLEAssumeRoleWithWebIdentity"),
        (&KEYS, "AKIDVARIABLE"),
    ] {
        variables.extend(added);
        assert_eq!(account.signer("", &variables), expected);
    }
    assert_eq!(account.signer("awsProfileName=other", &variables), "AKIDOTHER");
    account.assert_fails("awsProfileName=missing", &variables, "missing");
}

#[test]
fn a_pod_whose_identity_is_refused_does_not_become_its_node() {
    let account = Account::start();
    let variables = [
        ("AWS_EC2_METADATA_DISABLED", "false"),
        ("AWS_ROLE_ARN", "arn:aws:iam::123456789012:role/denied"),
        ("AWS_WEB_IDENTITY_TOKEN_FILE", &account.probe.files.write("identity", "Hunter2")),
    ];
    account.assert_fails("", &variables, "from the web identity token");
}

#[test]
fn a_profile_that_fails_says_why_and_does_not_become_its_node() {
    let account = Account::start();
    let assert_fails = |config: &str, words| {
        let config = account.probe.files.write("config", config);
        account.assert_fails("", &[("AWS_EC2_METADATA_DISABLED", "false"), ("AWS_CONFIG_FILE", &config)], words);
    };
    let running = |script: &str| {
        format!("[default]\ncredential_process=/bin/sh {}\n", account.probe.files.write("process.sh", script))
    };
    assert_fails(&running("echo the session has expired >&2; exit 1"), "the session has expired");
    assert_fails(&running(r#"echo '"Hunter2"'"#), "failed to parse credential process output");
    assert_fails("[default\nHunter2\n", "from the profile");

    let answer = json!({"Version": 1, "AccessKeyId": "AKIDPROCESS", "SecretAccessKey": "s"});
    let config = account.probe.files.write("config", running(&format!("echo '{answer}'")));
    assert_eq!(account.signer("", &[("AWS_CONFIG_FILE", &config)]), "AKIDPROCESS");
}

#[test]
fn no_answer_gets_a_secret_into_the_log() {
    let account = Account::start();
    for (path, words) in [("/repeating", "(hidden) is wrong"), ("/misshapen", "failed to parse")] {
        let url = account.aws.url(path);
        let variables =
            [("AWS_CONTAINER_CREDENTIALS_FULL_URI", &*url), ("AWS_CONTAINER_AUTHORIZATION_TOKEN", "Hunter2")];
        account.assert_fails("", &variables, words);
    }
    let variables = [KEYS[0], KEYS[1], ("AWS_SESSION_TOKEN", "RefusedHunter2")];
    let log = account.with_variables(&variables, |all| account.probe.check(&account.setup(""), all)).log;
    assert!(log.contains(r#""x-amz-signature":"(hidden)""#) && !log.contains("Hunter2"), "{log}");
}

#[test]
fn a_role_is_assumed_once_for_all_connections() {
    let account = Account::start();
    let options = format!(r#"awsRoleArn="{ROLE}" awsRoleSessionName="reader" awsStsRegion="us-west-2""#);
    assert_eq!(account.signer(&options, &KEYS), "ASIAEXAMPLEAssumeRole");
    assert!(account.probe.login_count() > 1);

    let [request] = &account.aws.requests()[..] else { panic!("{:?}", account.aws.requests()) };
    assert_eq!(request.field("RoleSessionName"), "reader");
    let authorization = &request.headers["authorization"];
    assert!(authorization.contains("AKIDVARIABLE/") && authorization.contains("/us-west-2/sts/"), "{authorization}");
}

#[test]
fn the_oauthbearer_form_is_chosen_by_javas_handler_class() {
    let account = Account::start();
    let handler = "software.amazon.msk.auth.iam.IAMOAuthBearerLoginCallbackHandler";
    let setup =
        account.probe.setup().set("sasl.mechanism", "OAUTHBEARER").set("sasl.login.callback.handler.class", handler);
    let token = account.with_variables(&KEYS, |all| account.probe.bearer_token(&setup, all));
    let url = String::from_utf8(BASE64_URL_SAFE_NO_PAD.decode(token).unwrap()).unwrap();
    assert!(url.starts_with("https://kafka.eu-west-1.amazonaws.com/?") && url.contains("AKIDVARIABLE"), "{url}");
}
