//! The `sasl.*` keys.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use super::jaas;
use super::secret::{Secret, secret};
use crate::config::expand;
use crate::config::key::{AnyKey, Key, keys};
use crate::config::kinds::{FilePath, OneOf, Parsed, Verbatim};
use crate::config::reader::Reader;
use crate::config::text::quoted;
use crate::config::value::Value;
use crate::error::BoxError;

keys! {
    SASL_KEYS = "SASL";
    MECHANISM: Parsed<Mechanism> = "sasl.mechanism" | "sasl.mechanisms",
        Parsed("`PLAIN`, `SCRAM-SHA-256`, `SCRAM-SHA-512` or `OAUTHBEARER`", mechanism), Unset, Value,
        "Required for SASL, unless the login module or a token leaves only one.";
    USERNAME: Verbatim = "sasl.username", Verbatim("text"), Unset, Written, "For PLAIN and SCRAM.";
    PASSWORD: Verbatim = "sasl.password", Verbatim("text"), Unset, Nothing, "For PLAIN and SCRAM.";
    JAAS: Verbatim = "sasl.jaas.config", Verbatim("a JAAS login module"), Unset, Nothing,
        "Java's way to give `username`, `password` and `extension_*`.";
    TOKEN_FILE: FilePath = "sasl.oauthbearer.token.file", FilePath, Unset, Written,
        "A file that holds the OAUTHBEARER token. It is read for each authentication.";
    TOKEN_URL: Verbatim = "sasl.oauthbearer.token.endpoint.url", Verbatim("a `file:` URL"), Unset, Nothing,
        "Java's way to name that file.";
    EXTENSIONS: Parsed<Vec<(String, String)>> = "sasl.oauthbearer.extensions",
        Parsed("a list of `name=value`", extensions), Unset, Written, "Sent with the token.";
}

