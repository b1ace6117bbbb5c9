//! The keys for getting an OAUTHBEARER token from a token server, in Java's spelling and librdkafka's.

use std::path::PathBuf;
use std::time::Duration;
use std::{env, fmt};

use super::login_module::LoginModule;
use super::secret::{Secret, secret};
use super::tls::{Roots, pem};
use crate::config::key::{AnyKey, keys};
use crate::config::kinds::{Count, FilePath, Flag, OneOf, Verbatim};
use crate::config::reader::KeyReader;
use crate::ids::Address;

/// Azure's instance metadata service, which gives a managed identity its tokens.
const AZURE_IMDS: &str = "http://169.254.169.254/metadata/identity/oauth2/token";

keys! {
    OIDC_KEYS = "Token servers";
    CLIENT_ID: Verbatim = "sasl.oauthbearer.client.id" | "sasl.oauthbearer.client.credentials.client.id",
        Verbatim("text"), Unset, Written, "This client's id at the token server. Unset, the JAAS option `clientId`.";
    CLIENT_SECRET: Verbatim = "sasl.oauthbearer.client.secret" | "sasl.oauthbearer.client.credentials.client.secret",
        Verbatim("text"), Unset, Nothing, "Its secret. Unset, the JAAS option `clientSecret`.";
    URL_ENCODE: Flag = "sasl.oauthbearer.header.urlencode", Flag, Is("false"), Value,
        "Escapes the id and the secret before they are sent, which a strict server needs if they hold `%` or `+`.";
    SCOPE: Verbatim = "sasl.oauthbearer.scope", Verbatim("text"), Unset, Written,
        "The scope to ask for. Unset, the JAAS option `scope`.";
    GRANT_TYPE: OneOf<bool> = "sasl.oauthbearer.grant.type",
        OneOf(&[(&["client_credentials"], false), (&["urn:ietf:params:oauth:grant-type:jwt-bearer"], true)]),
        Is("client_credentials"), Value, "With the second, the assertion is the grant, and no client id is sent.";
    RETRIEVER: Verbatim = "sasl.oauthbearer.jwt.retriever.class", Verbatim("a Java class"), Unset, Written,
        "`JwtBearerJwtRetriever` is Java's way to choose that grant.";
    ASSERTION_FILE: FilePath = "sasl.oauthbearer.assertion.file", FilePath, Unset, Written,
        "A file with a signed JWT that stands in for the secret. It is read for each request.";
    ASSERTION_KEY_FILE: FilePath = "sasl.oauthbearer.assertion.private.key.file", FilePath, Unset, Value,
        "The private key with which pinlane signs such a JWT itself.";
    ASSERTION_KEY_PEM: Verbatim = "sasl.oauthbearer.assertion.private.key.pem", Verbatim("PEM text"), Unset, Nothing,
        "The same, inline.";
    ASSERTION_PASSPHRASE: Verbatim = "sasl.oauthbearer.assertion.private.key.passphrase", Verbatim("text"), Unset,
        Nothing, "Decrypts that key.";
    ASSERTION_ALGORITHM: OneOf<JwtAlgorithm> = "sasl.oauthbearer.assertion.algorithm",
        OneOf(&[(&["RS256"], JwtAlgorithm::Rs256), (&["ES256"], JwtAlgorithm::Es256)]), Is("RS256"), Value,
        "How the JWT is signed.";
    ASSERTION_TEMPLATE: FilePath =
        "sasl.oauthbearer.assertion.template.file" | "sasl.oauthbearer.assertion.jwt.template.file", FilePath, Unset,
        Value, "A JSON file whose objects `header` and `payload` add fields to the JWT, such as `kid`.";
    CLAIM_ISS: Verbatim = "sasl.oauthbearer.assertion.claim.iss", Verbatim("text"), Unset, Written, "The JWT's issuer.";
    CLAIM_SUB: Verbatim = "sasl.oauthbearer.assertion.claim.sub", Verbatim("text"), Unset, Written, "Its subject.";
    CLAIM_AUD: Verbatim = "sasl.oauthbearer.assertion.claim.aud", Verbatim("text"), Unset, Written, "Its audience.";
    CLAIM_EXP: Count = "sasl.oauthbearer.assertion.claim.exp.seconds", Count(0, i32::MAX as u32), Is("300"), Value,
        "For how many seconds it is valid.";
    CLAIM_NBF: Count = "sasl.oauthbearer.assertion.claim.nbf.seconds", Count(0, i32::MAX as u32), Is("60"), Value,
        "How many seconds earlier it became valid, for a server whose clock is behind.";
    CLAIM_JTI: Flag = "sasl.oauthbearer.assertion.claim.jti.include", Flag, Is("false"), Value,
        "Gives each JWT a random id, which many servers require.";
    HTTPS_CA_FILE: FilePath = "https.ca.location", FilePath, Unset, Value,
        "The CAs to trust for the token server. Unset, the JAAS option `ssl.truststore.location`, or the system's.";
    HTTPS_CA_PEM: Verbatim = "https.ca.pem", Verbatim("PEM text"), Unset, Nothing, "The same, inline.";
    METADATA_AUTHENTICATION: OneOf<bool> = "sasl.oauthbearer.metadata.authentication.type",
        OneOf(&[(&["none"], false), (&["azure_imds"], true)]), Is("none"), Value,
        "`azure_imds` takes the token of an Azure managed identity from the instance metadata service.";
    OAUTHBEARER_CONFIG: Verbatim = "sasl.oauthbearer.config", Verbatim("`query=...`"), Unset, Nothing,
        "The query string for that service, with `api-version` and `resource`.";
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct OidcSettings {
    pub endpoint: Endpoint,
    pub grant: Grant,
    pub scope: Option<String>,
    pub roots: Roots,
    pub trust_store_password: Option<Secret>,
}

/// A server's URL. It is shown without its user, password and query, which may be secret.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Endpoint(pub String);

/// How the client proves itself to the token server.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Grant {
    ClientSecret {
        id: Secret,
        secret: Secret,
        url_encode: bool,
    },
    /// This is RFC 7523, section 2.2.
    ClientAssertion {
        id: Option<Secret>,
        assertion: Assertion,
    },
    /// This is RFC 7523, section 2.1.
    JwtBearer(Assertion),
    AzureManagedIdentity,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Assertion {
    File(PathBuf),
    Signed(AssertionSettings),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct AssertionSettings {
    pub key: Secret,
    pub passphrase: Option<Secret>,
    pub algorithm: JwtAlgorithm,
    pub template: Option<PathBuf>,
    /// Those of `iss`, `sub` and `aud` that are set.
    pub claims: Vec<(&'static str, String)>,
    pub lifetime: Duration,
    pub valid_since: Duration,
    pub include_id: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum JwtAlgorithm {
    Rs256,
    Es256,
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (scheme, rest) = self.0.split_once("://").unwrap_or_default();
        let (without_query, query) = rest.split_once(['?', '#']).unwrap_or((rest, ""));
        // This may be a password that holds one of those two characters, so no part is known to be safe.
        if query.contains('@') {
            return write!(f, "{scheme}://(hidden)");
        }
        write!(f, "{scheme}://{}", without_query.rsplit('@').next().unwrap_or_default().escape_debug())
    }
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Endpoint {
    /// As in librdkafka, a URL without a scheme is an `http` one.
    pub(super) fn parse(url: &str) -> Result<Self, String> {
        match url.split_once("://") {
            _ if url.contains(|c: char| !c.is_ascii_graphic()) => Err("a URL holds only ASCII, and no spaces".into()),
            None => Ok(Self(format!("http://{url}"))),
            Some((scheme, rest)) if matches!(scheme.to_ascii_lowercase().as_str(), "http" | "https") => {
                Ok(Self(format!("{}://{rest}", scheme.to_ascii_lowercase())))
            }
            Some(_) => Err("expected an `https`, `http` or `file` URL".into()),
        }
    }
}

/// Reads the settings for the token server at `endpoint`. A missing credential is reported under `url_key`.
pub(super) fn read(
    reader: &mut KeyReader<'_>,
    module: &LoginModule,
    endpoint: Endpoint,
    url_key: &AnyKey,
) -> Option<OidcSettings> {
    let id = secret(reader, CLIENT_ID).or(module.secret("clientId")).or(module.secret("oauth.client.id"));
    let client_secret =
        secret(reader, CLIENT_SECRET).or(module.secret("clientSecret")).or(module.secret("oauth.client.secret"));
    let retriever = reader.optional(RETRIEVER).unwrap_or_default();
    let is_jwt_bearer = reader.value(GRANT_TYPE) || retriever.trim().ends_with("JwtBearerJwtRetriever");

    let grant = match (assertion(reader), id, client_secret) {
        (Some(assertion), ..) if is_jwt_bearer => Grant::JwtBearer(assertion),
        (Some(assertion), id, _) => Grant::ClientAssertion { id, assertion },
        (None, Some(id), Some(secret)) if !is_jwt_bearer => {
            Grant::ClientSecret { id, secret, url_encode: reader.value(URL_ENCODE) }
        }
        (None, ..) => {
            let assertion = format!("`{}` or `{}`", ASSERTION_FILE.name, ASSERTION_KEY_FILE.name);
            let secret = format!("`{}` and `{}`", CLIENT_ID.name, CLIENT_SECRET.name);
            let needed = if is_jwt_bearer { assertion } else { format!("{secret}, or else {assertion}") };
            reader.refuse(url_key, format!("the token server needs {needed}"));
            return None;
        }
    };
    Some(settings(reader, module, endpoint, grant))
}

pub(super) fn asks_for_azure_managed_identity(reader: &mut KeyReader<'_>) -> bool {
    reader.value(METADATA_AUTHENTICATION)
}

pub(super) fn azure_managed_identity(
    reader: &mut KeyReader<'_>,
    module: &LoginModule,
    endpoint: Option<Endpoint>,
) -> Option<OidcSettings> {
    let Endpoint(mut url) = endpoint.unwrap_or(Endpoint(AZURE_IMDS.into()));
    let config = reader.optional(OAUTHBEARER_CONFIG).unwrap_or_default();
    if let Some(query) = config.split([',', ' ']).find_map(|item| item.strip_prefix("query=")) {
        url = format!("{}?{query}", url.split('?').next().unwrap_or_default());
    }
    if !url.contains('?') {
        let example = "query=api-version=2018-02-01&resource=https://NAMESPACE.servicebus.windows.net";
        reader.refuse(METADATA_AUTHENTICATION, format!("needs `{}={example}`", OAUTHBEARER_CONFIG.name));
        return None;
    }
    Some(settings(reader, module, Endpoint(url), Grant::AzureManagedIdentity))
}

/// Returns the settings of Azure's workload identity, if Kubernetes has given this process its variables.
pub(super) fn azure_workload_identity(
    reader: &mut KeyReader<'_>,
    module: &LoginModule,
    broker: Option<&Address>,
) -> Option<OidcSettings> {
    let variable = |name| env::var(name).ok().filter(|value: &String| !value.is_empty());
    let assertion = Assertion::File(variable("AZURE_FEDERATED_TOKEN_FILE")?.into());
    let id = secret(reader, CLIENT_ID).or(variable("AZURE_CLIENT_ID").map(Secret::Literal))?;
    let authority = variable("AZURE_AUTHORITY_HOST").unwrap_or_else(|| "https://login.microsoftonline.com".into());
    let url = format!("{}/{}/oauth2/v2.0/token", authority.trim_end_matches('/'), variable("AZURE_TENANT_ID")?);

    let mut settings = settings(reader, module, Endpoint(url), Grant::ClientAssertion { id: Some(id), assertion });
    settings.scope = settings.scope.or(broker.map(|broker| format!("https://{}/.default", broker.host)));
    Some(settings)
}

fn settings(reader: &mut KeyReader<'_>, module: &LoginModule, endpoint: Endpoint, grant: Grant) -> OidcSettings {
    let trust_store = module.text("ssl.truststore.location").or(module.text("oauth.ssl.truststore.location"));
    let trust_store =
        trust_store.map(|path| Secret::File(path.into())).or(module.secret("ssl.truststore.certificates"));
    let scope = reader.optional(SCOPE).or(module.text("scope")).or(module.text("oauth.scope"));
    OidcSettings {
        endpoint,
        grant,
        scope: scope.map(|scope| scope.trim().into()),
        roots: Roots::new(pem(reader, HTTPS_CA_FILE, HTTPS_CA_PEM).or(trust_store)),
        trust_store_password: module
            .secret("ssl.truststore.password")
            .or(module.secret("oauth.ssl.truststore.password")),
    }
}

fn assertion(reader: &mut KeyReader<'_>) -> Option<Assertion> {
    if let Some(path) = reader.optional(ASSERTION_FILE) {
        return Some(Assertion::File(path));
    }
    let key = pem(reader, ASSERTION_KEY_FILE, ASSERTION_KEY_PEM)?;
    let claims = [("iss", CLAIM_ISS), ("sub", CLAIM_SUB), ("aud", CLAIM_AUD)].into_iter();
    Some(Assertion::Signed(AssertionSettings {
        key,
        claims: claims.filter_map(|(name, key)| Some((name, reader.optional(key)?.trim().into()))).collect(),
        passphrase: secret(reader, ASSERTION_PASSPHRASE),
        algorithm: reader.value(ASSERTION_ALGORITHM),
        template: reader.optional(ASSERTION_TEMPLATE),
        lifetime: Duration::from_secs(reader.value(CLAIM_EXP).into()),
        valid_since: Duration::from_secs(reader.value(CLAIM_NBF).into()),
        include_id: reader.value(CLAIM_JTI),
    }))
}
