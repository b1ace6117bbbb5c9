//! What a key is, and the macro with which each subject declares its own.

use super::kinds::Describe;

pub(crate) struct Key<K: ?Sized> {
    pub name: &'static str,
    pub aliases: &'static [&'static str],
    pub fallback: Fallback,
    pub show: Show,
    #[cfg(test)]
    pub about: &'static str,
    pub kind: K,
}

pub(crate) type AnyKey = Key<dyn Describe>;

#[derive(Clone, Copy)]
pub(crate) enum Fallback {
    /// This default is read as if the user had written it.
    Is(&'static str),
    /// What happens instead is in the key's description.
    Unset,
}

/// How much of a value may be shown.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Show {
    Value,
    /// The value is shown with `${...}` left as it is, since that may bring in a secret.
    Written,
    Nothing,
}

/// The keys of one subject. Each section is one table in the manual.
pub(crate) struct Section {
    #[cfg(test)]
    pub title: &'static str,
    pub keys: &'static [&'static AnyKey],
}

/// Declares a `Section` and a constant for each of its keys.
///
/// A row holds the constant and its type, the name and its aliases, the kind of value, the default (`Is("text")` or
/// `Unset`), how much of the value may be shown, and the meaning for the manual.
macro_rules! keys {
    (
        $section:ident = $title:literal;
        $($id:ident: $type:ty = $name:literal $(| $alias:literal)*, $kind:expr,
            $fallback:ident $(($default:expr))?, $show:ident, $about:literal;)*
    ) => {
        $(pub(crate) const $id: &$crate::config::key::Key<$type> = &$crate::config::key::Key {
            name: $name,
            aliases: &[$($alias),*],
            fallback: $crate::config::key::Fallback::$fallback $(($default))?,
            show: $crate::config::key::Show::$show,
            #[cfg(test)]
            about: $about,
            kind: $kind,
        };)*

        pub(crate) const $section: $crate::config::key::Section = $crate::config::key::Section {
            #[cfg(test)]
            title: $title,
            keys: &[$($id),*],
        };
    };
}

pub(crate) use keys;
