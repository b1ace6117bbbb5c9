//! Which key a `PINLANE_*` environment variable sets.

use super::table::{APP_PREFIX, Table};
use super::text::{nearest, printable};

const PREFIX: &str = "PINLANE_";

/// Returns `None` for a variable that is no setting. Kubernetes and the `exec` sink set such variables.
pub(super) fn key(table: Table, variable: &str) -> Option<String> {
    let dotted = variable.strip_prefix(PREFIX)?.to_ascii_lowercase().replace('_', ".");
    (dotted.starts_with(APP_PREFIX) || table.find(&dotted).is_some()).then_some(dotted)
}

/// Returns a warning if the variable is no setting, but is close to one.
pub(super) fn near_miss(table: Table, variable: &str) -> Option<String> {
    let name = variable.strip_prefix(PREFIX).filter(|_| key(table, variable).is_none())?;
    let meant = nearest(name, table.spellings())?.to_ascii_uppercase().replace('.', "_");
    Some(format!("the environment variable {} is no setting; did you mean {PREFIX}{meant}?", printable(variable)))
}
