//! The binary's sinks.

mod archives;
mod exec;
mod file;
mod fixtures;
mod formats;
#[cfg(feature = "http")]
mod http;
mod large;
#[cfg(feature = "postgres")]
mod postgres;
mod rejections;
mod slow_child;
mod stdout;
