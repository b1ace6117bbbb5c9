//! Copies the library's `Notify` and `BufferPool` with loom's atomics and mutex in place of std's: once as they are, and once
//! for each planted bug.

use std::path::PathBuf;
use std::{env, fs};

/// A module's name, some text of the source, and what replaces it.
const BUGS: &[(&str, &str, &str)] = &[
    ("relaxed_notify", "swap(NOTIFIED, AcqRel)", "swap(NOTIFIED, Relaxed)"),
    ("blind_sleep", "compare_exchange(QUIET, ASLEEP, AcqRel, Acquire) != Err(NOTIFIED)", "swap(ASLEEP, AcqRel) < 3"),
    ("relaxed_interrupt", "interrupted.store(true, Release)", "interrupted.store(true, Relaxed)"),
    ("late_watch", "state.changes != seen", "state.changes < seen"),
    ("second_oversized", "if state.oversized > 0 || ", "if "),
];

fn source(folder: &str, name: &str) -> String {
    let path = format!("../../src/{folder}/{name}.rs");
    println!("cargo::rerun-if-changed={path}");
    let text = fs::read_to_string(path).unwrap();
    let code = text.split("#[cfg(test)]").next().unwrap().replace("use std::sync::", "use crate::loom_sync::");
    assert!(!code.contains("std::sync"), "{name}.rs names something of std::sync that loom would not see");
    format!("mod {name} {{\n{code}}}\n")
}

fn main() {
    let real = source("channel", "notify") + &source("memory", "pool");
    let module = |name: &str, code: &str| {
        format!(
            "mod {name} {{\n{code}use self::{{notify::Notify, pool::BufferPool}};\nuse crate::{{budget::BudgetSnapshot, storage}};\nmodels!();\n}}\n"
        )
    };
    let mut modules = module("real", &real);
    for (name, right, wrong) in BUGS {
        assert_eq!(real.matches(right).count(), 1, "the bug {name} no longer fits the source");
        modules += &module(name, &real.replace(right, wrong));
    }
    fs::write(PathBuf::from(env::var_os("OUT_DIR").unwrap()).join("rings.rs"), modules).unwrap();
}
