//! What the threads count and time, and the snapshot that users read.

pub mod status;
