//! GSSAPI (RFC 4752), which logs in with a Kerberos ticket.
//!
//! The client and the broker exchange tokens until each has proved itself. The broker then offers security layers, and
//! the client chooses none, because Kafka leaves encryption to TLS.

mod gss;

use std::ffi::CString;
use std::fs::File;
use std::sync::Mutex;

use self::gss::{GssContext, GssError, GssLibrary};
use super::{Mechanism, SaslMessage, random_text};
use crate::config::KerberosSettings;
use crate::ids::Address;
use crate::net::error::{Cause, quoted};
use crate::sync::lock;

/// The bit that stands for no security layer, in the broker's offer and in the client's choice.
const NO_SECURITY_LAYER: u8 = 1;

pub(super) struct Kerberos {
    settings: KerberosSettings,
    /// The name of the cache for the tickets that a keytab yields. It lives in memory, apart from the user's own.
    /// Its lock is held while a login starts, so that connections that open together ask the KDC once.
    keytab_cache: Mutex<String>,
}

impl Kerberos {
    pub(super) fn new(settings: KerberosSettings) -> Result<Self, Cause> {
        Ok(Self { settings, keytab_cache: Mutex::new(format!("MEMORY:pinlane-{}", random_text()?)) })
    }
}

impl Mechanism for Kerberos {
    fn check(&self) -> Result<(), Cause> {
        GssLibrary::get().map_err(Cause::Credentials)?;
        if let Some(keytab) = &self.settings.keytab {
            File::open(keytab)
                .map_err(|error| Cause::Credentials(format!("cannot read the keytab {keytab:?}: {error}")))?;
        }
        Ok(())
    }

    fn start(&self, broker: &Address) -> Result<SaslMessage, Cause> {
        let keytab_cache = lock(&self.keytab_cache);
        let c_string =
            |bytes: &[u8]| CString::new(bytes).map_err(|_| Cause::Credentials("a Kerberos setting holds a NUL".into()));
        let mut store = Vec::new();
        if let Some(keytab) = &self.settings.keytab {
            store.push((c"client_keytab", c_string(keytab.as_os_str().as_encoded_bytes())?));
            store.push((c"ccache", c_string(keytab_cache.as_bytes())?));
        } else if let Some(cache) = &self.settings.ticket_cache {
            store.push((c"ccache", c_string(cache.as_bytes())?));
        }

        let service = &self.settings.service_name;
        let no_ticket = |error: GssError| {
            let advice = match self.settings.keytab {
                Some(_) => "check the keytab, the principal, sasl.kerberos.service.name and krb5.conf",
                None => "run kinit or set sasl.kerberos.keytab, and check sasl.kerberos.service.name",
            };
            let message = format!("cannot get a Kerberos ticket for {service}/{}: {error}", quoted(&broker.host));
            if error.is_kdc_unreachable() {
                return Cause::Credentials(message);
            }
            Cause::CredentialsDenied(format!("{message}; {advice}"))
        };
        let library = GssLibrary::get().map_err(Cause::Credentials)?;
        let target = format!("{service}@{}", broker.host);
        let context = library.new_context(self.settings.principal.as_deref(), &store, &target).map_err(no_ticket)?;
        exchange_tokens(context, &[]).map_err(no_ticket)
    }

    fn can_rotate(&self) -> bool {
        true
    }
}

fn exchange_tokens(mut context: GssContext, from_broker: &[u8]) -> Result<SaslMessage, GssError> {
    let token = context.step(from_broker)?;
    Ok(SaslMessage::followed_by(token, move |reply| {
        if context.is_established() {
            choose_no_security_layer(&context, reply)
        } else {
            exchange_tokens(context, reply).map_err(unproven)
        }
    }))
}

fn choose_no_security_layer(context: &GssContext, wrapped_offer: &[u8]) -> Result<SaslMessage, Cause> {
    match context.unwrap(wrapped_offer).map_err(unproven)?[..] {
        [layers, _, _, _] if layers & NO_SECURITY_LAYER != 0 => {
            Ok(SaslMessage::last(context.wrap(&[NO_SECURITY_LAYER, 0, 0, 0]).map_err(unproven)?))
        }
        _ => Err(Cause::Unsupported("the broker insists on a Kerberos security layer; use TLS instead".into())),
    }
}

fn unproven(error: GssError) -> Cause {
    Cause::CredentialsDenied(format!("the broker's Kerberos message is not acceptable: {error}"))
}
