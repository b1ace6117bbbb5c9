//! Finds AWS credentials where AWS's own libraries do, through the reqsign crate.
//!
//! reqsign's interface is asynchronous, but it does its I/O through [`BlockingHost`]. So its futures need no runtime,
//! and simply run on the helper thread.

use std::fmt;
use std::process::{Command, Stdio};
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use futures_executor::block_on;
use reqsign_aws_v4::{
    AssumeRoleCredentialProvider, AssumeRoleWithWebIdentityCredentialProvider, Credential, DefaultCredentialProvider,
    ECSCredentialProvider, EnvCredentialProvider, IMDSv2CredentialProvider, ProcessCredentialProvider,
    ProfileCredentialProvider, RequestSigner, SharedConfig, StaticCredentialProvider,
};
use reqsign_core::{CommandExecute, CommandOutput, Context, FileRead, HttpSend, OsEnv, ProvideCredential, Signer};
use ring::{digest, hmac};
use ureq::http::{Request, Response};

use crate::config::{AwsAccessKey, AwsRole, AwsSettings};
use crate::limits::UNSTATED_TOKEN_LIFETIME;
use crate::net::auth::cache::Expiring;
use crate::net::auth::{read_secret, variable};
use crate::net::error::{Cause, quoted, without_secrets};
use crate::net::http::HttpClient;

const SECRET_HEADERS: [&str; 3] = ["authorization", "x-amz-security-token", "x-aws-ec2-metadata-token"];

pub(super) struct CredentialChain {
    settings: AwsSettings,
    context: Context,
}

impl CredentialChain {
    pub(super) fn new(settings: AwsSettings, timeout: Duration) -> Self {
        let context = Context::new()
            .with_env(OsEnv)
            .with_file_read(BlockingHost)
            .with_command_execute(BlockingHost)
            .with_crypto(BlockingHost)
            .with_http_send(BlockingHttp(HttpClient::new(timeout)));
        Self { settings, context }
    }

    /// Returns the region that the shared AWS files give the profile.
    pub(super) fn profile_region(&self) -> Option<String> {
        let mut files = SharedConfig::new();
        if let Some(profile) = &self.settings.profile {
            files = files.with_profile(profile);
        }
        block_on(files.load(&self.context)).ok()?.region().map(String::from)
    }

    pub(super) fn fetch(&self, region: &str) -> Result<Expiring<Credential>, Cause> {
        let credential = match &self.settings.role {
            None => self.own_credential(region)?,
            Some(role) => self.assume(role, region)?,
        };
        let time_left = |expiry: SystemTime| expiry.duration_since(SystemTime::now()).unwrap_or_default();
        let lifetime =
            credential.expires_in.map_or(UNSTATED_TOKEN_LIFETIME, |expiry| time_left(expiry.as_system_time()));
        Ok(Expiring { value: credential, lifetime })
    }

    /// Tries each source in turn. One that is set up but fails ends the search, because the next could give another
    /// identity, such as the node's in place of the pod's.
    fn own_credential(&self, region: &str) -> Result<Credential, Cause> {
        if let Some(profile) = &self.settings.profile {
            let missing = || Cause::CredentialsDenied(format!("the AWS profile {profile:?} gives no credentials"));
            return self.profile_credential(profile)?.ok_or_else(missing);
        }
        let web_identity =
            AssumeRoleWithWebIdentityCredentialProvider::new().with_region(region.into()).with_regional_sts_endpoint();
        if let Some(credential) = self.ask("the environment", EnvCredentialProvider::new())? {
            return Ok(credential);
        }
        if let Some(credential) = self.ask("the web identity token", web_identity)? {
            return Ok(credential);
        }
        if let Some(credential) = self.profile_credential(&variable("AWS_PROFILE").unwrap_or("default".into()))? {
            return Ok(credential);
        }
        if let Some(credential) = self.ask("the container's endpoint", ECSCredentialProvider::new())? {
            return Ok(credential);
        }
        const NONE: &str = "there are no AWS credentials in the environment, a web identity token, a profile, the \
                            container's endpoint or the instance metadata";
        match self.ask("the instance metadata", IMDSv2CredentialProvider::new()) {
            Ok(credential) => credential.ok_or_else(|| Cause::CredentialsDenied(NONE.into())),
            Err(cause) => Err(Cause::Credentials(format!("{NONE} ({cause})"))),
        }
    }

    /// reqsign's own chain passes over a file that it cannot parse and a `credential_process` that fails, so those two
    /// are asked apart.
    fn profile_credential(&self, profile: &str) -> Result<Option<Credential>, Cause> {
        let source = format!("the profile {profile:?}");
        let files = DefaultCredentialProvider::builder().no_env().no_web_identity().no_process().no_ecs().no_imds();
        if let Some(credential) = self.ask(&source, files.with_profile(profile).build())? {
            return Ok(Some(credential));
        }
        if let Some(credential) = self.ask(&source, ProfileCredentialProvider::new().with_profile(profile))? {
            return Ok(Some(credential));
        }
        self.ask(&source, ProcessCredentialProvider::new().with_profile(profile))
    }

