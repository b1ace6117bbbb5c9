//! Turns `security.protocol`, `ssl.*` and `sasl.*` into `Security`.

use std::path::{Path, PathBuf};

use super::entry::{Value, quoted};
use super::keys::{self, AnyKey, Key};
use super::kinds::{FilePath, OneOf, Verbatim};
use super::reader::Reader;
use super::security::{Identity, Login, Roots, Sasl, ScramHash, Secret, Security, Tls, Token, TokenProvider};
use super::{expand, jaas};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Protocol {
    pub tls: bool,
    pub sasl: bool,
}

pub(super) const PROTOCOLS: OneOf<Protocol> = OneOf(&[
    (&["PLAINTEXT"], Protocol { tls: false, sasl: false }),
    (&["SSL", "TLS"], Protocol { tls: true, sasl: false }),
    (&["SASL_PLAINTEXT"], Protocol { tls: false, sasl: true }),
    (&["SASL_SSL", "SASL_TLS"], Protocol { tls: true, sasl: true }),
]);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Mechanism {
    Plain,
    Scram(ScramHash),
    OAuthBearer,
}

const NO_KERBEROS: &str = "Kerberos (GSSAPI) is not supported; use SCRAM, PLAIN, OAUTHBEARER or mutual TLS";
const NO_IAM: &str = "AWS_MSK_IAM is not supported; use the cluster's SCRAM or TLS listener, \
                      or OAUTHBEARER with a signed token in `sasl.oauthbearer.token.file`";

