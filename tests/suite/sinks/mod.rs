//! The binary's sinks.

mod exec;
mod file;
mod stdout;
