//! OAUTHBEARER (RFC 7628), which sends a token.

use std::panic::{AssertUnwindSafe, catch_unwind};

use super::{Mechanism, SaslMessage};
use crate::config::{Secret, Token};
use crate::ids::Address;
use crate::net::error::Cause;
use crate::net::secret;

pub(super) struct OAuthBearer {
    pub token: Token,
    /// `config` has checked that these hold nothing that could end a field.
    pub extensions: Vec<(String, String)>,
}

impl Mechanism for OAuthBearer {
    fn check(&self) -> Result<(), Cause> {
        match self.token {
            Token::Stored(_) => first_message(&self.read_token()?, &self.extensions).map(drop),
            Token::Provider(_) => Ok(()),
        }
    }

    fn start(&self, _broker: &Address) -> Result<SaslMessage, Cause> {
        first_message(&self.read_token()?, &self.extensions)
    }

    fn can_rotate(&self) -> bool {
        !matches!(self.token, Token::Stored(Secret::Literal(_)))
    }
}

impl OAuthBearer {
    fn read_token(&self) -> Result<String, Cause> {
        match &self.token {
            Token::Stored(source) => secret::text(source, "OAUTHBEARER token").map_err(Cause::Credentials),
            Token::Provider(provider) => catch_unwind(AssertUnwindSafe(|| provider()))
                .map_err(|_| Cause::ProviderPanicked)?
                .map_err(|error| Cause::Credentials(format!("the token provider failed: {error}"))),
        }
    }
}

/// Makes the message of RFC 7628, section 3.1. Its fields are separated by byte 1, so the token must not hold that.
fn first_message(token: &str, extensions: &[(String, String)]) -> Result<SaslMessage, Cause> {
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
    Ok(SaslMessage::last(message.into_bytes()))
}