#[derive(Clone, Debug)]
pub(crate) enum Sasl {
    Plain(Login),
    Scram(ScramHash, Login),
    OAuthBearer { token: Token, extensions: Vec<(String, String)> },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Login {
    pub username: Secret,
    pub password: Secret,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ScramHash {
    Sha256,
    Sha512,
}

/// Called before every authentication, on a thread that may block.
pub(crate) type TokenProvider = Arc<dyn Fn() -> Result<String, BoxError> + Send + Sync>;

/// Where an OAUTHBEARER token comes from.
#[derive(Clone)]
pub(crate) enum Token {
    Stored(Secret),
    Provider(TokenProvider),
}

impl Sasl {
    /// The mechanism as Kafka spells it.
    pub(crate) fn mechanism(&self) -> &'static str {
        match self {
            Self::Plain(_) => "PLAIN",
            Self::Scram(ScramHash::Sha256, _) => "SCRAM-SHA-256",
            Self::Scram(ScramHash::Sha512, _) => "SCRAM-SHA-512",
            Self::OAuthBearer { .. } => "OAUTHBEARER",
        }
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Stored(secret) => f.debug_tuple("Stored").field(secret).finish(),
            Self::Provider(_) => f.write_str("Provider(..)"),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mechanism {
    Plain,
    Scram(ScramHash),
    OAuthBearer,
}

const NO_KERBEROS: &str = "Kerberos (GSSAPI) is not supported; use SCRAM, PLAIN, OAUTHBEARER or mutual TLS";
const NO_IAM: &str = "AWS_MSK_IAM is not supported; use the cluster's SCRAM or TLS listener, \
                      or OAUTHBEARER with a signed token in `sasl.oauthbearer.token.file`";

fn mechanism(value: &Value) -> Result<Mechanism, String> {
    const NAMES: OneOf<Mechanism> = OneOf(&[
        (&["PLAIN"], Mechanism::Plain),
        (&["SCRAM-SHA-256"], Mechanism::Scram(ScramHash::Sha256)),
        (&["SCRAM-SHA-512"], Mechanism::Scram(ScramHash::Sha512)),
        (&["OAUTHBEARER"], Mechanism::OAuthBearer),
    ]);
    match value.single()? {
        name if name.eq_ignore_ascii_case("GSSAPI") => Err(NO_KERBEROS.into()),
        name if name.eq_ignore_ascii_case("AWS_MSK_IAM") => Err(NO_IAM.into()),
        name => NAMES.find(name),
    }
}

fn extensions(value: &Value) -> Result<Vec<(String, String)>, String> {
    let pair = |item: &String| {
        let (name, value) = item.split_once('=').ok_or("expected a list of `name=value`")?;
        extension(name.trim(), value.trim())
    };
    value.list().iter().map(pair).collect()
}

/// RFC 7628 allows nothing that could end the field and begin another.
fn extension(name: &str, value: &str) -> Result<(String, String), String> {
    if name.is_empty() || name == "auth" || !name.bytes().all(|byte| byte.is_ascii_alphabetic()) {
        Err("an extension's name is made of letters, and is not `auth`".into())
    } else if !value.bytes().all(|byte| byte.is_ascii_graphic() || byte == b' ') {
        Err(format!("the value of the extension {} is not printable ASCII", quoted(name)))
    } else {
        Ok((name.into(), value.into()))
    }
}

#[derive(Default)]
struct Module {
    /// The class, without its package. Empty if there is no `sasl.jaas.config`.
    name: String,
    username: Option<Secret>,
    password: Option<Secret>,
    extensions: Vec<(String, String)>,
}

fn login_module(reader: &mut Reader<'_>) -> Option<Module> {
    let Some(entry) = reader.entry(JAAS) else { return Some(Module::default()) };
    let expanded = reader.optional(JAAS)?;
    // Options are expanded one by one where they can be, so that a quote in a password cannot end it.
    let module = match jaas::parse(&entry.written.text) {
        Ok(written) if !written.module.contains("${") => module(written, true),
        _ => jaas::parse(&expanded).and_then(|jaas| module(jaas, false)),
    };
    module.map_err(|why| reader.refuse(JAAS, why)).ok()
}

fn module(jaas: jaas::Jaas, needs_expanding: bool) -> Result<Module, String> {
    let mut module = Module { name: jaas.module, ..Module::default() };
    match module.name.as_str() {
        "Krb5LoginModule" => return Err(NO_KERBEROS.into()),
        "IAMLoginModule" => return Err(NO_IAM.into()),
        "PlainLoginModule" | "ScramLoginModule" | "OAuthBearerLoginModule" => {}
        _ => {
            return Err("the login module is none of PlainLoginModule, ScramLoginModule, OAuthBearerLoginModule".into());
        }
    }
    for (name, written) in jaas.options {
        let file = expand::whole_file(&written).filter(|_| needs_expanding);
        let text = if needs_expanding { expand::expand(&Value::text(written))?.text } else { written };
        let secret = (!text.is_empty()).then(|| file.map_or(Secret::Literal(text.clone()), Secret::File));
        match name.to_ascii_lowercase().as_str() {
            "username" => module.username = secret,
            "password" => module.password = secret,
            "tokenauth" if text.eq_ignore_ascii_case("true") => {
                return Err("delegation tokens are not supported".into());
            }
            _ if let Some(name) = name.strip_prefix("extension_") => module.extensions.push(extension(name, &text)?),
            _ => {}
        }
    }
    Ok(module)
}

pub(super) fn read(reader: &mut Reader<'_>, provider: Option<&TokenProvider>) -> Option<Sasl> {
    let stated = reader.optional(MECHANISM);
    let module = login_module(reader)?;
    let has_token = provider.is_some() || reader.is_set(TOKEN_FILE) || reader.is_set(TOKEN_URL);
    let mechanism = match (stated, module.name.as_str()) {
        (Some(mechanism), _) => mechanism,
        (None, _) if reader.is_set(MECHANISM) => return None,
        (None, "PlainLoginModule") => Mechanism::Plain,
        (None, "OAuthBearerLoginModule") => Mechanism::OAuthBearer,
        (None, "") if has_token => Mechanism::OAuthBearer,
        (None, _) => {
            reader.refuse(MECHANISM, "SASL needs one: `PLAIN`, `SCRAM-SHA-256`, `SCRAM-SHA-512` or `OAUTHBEARER`");
            return None;
        }
    };
    match mechanism {
        Mechanism::Plain => login(reader, module).map(Sasl::Plain),
        Mechanism::Scram(hash) => login(reader, module).map(|login| Sasl::Scram(hash, login)),
        Mechanism::OAuthBearer => {
            for key in [USERNAME, PASSWORD] {
                reader.unused(key, "OAUTHBEARER logs in with a token");
            }
            let extensions = reader.optional(EXTENSIONS).unwrap_or(module.extensions);
            Some(Sasl::OAuthBearer { token: token(reader, provider)?, extensions })
        }
    }
}

fn login(reader: &mut Reader<'_>, module: Module) -> Option<Login> {
    for key in [TOKEN_FILE as &AnyKey, TOKEN_URL, EXTENSIONS] {
        reader.unused(key, "`sasl.mechanism` is not OAUTHBEARER");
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
    let username = credential(USERNAME, module.username);
    let password = credential(PASSWORD, module.password);
    Some(Login { username: username?, password: password? })
}

fn token(reader: &mut Reader<'_>, provider: Option<&TokenProvider>) -> Option<Token> {
    const SOURCES: &str = "set `sasl.oauthbearer.token.file`, or call `Config::token_provider`";
    if let Some(provider) = provider {
        for key in [TOKEN_FILE as &AnyKey, TOKEN_URL] {
            reader.unused(key, "tokens come from the program's token provider");
        }
        return Some(Token::Provider(provider.clone()));
    }
    let path = if reader.is_set(TOKEN_FILE) {
        reader.unused(TOKEN_URL, "tokens come from `sasl.oauthbearer.token.file`");
        reader.optional(TOKEN_FILE)
    } else if reader.is_set(TOKEN_URL) {
        let path = file_url(reader.optional(TOKEN_URL)?.trim());
        if path.is_none() {
            reader.refuse(TOKEN_URL, format!("only a `file:` URL is supported; {SOURCES}"));
        }
        path
    } else {
        reader.refuse(MECHANISM, format!("OAUTHBEARER needs a token; {SOURCES}"));
        None
    };
    path.map(|path| Token::Stored(Secret::File(path)))
}

fn file_url(url: &str) -> Option<PathBuf> {
    let (_, path) = url.split_once(':').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("file"))?;
    let path = match path.strip_prefix("//") {
        Some(rest) => Some(rest.strip_prefix("localhost").unwrap_or(rest)).filter(|path| path.starts_with('/'))?,
        None => path,
    };
    (!path.is_empty()).then(|| path.into())
}
