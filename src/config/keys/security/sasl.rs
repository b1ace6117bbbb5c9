//! The `sasl.*` keys that choose a mechanism, and the source of its credentials.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use super::aws::{self, AwsSettings};
use super::kerberos::{self, KERBEROS_KEYS, KerberosSettings};
use super::login_module::{LoginModule, ModuleClass, extension};
use super::oidc::{self, Endpoint, OIDC_KEYS, OidcSettings};
use super::secret::{Secret, secret};
use crate::config::key::{AnyKey, Key, Section, keys};
use crate::config::kinds::{FilePath, OneOf, Parsed, Verbatim};
use crate::config::reader::KeyReader;
use crate::config::value::Value;
use crate::error::BoxError;
use crate::ids::Address;

keys! {
    SASL_KEYS = "SASL";
    MECHANISM: OneOf<MechanismName> = "sasl.mechanism" | "sasl.mechanisms", MECHANISMS, Unset, Value,
        "Required for SASL, unless the login module or the other keys leave only one.";
    USERNAME: Verbatim = "sasl.username", Verbatim("text"), Unset, Written, "For PLAIN and SCRAM.";
    PASSWORD: Verbatim = "sasl.password", Verbatim("text"), Unset, Nothing, "For PLAIN and SCRAM.";
    JAAS: Verbatim = "sasl.jaas.config", Verbatim("a JAAS login module"), Unset, Nothing,
        "Java's way to give the credentials, as options such as `username` and `password`.";
    LOGIN_HANDLER: Verbatim = "sasl.login.callback.handler.class", Verbatim("a Java class"), Unset, Written,
        "For OAUTHBEARER, the class of AWS or Google chooses that cloud's login. No class is loaded.";
    CLIENT_HANDLER: Verbatim = "sasl.client.callback.handler.class", Verbatim("a Java class"), Unset, Written,
        "The same.";
    TOKEN_FILE: FilePath = "sasl.oauthbearer.token.file", FilePath, Unset, Written,
        "A file that holds the OAUTHBEARER token. It is read for each authentication.";
    TOKEN_URL: Verbatim = "sasl.oauthbearer.token.endpoint.url", Verbatim("a URL"), Unset, Nothing,
        "The token server. A `file:` URL is Java's way to name the file above.";
    EXTENSIONS: Parsed<Vec<(String, String)>> = "sasl.oauthbearer.extensions",
        Parsed("a list of `name=value`", extensions), Unset, Written, "Sent with the token.";
}

