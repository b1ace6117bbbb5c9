//! The binary's sinks.

mod exec;
mod file;
mod large;
mod slow_child;
mod stdout;
