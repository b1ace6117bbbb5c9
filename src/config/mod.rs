//! Keys, files, and the checked settings that they become.

mod settings;

pub(crate) use settings::*;
