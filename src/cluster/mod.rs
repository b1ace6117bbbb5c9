//! State machines for what the cluster looks like and where each partition is read from.

mod contacts;
#[cfg(test)]
mod follower_tests;
mod locator;
mod lookups;
mod metadata;
mod route;
mod router;
mod view;

pub(crate) use contacts::{Contacts, Peer};
pub(crate) use locator::Locator;
pub(crate) use lookups::Lookup;
pub(crate) use metadata::Metadata;
pub(crate) use router::{Dispatch, Router};
pub(crate) use view::*;
