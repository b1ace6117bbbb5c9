//! What every job needs of a cluster: connections, metadata and the way to a coordinator.

mod contacts;
mod locator;
mod metadata;
mod view;

pub(crate) use contacts::{Contacts, Peer};
pub(crate) use locator::Locator;
pub(crate) use metadata::Metadata;
pub(crate) use view::*;