#[derive(Clone, Debug)]
pub(crate) enum Sasl {
    Plain(PasswordLogin),
    Scram(ScramHash, PasswordLogin),
    /// This is SCRAM with a token's id and HMAC as the user name and password.
    DelegationToken(ScramHash, PasswordLogin),
    OAuthBearer {
        token: Token,
        extensions: Vec<(String, String)>,
    },
    #[cfg_attr(not(feature = "aws"), allow(dead_code, reason = "only the feature reads the settings"))]
    AwsMskIam(AwsSettings),
    Kerberos(KerberosSettings),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct PasswordLogin {
    pub username: Secret,
    pub password: Secret,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ScramHash {
    Sha256,
    Sha512,
}

/// It is called before every authentication, on a thread that may block.
pub(crate) type TokenProvider = Arc<dyn Fn() -> Result<String, BoxError> + Send + Sync>;

/// Where an OAUTHBEARER token comes from.
#[derive(Clone)]
pub(crate) enum Token {
    Stored(Secret),
    Provider(TokenProvider),
    Oidc(Box<OidcSettings>),
    AwsMskIam(AwsSettings),
    Google,
}

impl Sasl {
    /// Returns the mechanism as Kafka spells it.
    pub(crate) fn mechanism(&self) -> &'static str {
        match self {
            Self::Plain(_) => "PLAIN",
            Self::Scram(hash, _) | Self::DelegationToken(hash, _) => match hash {
                ScramHash::Sha256 => "SCRAM-SHA-256",
                ScramHash::Sha512 => "SCRAM-SHA-512",
            },
            Self::OAuthBearer { .. } => "OAUTHBEARER",
            Self::AwsMskIam(_) => "AWS_MSK_IAM",
            Self::Kerberos(_) => "GSSAPI",
        }
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Stored(secret) => f.debug_tuple("Stored").field(secret).finish(),
            Self::Provider(_) => f.write_str("Provider(..)"),
            Self::Oidc(settings) => settings.fmt(f),
            Self::AwsMskIam(settings) => settings.fmt(f),
            Self::Google => f.write_str("Google"),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum MechanismName {
    Plain,
    Scram(ScramHash),
    OAuthBearer,
    AwsMskIam,
    Gssapi,
}

const MECHANISMS: OneOf<MechanismName> = OneOf(&[
    (&["PLAIN"], MechanismName::Plain),
    (&["SCRAM-SHA-256"], MechanismName::Scram(ScramHash::Sha256)),
    (&["SCRAM-SHA-512"], MechanismName::Scram(ScramHash::Sha512)),
    (&["OAUTHBEARER"], MechanismName::OAuthBearer),
    (&["AWS_MSK_IAM"], MechanismName::AwsMskIam),
    (&["GSSAPI"], MechanismName::Gssapi),
]);

fn extensions(value: &Value) -> Result<Vec<(String, String)>, String> {
    let pair = |item: &String| {
        let (name, value) = item.split_once('=').ok_or("expected a list of `name=value`")?;
        extension(name.trim(), value.trim())
    };
    value.list().iter().map(pair).collect()
}

/// Reads the login. `broker` is the first of `bootstrap.servers`.
pub(super) fn read(
    reader: &mut KeyReader<'_>,
    provider: Option<&TokenProvider>,
    broker: Option<&Address>,
) -> Option<Sasl> {
    let stated = reader.optional(MECHANISM);
    let module = LoginModule::read(reader, JAAS)?;
    let mechanism = match stated {
        Some(mechanism) => mechanism,
        None if reader.is_set(MECHANISM) => return None,
        None => implied_mechanism(reader, &module, provider.is_some())?,
    };
    if mechanism != MechanismName::OAuthBearer {
        for key in [TOKEN_FILE as &AnyKey, TOKEN_URL, EXTENSIONS].into_iter().chain(OIDC_KEYS.keys.iter().copied()) {
            reader.unused(key, "`sasl.mechanism` is not OAUTHBEARER");
        }
    }
    if mechanism != MechanismName::Gssapi {
        note_unused(reader, &KERBEROS_KEYS, "`sasl.mechanism` is not GSSAPI");
    }
    if !matches!(mechanism, MechanismName::Plain | MechanismName::Scram(_)) {
        for key in [USERNAME, PASSWORD] {
            reader.unused(key, "only PLAIN and SCRAM log in with a password");
        }
    }
    Some(match mechanism {
        MechanismName::Plain => Sasl::Plain(login(reader, &module)?),
        MechanismName::Scram(hash) if module.flag("tokenauth") == Some(true) => {
            Sasl::DelegationToken(hash, login(reader, &module)?)
        }
        MechanismName::Scram(hash) => Sasl::Scram(hash, login(reader, &module)?),
        MechanismName::OAuthBearer => {
            let extensions = reader.optional(EXTENSIONS).unwrap_or_else(|| module.extensions.clone());
            let token = token(reader, &module, provider, broker)?;
            if !matches!(token, Token::Oidc(_)) {
                note_unused(reader, &OIDC_KEYS, "tokens do not come from a token server");
            }
            Sasl::OAuthBearer { token, extensions }
        }
        MechanismName::AwsMskIam => Sasl::AwsMskIam(aws::read(&module)),
        MechanismName::Gssapi => Sasl::Kerberos(kerberos::read(reader, &module)),
    })
}

pub(super) fn note_unused(reader: &mut KeyReader<'_>, section: &Section, why: &str) {
    for key in section.keys {
        reader.unused(key, why);
    }
}

fn implied_mechanism(reader: &mut KeyReader<'_>, module: &LoginModule, has_provider: bool) -> Option<MechanismName> {
    let has_token = has_provider || reader.is_set(TOKEN_FILE) || reader.is_set(TOKEN_URL);
    // GSSAPI is the default in Java and librdkafka, so their Kerberos users often name no mechanism.
    let has_kerberos_keys = KERBEROS_KEYS.keys.iter().any(|key| reader.is_set(key));
    match module.class {
        Some(ModuleClass::Plain) => Some(MechanismName::Plain),
        Some(ModuleClass::OAuthBearer) => Some(MechanismName::OAuthBearer),
        Some(ModuleClass::AwsMskIam) => Some(MechanismName::AwsMskIam),
        Some(ModuleClass::Kerberos) => Some(MechanismName::Gssapi),
        None if has_token => Some(MechanismName::OAuthBearer),
        None if has_kerberos_keys => Some(MechanismName::Gssapi),
        Some(ModuleClass::Scram) | None => {
            let names = "`PLAIN`, `SCRAM-SHA-256`, `SCRAM-SHA-512`, `OAUTHBEARER`, `AWS_MSK_IAM` or `GSSAPI`";
            reader.refuse(MECHANISM, format!("SASL needs one: {names}"));
            None
        }
    }
}

fn login(reader: &mut KeyReader<'_>, module: &LoginModule) -> Option<PasswordLogin> {
    for key in [LOGIN_HANDLER, CLIENT_HANDLER] {
        reader.unused(key, "pinlane loads no Java classes");
    }
    let mut credential = |key: &Key<Verbatim>, from_module: Option<Secret>| {
        let order = |key| reader.entry(key).map(|entry| entry.order);
        if from_module.is_some() && order(JAAS) > order(key) {
            return from_module;
        }
        match reader.entry(key).map(|entry| entry.written.text.as_bytes()) {
            None => reader.refuse(key, "PLAIN and SCRAM need it, here or in `sasl.jaas.config`"),
            Some([b'"', .., b'"'] | [b'\'', .., b'\'']) => reader.note(key, "its quotes are sent as part of it"),
            Some(_) => {}
        }
        secret(reader, key)
    };
    let username = credential(USERNAME, module.secret("username"));
    let password = credential(PASSWORD, module.secret("password"));
    Some(PasswordLogin { username: username?, password: password? })
}

/// Chooses the source of tokens. The program's provider and a token file come before any server.
fn token(
    reader: &mut KeyReader<'_>,
    module: &LoginModule,
    provider: Option<&TokenProvider>,
    broker: Option<&Address>,
) -> Option<Token> {
    if let Some(provider) = provider {
        for key in [TOKEN_FILE as &AnyKey, TOKEN_URL, LOGIN_HANDLER, CLIENT_HANDLER] {
            reader.unused(key, "tokens come from the program's token provider");
        }
        return Some(Token::Provider(provider.clone()));
    }
    if reader.is_set(TOKEN_FILE) {
        for key in [TOKEN_URL, LOGIN_HANDLER, CLIENT_HANDLER] {
            reader.unused(key, "tokens come from `sasl.oauthbearer.token.file`");
        }
        return Some(Token::Stored(Secret::File(reader.optional(TOKEN_FILE)?)));
    }

    let (url_key, url): (&AnyKey, _) = match reader.is_set(TOKEN_URL) {
        true => (TOKEN_URL, Some(reader.optional(TOKEN_URL)?)),
        false => (JAAS, module.text("oauth.token.endpoint.uri")),
    };
    if let Some(path) = url.as_deref().and_then(|url| file_url(url.trim())) {
        return Some(Token::Stored(Secret::File(path)));
    }
    let endpoint = url.map(|url| Endpoint::parse(url.trim())).transpose();
    let endpoint = endpoint.map_err(|why| reader.refuse(url_key, why)).ok()?;

    let handlers = [LOGIN_HANDLER, CLIENT_HANDLER].map(|key| reader.optional(key).unwrap_or_default());
    let has_handler = |class| handlers.iter().any(|handler| handler.trim().ends_with(class));
    let settings = if has_handler("IAMOAuthBearerLoginCallbackHandler") {
        return Some(Token::AwsMskIam(aws::read(module)));
    } else if has_handler("GcpLoginCallbackHandler") {
        return Some(Token::Google);
    } else if oidc::asks_for_azure_managed_identity(reader) {
        oidc::azure_managed_identity(reader, module, endpoint)?
    } else if let Some(endpoint) = endpoint {
        oidc::read(reader, module, endpoint, url_key)?
    } else if let Some(settings) = oidc::azure_workload_identity(reader, module, broker) {
        settings
    } else {
        let sources = format!("set `{}` or `{}`, or call `Config::token_provider`", TOKEN_URL.name, TOKEN_FILE.name);
        reader.refuse(MECHANISM, format!("OAUTHBEARER needs a token; {sources}"));
        return None;
    };
    Some(Token::Oidc(Box::new(settings)))
}

fn file_url(url: &str) -> Option<PathBuf> {
    let (_, path) = url.split_once(':').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("file"))?;
    let path = match path.strip_prefix("//") {
        Some(rest) => Some(rest.strip_prefix("localhost").unwrap_or(rest)).filter(|path| path.starts_with('/'))?,
        None => path,
    };
    (!path.is_empty()).then(|| path.into())
}
