//! The binary's sinks.

mod exec;
mod file;
mod formats;
mod large;
mod rejections;
mod slow_child;
mod stdout;
