//! PLAIN (RFC 4616), which sends the password itself.

use super::{Mechanism, SaslMessage, read_password};
use crate::config::{PasswordLogin, Secret};
use crate::ids::Address;
use crate::net::error::Cause;

pub(super) struct Plain(pub PasswordLogin);

impl Mechanism for Plain {
    fn check(&self) -> Result<(), Cause> {
        read_password(&self.0).map(drop)
    }

    fn start(&self, _broker: &Address) -> Result<SaslMessage, Cause> {
        let (username, password) = read_password(&self.0)?;
        Ok(SaslMessage::last(format!("\0{username}\0{password}").into_bytes()).hiding([password]))
    }

    fn can_rotate(&self) -> bool {
        matches!(self.0.password, Secret::File(_))
    }
}
