//! The `sasl.kerberos.*` keys, and the options of Java's `Krb5LoginModule`.

use std::path::PathBuf;

use super::login_module::LoginModule;
use crate::config::key::keys;
use crate::config::kinds::{FilePath, Name};
use crate::config::reader::KeyReader;

keys! {
    KERBEROS_KEYS = "Kerberos";
    SERVICE_NAME: Name = "sasl.kerberos.service.name", Name, Unset, Value,
        "The first part of the brokers' principal. Unset, the JAAS option `serviceName`, or `kafka`.";
    PRINCIPAL: Name = "sasl.kerberos.principal", Name, Unset, Value,
        "This client's principal. Unset, the JAAS option `principal`, or that of the keytab or the ticket cache.";
    KEYTAB: FilePath = "sasl.kerberos.keytab", FilePath, Unset, Value,
        "The keytab with that principal's key. Unset, the JAAS option `keyTab`, or else the ticket cache is used.";
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct KerberosSettings {
    pub service_name: String,
    pub principal: Option<String>,
    pub keytab: Option<PathBuf>,
    /// The ticket cache to use without a keytab, if it is not the system's default.
    pub ticket_cache: Option<String>,
}

pub(super) fn read(reader: &mut KeyReader<'_>, module: &LoginModule) -> KerberosSettings {
    let module_keytab = module.text("keyTab").filter(|_| module.flag("useKeyTab") != Some(false));
    KerberosSettings {
        service_name: reader.optional(SERVICE_NAME).or(module.text("serviceName")).unwrap_or_else(|| "kafka".into()),
        principal: reader.optional(PRINCIPAL).or(module.text("principal")),
        keytab: reader.optional(KEYTAB).or(module_keytab.map(PathBuf::from)),
        ticket_cache: module.text("ticketCache"),
    }
}
