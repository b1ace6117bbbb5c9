//! Finds text that some other tool was meant to replace, such as `${GROUP_ID}`. pinlane would take it as it stands.

use std::sync::LazyLock;

use regex_lite::Regex;

use super::key::{AnyKey, Show};
use super::text::quoted;

/// These are the forms of a shell, Kubernetes, Helm, Windows and vendors' sample files.
const FORMS: &str =
    r"\$\{[A-Za-z_][^}]*\}|\$\([A-Za-z_]\w*\)|\{\{[^}]*\}\}|^\$[A-Z_][A-Z0-9_]+$|^%[A-Z_][A-Z0-9_]+%$|^<[\w .-]+>$";

/// Returns advice if the value, as it was written, holds a placeholder.
pub(super) fn find(key: &AnyKey, written: &str) -> Option<String> {
    static PLACEHOLDER: LazyLock<Regex> = LazyLock::new(|| Regex::new(FORMS).expect("the expression is valid"));
    const ADVICE: &str = "which pinlane does not replace; for an environment variable, write `${env:NAME}`";
    let written = written.trim();
    let is_ours = |text: &str| text.starts_with("${env:") || text.starts_with("${file:");
    let mut found = PLACEHOLDER.find_iter(written).filter(|found| !is_ours(found.as_str()));
    if key.show == Show::Value {
        return found.next().map(|found| format!("holds {}, {ADVICE}", quoted(found.as_str())));
    }
    // A password or a shell script may hold anything, so only a whole value or a whole JAAS option counts there. A
    // password may also look like the forms that have no brackets.
    let is_whole = |found: regex_lite::Match<'_>| {
        let is_quoted =
            written[..found.start()].ends_with(['"', '\'']) && written[found.end()..].starts_with(['"', '\'']);
        found.as_str().contains(['{', '('])
            && (found.len() == written.len() || (is_quoted && key.name.contains("jaas")))
    };
    found.any(is_whole).then(|| format!("holds a placeholder, {ADVICE}"))
}
