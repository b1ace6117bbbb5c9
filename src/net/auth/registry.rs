//! The `Authorization` header for a schema registry. Secrets in files are read anew for each request.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use percent_encoding::percent_decode_str;

use super::bearer::TokenSource;
use super::{read_password, read_secret, token_source};
use crate::config::{NetSettings, PasswordLogin, RegistryCredentials, Sasl, Secret};
use crate::ids::Address;
use crate::net::error::Cause;

pub(in crate::net) struct RegistryLogin(RegistryScheme);

enum RegistryScheme {
    Url,
    UserInfo(Secret),
    Password(PasswordLogin),
    /// Some sources of tokens ask which broker the token is for.
    Bearer(Box<dyn TokenSource>, Address),
}

impl RegistryLogin {
    pub(in crate::net) fn new(credentials: RegistryCredentials, net: &NetSettings) -> Result<Self, Cause> {
        let bearer = |token| {
            let source = token_source(token, net.request_timeout)?;
            source.check()?;
            Ok::<_, Cause>(RegistryScheme::Bearer(source, net.bootstrap[0].clone()))
        };
        let lacks = |why: &str| Err(Cause::Credentials(why.into()));
        let login = Self(match (credentials, net.security.sasl.clone()) {
            (RegistryCredentials::Url, _) => RegistryScheme::Url,
            (RegistryCredentials::UserInfo(login), _) => RegistryScheme::UserInfo(login),
            (RegistryCredentials::SaslPassword, Some(Sasl::Plain(login) | Sasl::Scram(_, login))) => {
                RegistryScheme::Password(login)
            }
            (RegistryCredentials::SaslPassword, _) => {
                return lacks("SASL_INHERIT needs a PLAIN or SCRAM login to Kafka");
            }
            (RegistryCredentials::Bearer(token), _)
            | (RegistryCredentials::SaslToken, Some(Sasl::OAuthBearer { token, .. })) => bearer(token)?,
            (RegistryCredentials::SaslToken, _) => {
                return lacks("SASL_OAUTHBEARER_INHERIT needs an OAUTHBEARER login to Kafka");
            }
        });
        if !login.is_bearer() {
            login.header(None)?;
        }
        Ok(login)
    }

    pub(in crate::net) fn is_bearer(&self) -> bool {
        matches!(self.0, RegistryScheme::Bearer(..))
    }

    /// `in_url` is what stands before an `@` in the registry's URL. It may block while a token is fetched.
    pub(in crate::net) fn header(&self, in_url: Option<&str>) -> Result<Option<String>, Cause> {
        let user_and_password: Vec<u8> = match (&self.0, in_url) {
            (RegistryScheme::Bearer(source, broker), _) => {
                return Ok(Some(format!("Bearer {}", source.token(broker)?.trim())));
            }
            (RegistryScheme::Url, None) => return Ok(None),
            (RegistryScheme::Url, Some(escaped)) => percent_decode_str(escaped).collect(),
            (RegistryScheme::UserInfo(login), _) => read_secret(login, "schema registry login")?.trim().into(),
            (RegistryScheme::Password(login), _) => {
                let (user, password) = read_password(login)?;
                format!("{user}:{password}").into()
            }
        };
        Ok(Some(format!("Basic {}", BASE64_STANDARD.encode(user_and_password))))
    }
}
