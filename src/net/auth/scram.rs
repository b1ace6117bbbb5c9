//! The client's side of SCRAM (RFC 5802), as Kafka speaks it: no SASLprep and no channel binding.

use std::collections::VecDeque;
use std::num::NonZeroU32;
use std::sync::{Arc, Mutex};

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use ring::{digest, hmac, pbkdf2};

use super::{Mechanism, SaslMessage, random_text, read_password};
use crate::config::{PasswordLogin, ScramHash, Secret};
use crate::ids::Address;
use crate::limits::{SCRAM_ITERATIONS, SCRAM_KEYS_CACHED};
use crate::net::error::{Cause, quoted};
use crate::sync::lock;

pub(super) struct Scram {
    hash: ScramHash,
    login: PasswordLogin,
    /// Text to append to the first message. Kafka marks a delegation token there.
    extensions: &'static str,
    keys: Arc<KeyCache>,
}

impl Scram {
    pub(super) fn new(hash: ScramHash, login: PasswordLogin, extensions: &'static str) -> Self {
        Self { hash, login, extensions, keys: Arc::default() }
    }
}

impl Mechanism for Scram {
    fn check(&self) -> Result<(), Cause> {
        read_password(&self.login).map(drop)
    }

    fn start(&self, _broker: &Address) -> Result<SaslMessage, Cause> {
        let (username, password) = read_password(&self.login)?;
        let (exchange, first_message) =
            ClientFirst::new(self.hash, &username, password, random_text()?, self.extensions);
        let keys = self.keys.clone();
        Ok(SaslMessage::followed_by(first_message, move |challenge| {
            let (exchange, final_message) = exchange.challenge(challenge)?.prove(&keys);
            Ok(SaslMessage::last_with_check(final_message, |signature| exchange.verify(signature)))
        }))
    }

    fn can_rotate(&self) -> bool {
        matches!(self.login.password, Secret::File(_))
    }
}

/// An exchange that waits for the server's first message.
pub(in crate::net) struct ClientFirst {
    hash: ScramHash,
    password: String,
    nonce: String,
    first_bare: String,
}

/// An exchange that waits for its salted password.
pub(in crate::net) struct ServerFirst {
    inputs: SaltInputs,
    final_bare: String,
    transcript: String,
}

/// An exchange that waits for the server to prove itself.
pub(in crate::net) struct ClientFinal {
    server_key: hmac::Key,
    transcript: String,
}

/// All that a salted password depends on.
#[derive(PartialEq, Eq)]
struct SaltInputs {
    hash: ScramHash,
    password: String,
    salt: Vec<u8>,
    iterations: NonZeroU32,
}

/// Salted passwords, which are slow to make on purpose and the same for every connection.
#[derive(Default)]
pub(in crate::net) struct KeyCache(Mutex<VecDeque<(SaltInputs, Vec<u8>)>>);

impl ClientFirst {
    /// Starts an exchange, and returns it with the client's first message.
    pub(in crate::net) fn new(
        hash: ScramHash,
        username: &str,
        password: String,
        nonce: String,
        extensions: &str,
    ) -> (Self, Vec<u8>) {
        let first_bare = format!("n={},r={nonce}{extensions}", username.replace('=', "=3D").replace(',', "=2C"));
        let message = format!("n,,{first_bare}").into_bytes();
        (Self { hash, password, nonce, first_bare }, message)
    }

    pub(in crate::net) fn challenge(self, message: &[u8]) -> Result<ServerFirst, Cause> {
        let message = text(message)?;
        let mut fields = message.split(',');
        let mut field = |name| {
            let value = fields.next().and_then(|field| field.strip_prefix(name));
            value.ok_or(Cause::Scram("it lacks a nonce, a salt or an iteration count"))
        };
        let nonce = field("r=")?;
        let salt = field("s=")?;
        let iterations = field("i=")?;
        if nonce.strip_prefix(&self.nonce).is_none_or(str::is_empty) {
            return Err(Cause::Scram("its nonce does not extend ours"));
        }
        let salt = BASE64.decode(salt).map_err(|_| Cause::Scram("its salt is not base64"))?;
        let iterations = iterations.parse().ok().filter(|count| SCRAM_ITERATIONS.contains(count));
        let iterations =
            iterations.and_then(NonZeroU32::new).ok_or(Cause::Scram("its iteration count is too low or too high"))?;
        let final_bare = format!("c=biws,r={nonce}");
        Ok(ServerFirst {
            inputs: SaltInputs { hash: self.hash, password: self.password, salt, iterations },
            transcript: format!("{},{message},{final_bare}", self.first_bare),
            final_bare,
        })
    }
}

impl ServerFirst {
    /// Returns the exchange with the client's final message. This is slow unless `cache` has the salted password.
    pub(in crate::net) fn prove(self, cache: &KeyCache) -> (ClientFinal, Vec<u8>) {
        let algorithm = match self.inputs.hash {
            ScramHash::Sha256 => hmac::HMAC_SHA256,
            ScramHash::Sha512 => hmac::HMAC_SHA512,
        };
        let salted = hmac::Key::new(algorithm, &cache.salted(self.inputs));
        let client_key = hmac::sign(&salted, b"Client Key");
        let stored_key = digest::digest(algorithm.digest_algorithm(), client_key.as_ref());
        let signature = hmac::sign(&hmac::Key::new(algorithm, stored_key.as_ref()), self.transcript.as_bytes());
        let proof: Vec<u8> = client_key.as_ref().iter().zip(signature.as_ref()).map(|(a, b)| a ^ b).collect();
        let server_key = hmac::Key::new(algorithm, hmac::sign(&salted, b"Server Key").as_ref());
        let message = format!("{},p={}", self.final_bare, BASE64.encode(proof)).into_bytes();
        (ClientFinal { server_key, transcript: self.transcript }, message)
    }
}

impl ClientFinal {
    pub(in crate::net) fn verify(self, message: &[u8]) -> Result<(), Cause> {
        let signature = text(message)?.split(',').next().and_then(|field| field.strip_prefix("v="));
        let signature = signature.and_then(|signature| BASE64.decode(signature).ok()).ok_or(Cause::ServerSignature)?;
        hmac::verify(&self.server_key, self.transcript.as_bytes(), &signature).map_err(|_| Cause::ServerSignature)
    }
}

impl KeyCache {
    /// Holds the lock while it derives, so that connections that open together do the work once.
    fn salted(&self, inputs: SaltInputs) -> Vec<u8> {
        let mut keys = lock(&self.0);
        if let Some((_, key)) = keys.iter().find(|(known, _)| *known == inputs) {
            return key.clone();
        }
        let (algorithm, mut key) = match inputs.hash {
            ScramHash::Sha256 => (pbkdf2::PBKDF2_HMAC_SHA256, vec![0; digest::SHA256_OUTPUT_LEN]),
            ScramHash::Sha512 => (pbkdf2::PBKDF2_HMAC_SHA512, vec![0; digest::SHA512_OUTPUT_LEN]),
        };
        pbkdf2::derive(algorithm, inputs.iterations, &inputs.salt, inputs.password.as_bytes(), &mut key);
        keys.truncate(SCRAM_KEYS_CACHED - 1);
        keys.push_front((inputs, key.clone()));
        key
    }
}

/// Returns a server's message as text, unless it reports an error.
fn text(message: &[u8]) -> Result<&str, Cause> {
    let text = str::from_utf8(message).map_err(|_| Cause::Scram("it is not UTF-8"))?;
    text.strip_prefix("e=").map_or(Ok(text), |reason| Err(Cause::Refused(quoted(reason))))
}
