//! Keys, files, and the checked settings that they become.

mod security;
mod settings;

pub(crate) use security::*;
pub(crate) use settings::*;
