//! The first message of each SASL mechanism. Making one reads files or calls the user, so it runs on a helper thread.

use std::panic::{AssertUnwindSafe, catch_unwind};

use super::error::Cause;
use super::{scram, secret};
use crate::config::{Login, Sasl, Token};

/// The start of one authentication, with credentials as they are now.
pub(super) struct Opening {
    pub mechanism: &'static str,
    pub message: Vec<u8>,
    /// `None` where the one message is all that the client has to say.
    pub scram: Option<scram::Opened>,
}

pub(super) fn open(sasl: &Sasl) -> Result<Opening, Cause> {
    let (scram, message) = match sasl {
        Sasl::Plain(login) => {
            let (username, password) = read_login(login)?;
            (None, format!("\0{username}\0{password}").into_bytes())
        }
        Sasl::Scram(hash, login) => {
            let (username, password) = read_login(login)?;
            let (opened, message) = scram::Opened::new(*hash, &username, password, scram::nonce()?);
            (Some(opened), message)
        }
        Sasl::OAuthBearer { token, extensions } => (None, bearer_message(&read_token(token)?, extensions)?),
    };
    Ok(Opening { mechanism: sasl.mechanism(), message, scram })
}

fn read_login(login: &Login) -> Result<(String, String), Cause> {
    let read = |source, what| match secret::text(source, what) {
        Ok(text) if text.contains('\0') => Err(format!("{} holds a NUL", secret::describe(source, what))),
        other => other,
    };
    let username = read(&login.username, "SASL user name").map_err(Cause::Credentials)?;
    Ok((username, read(&login.password, "SASL password").map_err(Cause::Credentials)?))
}

fn read_token(token: &Token) -> Result<String, Cause> {
    match token {
        Token::Stored(source) => secret::text(source, "OAUTHBEARER token").map_err(Cause::Credentials),
        Token::Provider(provider) => catch_unwind(AssertUnwindSafe(|| provider()))
            .map_err(|_| Cause::ProviderPanicked)?
            .map_err(|error| Cause::Credentials(format!("the token provider failed: {error}"))),
    }
}

/// RFC 7628, section 3.1. Fields are separated by byte 1, so none may hold it.
/// `config` has checked the extensions.
fn bearer_message(token: &str, extensions: &[(String, String)]) -> Result<Vec<u8>, Cause> {
    let token = token.trim();
    if token.is_empty() || !token.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._~+/=".contains(&byte)) {
        return Err(Cause::Credentials(
            "the OAUTHBEARER token is empty or holds characters that no token may; give the bare token, without \
             `Bearer`, quotes or JSON around it"
                .into(),
        ));
    }
    let mut message = format!("n,,\x01auth=Bearer {token}\x01");
    for (name, value) in extensions {
        message += &format!("{name}={value}\x01");
    }
    message.push('\x01');
    Ok(message.into_bytes())
}