pub(super) fn mechanism(value: &Value) -> Result<Mechanism, String> {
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

pub(super) fn extensions(value: &Value) -> Result<Vec<(String, String)>, String> {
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

pub(super) fn security(reader: &mut Reader<'_>, provider: Option<&TokenProvider>) -> Security {
    let protocol = match reader.optional(keys::SECURITY_PROTOCOL) {
        Some(protocol) => protocol,
        None if reader.is_set(keys::SECURITY_PROTOCOL) => return Security::default(),
        None => reader.value(keys::SECURITY_PROTOCOL),
    };
    for key in keys::all() {
        if !protocol.tls && key.name.contains("ssl.") {
            reader.unused(key, "`security.protocol` is neither SSL nor SASL_SSL, so nothing is encrypted");
        } else if !protocol.sasl && key.name.starts_with("sasl.") {
            reader.unused(key, "`security.protocol` is neither SASL_SSL nor SASL_PLAINTEXT, so there is no login");
        }
    }
    let tls = protocol.tls.then(|| tls(reader));
    let sasl = if protocol.sasl { sasl(reader, provider) } else { None };
    match &sasl {
        Some(Sasl::OAuthBearer { .. }) => {}
        _ if provider.is_some() => reader.note(keys::MECHANISM, "is not OAUTHBEARER, so the token provider is unused"),
        _ => {}
    }
    Security { tls, sasl }
}

fn tls(reader: &mut Reader<'_>) -> Tls {
    if reader.optional(keys::VERIFY_CERTIFICATE) == Some(false) {
        let why = "certificates are always verified; name the cluster's authority in `ssl.ca.location`";
        reader.refuse(keys::VERIFY_CERTIFICATE, why);
    }
    let roots = match pem(reader, keys::CA_FILE, keys::CA_PEM) {
        Some(Secret::File(path)) if path == Path::new("probe") => Roots::System,
        given => given.map_or(Roots::System, Roots::Given),
    };
    let store = reader.optional(keys::KEYSTORE).map(Secret::File);
    let certificate = pem(reader, keys::CERTIFICATE_FILE, keys::CERTIFICATE_PEM).or(store.clone());
    let key = pem(reader, keys::KEY_FILE, keys::KEY_PEM).or(store);
    let given = |sources: [&'static AnyKey; 3]| sources.into_iter().find(|source| reader.is_set(source));
    match (
        given([keys::CERTIFICATE_FILE, keys::CERTIFICATE_PEM, keys::KEYSTORE]),
        given([keys::KEY_FILE, keys::KEY_PEM, keys::KEYSTORE]),
    ) {
        (Some(alone), None) => reader.refuse(alone, "needs its private key, in `ssl.key.location` or `ssl.key.pem`"),
        (None, Some(alone)) => {
            reader.refuse(alone, "needs its certificate, in `ssl.certificate.location` or `ssl.certificate.pem`");
        }
        _ => {}
    }
    // Java turns the check off with an empty value. A variable that happens to be empty must not.
    let emptied = reader.mention(keys::VERIFY_HOSTNAME).is_some_and(|entry| entry.written.is_empty());
    Tls {
        roots,
        identity: certificate.zip(key).map(|(certificate, key)| Identity { certificate, key }),
        verify_hostname: !emptied && reader.value(keys::VERIFY_HOSTNAME),
    }
}

fn pem(reader: &mut Reader<'_>, file: &Key<FilePath>, inline: &Key<Verbatim>) -> Option<Secret> {
    reader.refuse_both(inline, file, "give the file or the text");
    let text = match secret(reader, inline) {
        Some(Secret::Literal(text)) if !text.contains("-----BEGIN ") || !text.contains("-----END ") => {
            let why = "is not PEM text from `-----BEGIN` to `-----END`; in a properties file, end each line with `\\`";
            reader.refuse(inline, format!("{why}, or give a path in `{}`", file.name));
            None
        }
        Some(Secret::Literal(text)) => Some(Secret::Literal(with_line_breaks(&text))),
        other => other,
    };
    reader.optional(file).map(Secret::File).or(text)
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

/// A value that is one `${file:PATH}` stays in its file, so that it can be rotated.
fn secret(reader: &mut Reader<'_>, key: &Key<Verbatim>) -> Option<Secret> {
    let text = reader.optional(key)?;
    Some(reader.entry(key)?.file.clone().map_or(Secret::Literal(text), Secret::File))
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
    let Some(entry) = reader.entry(keys::JAAS) else { return Some(Module::default()) };
    let expanded = reader.optional(keys::JAAS)?;
    // Options are expanded one by one where they can be, so that a quote in a password cannot end it.
    let module = match jaas::parse(&entry.written.text) {
        Ok(written) if !written.module.contains("${") => module(written, true),
        _ => jaas::parse(&expanded).and_then(|jaas| module(jaas, false)),
    };
    module.map_err(|why| reader.refuse(keys::JAAS, why)).ok()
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

fn sasl(reader: &mut Reader<'_>, provider: Option<&TokenProvider>) -> Option<Sasl> {
    let (stated, module) = (reader.optional(keys::MECHANISM), login_module(reader));
    let module = module?;
    let has_token = provider.is_some() || reader.is_set(keys::TOKEN_FILE) || reader.is_set(keys::TOKEN_URL);
    let mechanism = match (stated, module.name.as_str()) {
        (Some(mechanism), _) => mechanism,
        (None, _) if reader.is_set(keys::MECHANISM) => return None,
        (None, "PlainLoginModule") => Mechanism::Plain,
        (None, "OAuthBearerLoginModule") => Mechanism::OAuthBearer,
        (None, "") if has_token => Mechanism::OAuthBearer,
        (None, _) => {
            reader
                .refuse(keys::MECHANISM, "SASL needs one: `PLAIN`, `SCRAM-SHA-256`, `SCRAM-SHA-512` or `OAUTHBEARER`");
            return None;
        }
    };
    match mechanism {
        Mechanism::Plain => login(reader, module).map(Sasl::Plain),
        Mechanism::Scram(hash) => login(reader, module).map(|login| Sasl::Scram(hash, login)),
        Mechanism::OAuthBearer => {
            for key in [keys::USERNAME, keys::PASSWORD] {
                reader.unused(key, "OAUTHBEARER logs in with a token");
            }
            let extensions = reader.optional(keys::EXTENSIONS).unwrap_or(module.extensions);
            Some(Sasl::OAuthBearer { token: token(reader, provider)?, extensions })
        }
    }
}

fn login(reader: &mut Reader<'_>, module: Module) -> Option<Login> {
    for key in [keys::TOKEN_FILE as &AnyKey, keys::TOKEN_URL, keys::EXTENSIONS] {
        reader.unused(key, "`sasl.mechanism` is not OAUTHBEARER");
    }
    let mut credential = |key: &Key<Verbatim>, from_module: Option<Secret>| {
        let order = |key| reader.entry(key).map(|entry| entry.order);
        if from_module.is_some() && order(keys::JAAS) > order(key) {
            return from_module;
        }
        match reader.entry(key).map(|entry| entry.written.text.as_bytes()) {
            None => reader.refuse(key, "PLAIN and SCRAM need it, here or in `sasl.jaas.config`"),
            Some([b'"', .., b'"'] | [b'\'', .., b'\'']) => reader.note(key, "its quotes are sent as part of it"),
            Some(_) => {}
        }
        secret(reader, key)
    };
    let (username, password) =
        (credential(keys::USERNAME, module.username), credential(keys::PASSWORD, module.password));
    Some(Login { username: username?, password: password? })
}

fn token(reader: &mut Reader<'_>, provider: Option<&TokenProvider>) -> Option<Token> {
    const SOURCES: &str = "set `sasl.oauthbearer.token.file`, or call `Config::token_provider`";
    if let Some(provider) = provider {
        for key in [keys::TOKEN_FILE as &AnyKey, keys::TOKEN_URL] {
            reader.unused(key, "tokens come from the program's token provider");
        }
        return Some(Token::Provider(provider.clone()));
    }
    let path = if reader.is_set(keys::TOKEN_FILE) {
        reader.unused(keys::TOKEN_URL, "tokens come from `sasl.oauthbearer.token.file`");
        reader.optional(keys::TOKEN_FILE)
    } else if reader.is_set(keys::TOKEN_URL) {
        let path = file_url(reader.optional(keys::TOKEN_URL)?.trim());
        if path.is_none() {
            reader.refuse(keys::TOKEN_URL, format!("only a `file:` URL is supported; {SOURCES}"));
        }
        path
    } else {
        reader.refuse(keys::MECHANISM, format!("OAUTHBEARER needs a token; {SOURCES}"));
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
