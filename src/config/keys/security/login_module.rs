//! `sasl.jaas.config`, read as a login module with options. No message quotes an option's value.

use std::collections::BTreeMap;

use super::jaas::{self, Jaas};
use super::secret::Secret;
use crate::config::expand;
use crate::config::key::Key;
use crate::config::kinds::Verbatim;
use crate::config::reader::KeyReader;
use crate::config::value::Value;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ModuleClass {
    Plain,
    Scram,
    OAuthBearer,
    Kerberos,
    AwsMskIam,
}

/// The default stands for a configuration with no `sasl.jaas.config`.
#[derive(Default)]
pub(super) struct LoginModule {
    pub class: Option<ModuleClass>,
    /// The options that have a value, by their names in lower case.
    options: BTreeMap<String, ModuleOption>,
    /// The options that are named `extension_NAME`, as names and values.
    pub extensions: Vec<(String, String)>,
}

struct ModuleOption {
    text: String,
    secret: Secret,
}

impl LoginModule {
    /// Returns `None` after a mistake.
    pub(super) fn read(reader: &mut KeyReader<'_>, key: &Key<Verbatim>) -> Option<Self> {
        let Some(entry) = reader.entry(key) else { return Some(Self::default()) };
        let expanded = reader.optional(key)?;
        // Options are expanded one by one where they can be, so that a quote in a password cannot end it.
        let module = match jaas::parse(&entry.written.text) {
            Ok(written) if !written.module.contains("${") => Self::new(written, true),
            _ => jaas::parse(&expanded).and_then(|jaas| Self::new(jaas, false)),
        };
        module.map_err(|why| reader.refuse(key, why)).ok()
    }

    fn new(jaas: Jaas, needs_expanding: bool) -> Result<Self, String> {
        let class = match jaas.module.as_str() {
            "PlainLoginModule" => ModuleClass::Plain,
            "ScramLoginModule" => ModuleClass::Scram,
            "OAuthBearerLoginModule" => ModuleClass::OAuthBearer,
            "Krb5LoginModule" => ModuleClass::Kerberos,
            "IAMLoginModule" => ModuleClass::AwsMskIam,
            _ => {
                return Err("the login module is none of PlainLoginModule, ScramLoginModule, OAuthBearerLoginModule, \
                            Krb5LoginModule, IAMLoginModule"
                    .into());
            }
        };
        let mut module = Self { class: Some(class), ..Self::default() };
        for (name, written) in jaas.options {
            let file = expand::whole_file(&written).filter(|_| needs_expanding);
            let text = if needs_expanding { expand::expand(&Value::text(written))?.text } else { written };
            if let Some(name) = name.strip_prefix("extension_") {
                module.extensions.push(extension(name, &text)?);
            } else if !text.is_empty() {
                let secret = file.map_or(Secret::Literal(text.clone()), Secret::File);
                module.options.insert(name.to_ascii_lowercase(), ModuleOption { text, secret });
            }
        }
        Ok(module)
    }

    pub(super) fn text(&self, option: &str) -> Option<String> {
        self.options.get(&option.to_ascii_lowercase()).map(|option| option.text.clone())
    }

    pub(super) fn secret(&self, option: &str) -> Option<Secret> {
        self.options.get(&option.to_ascii_lowercase()).map(|option| option.secret.clone())
    }

    pub(super) fn flag(&self, option: &str) -> Option<bool> {
        self.text(option).map(|text| text.eq_ignore_ascii_case("true"))
    }
}

/// Checks an OAUTHBEARER extension. RFC 7628 allows nothing that could end its field and begin another.
pub(super) fn extension(name: &str, value: &str) -> Result<(String, String), String> {
    if name.is_empty() || name == "auth" || !name.bytes().all(|byte| byte.is_ascii_alphabetic()) {
        Err("an extension's name is made of letters, and is not `auth`".into())
    } else if !value.bytes().all(|byte| byte.is_ascii_graphic() || byte == b' ') {
        Err(format!("the value of the extension `{name}` is not printable ASCII"))
    } else {
        Ok((name.into(), value.into()))
    }
}
