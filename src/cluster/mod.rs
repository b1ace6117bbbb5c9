//! State machines for what the cluster looks like and where each partition is read from.

mod view;

pub(crate) use view::*;
