//! The settings for AWS MSK IAM. Java's library takes them as options of the login module, and librdkafka has none.

use super::login_module::LoginModule;
use super::secret::Secret;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct AwsSettings {
    /// A profile of the shared AWS files, which then is the only source of credentials.
    pub profile: Option<String>,
    pub role: Option<AwsRole>,
}

/// A role to assume before signing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct AwsRole {
    pub arn: String,
    pub session_name: String,
    pub external_id: Option<Secret>,
    pub sts_region: Option<String>,
    /// The access key with which to assume the role, in place of the usual sources.
    pub access_key: Option<AwsAccessKey>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct AwsAccessKey {
    pub id: Secret,
    pub secret: Secret,
    pub session_token: Option<Secret>,
}

pub(super) fn read(module: &LoginModule) -> AwsSettings {
    let access_key = module.secret("awsRoleAccessKeyId").zip(module.secret("awsRoleSecretAccessKey"));
    let session_token = module.secret("awsRoleSessionToken");
    let role = module.text("awsRoleArn").map(|arn| AwsRole {
        arn,
        // MSK refuses a re-authentication under another session name, so the default is a fixed one.
        session_name: module.text("awsRoleSessionName").unwrap_or_else(|| "pinlane".into()),
        external_id: module.secret("awsRoleExternalId"),
        sts_region: module.text("awsStsRegion"),
        access_key: access_key.map(|(id, secret)| AwsAccessKey { id, secret, session_token }),
    });
    AwsSettings { profile: module.text("awsProfileName"), role }
}