    fn assume(&self, role: &AwsRole, region: &str) -> Result<Credential, Cause> {
        let own = match &role.access_key {
            Some(key) => read_access_key(key)?,
            None => self.own_credential(region)?,
        };
        let mut source = StaticCredentialProvider::new(&own.access_key_id, &own.secret_access_key);
        if let Some(token) = &own.session_token {
            source = source.with_session_token(token);
        }
        let region = role.sts_region.as_deref().unwrap_or(region);
        let signer = Signer::new(self.context.clone(), source, RequestSigner::new("sts", region));
        let mut provider = AssumeRoleCredentialProvider::new(role.arn.clone(), signer)
            .with_role_session_name(role.session_name.clone())
            .with_region(region.into())
            .with_regional_sts_endpoint();
        if let Some(id) = &role.external_id {
            provider = provider.with_external_id(read_secret(id, "external id")?);
        }
        let source = format!("the role {:?}", role.arn);
        self.ask(&source, provider)?.ok_or_else(|| Cause::Credentials(format!("{source} gives no AWS credentials")))
    }

    fn ask(
        &self,
        source: &str,
        provider: impl ProvideCredential<Credential = Credential>,
    ) -> Result<Option<Credential>, Cause> {
        block_on(provider.provide_credential(&self.context)).map_err(|error| {
            let reason = crate::error::with_causes(&error);
            // From these words on, serde quotes the value that it could not use, which may be a credential.
            let reason = quoted(reason.split(": invalid type: ").next().unwrap_or_default());
            let message = format!("cannot get AWS credentials from {source}: {reason}");
            match error.kind() {
                reqsign_core::ErrorKind::PermissionDenied | reqsign_core::ErrorKind::ConfigInvalid
                    if !error.is_retryable() =>
                {
                    Cause::CredentialsDenied(message)
                }
                _ => Cause::Credentials(message),
            }
        })
    }
}

fn read_access_key(key: &AwsAccessKey) -> Result<Credential, Cause> {
    Ok(Credential {
        access_key_id: read_secret(&key.id, "AWS access key id")?,
        secret_access_key: read_secret(&key.secret, "AWS secret access key")?,
        session_token: key.session_token.as_ref().map(|token| read_secret(token, "AWS session token")).transpose()?,
        expires_in: None,
    })
}

/// Gives reqsign files, the command of a profile's `credential_process`, and hashes.
#[derive(Debug)]
struct BlockingHost;

impl FileRead for BlockingHost {
    async fn file_read(&self, path: &str) -> reqsign_core::Result<Vec<u8>> {
        Ok(std::fs::read(path)?)
    }
}

impl CommandExecute for BlockingHost {
    async fn command_execute(&self, program: &str, args: &[&str]) -> reqsign_core::Result<CommandOutput> {
        let output = Command::new(program).args(args).stdin(Stdio::null()).output()?;
        Ok(CommandOutput { status: output.status.code().unwrap_or(-1), stdout: output.stdout, stderr: output.stderr })
    }
}

impl reqsign_core::crypto::CryptoProvider for BlockingHost {
    fn sha1(&self, input: &[u8]) -> reqsign_core::Result<[u8; 20]> {
        Ok(to_array(digest::digest(&digest::SHA1_FOR_LEGACY_USE_ONLY, input)))
    }

    fn sha256(&self, input: &[u8]) -> reqsign_core::Result<[u8; 32]> {
        Ok(to_array(digest::digest(&digest::SHA256, input)))
    }

    fn hmac_sha1(&self, key: &[u8], input: &[u8]) -> reqsign_core::Result<[u8; 20]> {
        Ok(to_array(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, key), input)))
    }

    fn hmac_sha256(&self, key: &[u8], input: &[u8]) -> reqsign_core::Result<[u8; 32]> {
        Ok(to_array(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), input)))
    }
}

fn to_array<const N: usize>(hash: impl AsRef<[u8]>) -> [u8; N] {
    hash.as_ref().try_into().expect("a hash has its algorithm's length")
}

struct BlockingHttp(HttpClient);

impl fmt::Debug for BlockingHttp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("BlockingHttp")
    }
}

impl HttpSend for BlockingHttp {
    async fn http_send(&self, request: Request<Bytes>) -> reqsign_core::Result<Response<Bytes>> {
        let host = request.uri().host().unwrap_or_default().to_owned();
        let headers = SECRET_HEADERS.iter().filter_map(|name| request.headers().get(*name)?.to_str().ok());
        let secrets: Vec<_> = headers.map(String::from).collect();
        match self.0.send(request.map(Vec::from)) {
            Ok(response) if response.status().is_success() => Ok(response.map(Bytes::from)),
            // reqsign puts the body of a refusal into its error.
            Ok(response) => Ok(response.map(|body| without_secrets(&String::from_utf8_lossy(&body), &secrets).into())),
            Err(error) => Err(reqsign_core::Error::unexpected(format!("{host} {error}"))),
        }
    }
}
