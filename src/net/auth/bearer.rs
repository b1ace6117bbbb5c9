//! OAUTHBEARER (RFC 7628), which sends a token from a [`TokenSource`].

use std::panic::{AssertUnwindSafe, catch_unwind};

use super::{Mechanism, SaslMessage, read_secret};
use crate::config::{Secret, TokenProvider};
use crate::ids::Address;
use crate::net::error::Cause;

/// Where tokens come from. The methods mean what those of [`Mechanism`] do.
pub(super) trait TokenSource: Send + Sync {
    fn check(&self) -> Result<(), Cause> {
        Ok(())
    }

    fn token(&self, broker: &Address) -> Result<String, Cause>;

    fn discard_credentials(&self) {}
}

pub(super) struct OAuthBearer {
    pub source: Box<dyn TokenSource>,
    /// `config` has checked that these hold nothing that could end a field.
    pub extensions: Vec<(String, String)>,
}

impl Mechanism for OAuthBearer {
    fn check(&self) -> Result<(), Cause> {
        self.source.check()
    }

    fn start(&self, broker: &Address) -> Result<SaslMessage, Cause> {
        let token = self.source.token(broker)?;
        let token = checked(&token)?;
        let mut message = format!("n,,\x01auth=Bearer {token}\x01");
        for (name, value) in &self.extensions {
            message += &format!("{name}={value}\x01");
        }
        message.push('\x01');
        Ok(SaslMessage::last(message.into_bytes()).hiding([token.to_owned()]))
    }

    fn can_rotate(&self) -> bool {
        true
    }

    fn discard_credentials(&self) {
        self.source.discard_credentials();
    }
}

/// The message's fields are separated by byte 1, so a token may hold only what RFC 6750 allows.
fn checked(token: &str) -> Result<&str, Cause> {
    let token = token.trim();
    if token.is_empty() || !token.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._~+/=".contains(&byte)) {
        return Err(Cause::Credentials(
            "the OAUTHBEARER token is empty or holds characters that no token may; give the bare token, without \
             `Bearer`, quotes or JSON around it"
                .into(),
        ));
    }
    Ok(token)
}

pub(super) struct TokenFile(pub Secret);

impl TokenFile {
    fn read(&self) -> Result<String, Cause> {
        read_secret(&self.0, "OAUTHBEARER token")
    }
}

impl TokenSource for TokenFile {
    fn check(&self) -> Result<(), Cause> {
        checked(&self.read()?).map(drop)
    }

    fn token(&self, _broker: &Address) -> Result<String, Cause> {
        self.read()
    }
}

impl TokenSource for TokenProvider {
    fn token(&self, _broker: &Address) -> Result<String, Cause> {
        catch_unwind(AssertUnwindSafe(|| self()))
            .map_err(|_| Cause::ProviderPanicked)?
            .map_err(|error| Cause::Credentials(format!("the token provider failed: {error}")))
    }
}
