//! Gets OAUTHBEARER tokens from a server: any OIDC provider, Azure's, or Google's.

mod endpoint;
mod google;
mod jwt;
mod oidc;

pub(super) use self::google::GoogleTokens;
pub(super) use self::oidc::OidcTokens;
