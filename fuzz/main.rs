//! Gives libFuzzer's inputs to the target that `PINLANE_FUZZ` names, and aborts if it holds more memory than it may.
#![no_main]

use std::alloc::{GlobalAlloc, Layout, System};
use std::io::Write;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use pinlane::fuzz::{TARGETS, Target};

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let name = std::env::var("PINLANE_FUZZ").unwrap_or_default();
    TARGETS.iter().find(|target| target.name == name).expect("PINLANE_FUZZ names no target")
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let allowed = TARGET.fixed_bytes + TARGET.bytes_per_byte * input.len();
    CEILING.store(HELD.load(Relaxed) + allowed, Relaxed);
    (TARGET.run)(input);
    CEILING.store(usize::MAX, Relaxed);
});

static HELD: AtomicUsize = AtomicUsize::new(0);
static CEILING: AtomicUsize = AtomicUsize::new(usize::MAX);

struct Metered;

#[global_allocator]
static ALLOCATOR: Metered = Metered;

fn charge(bytes: usize) {
    if HELD.fetch_add(bytes, Relaxed) + bytes > CEILING.load(Relaxed) {
        let _ = std::io::stderr().write_all(b"the target holds more memory than its limit\n");
        std::process::abort();
    }
}

// SAFETY: every call goes on to `System` unchanged.
unsafe impl GlobalAlloc for Metered {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        charge(layout.size());
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        charge(layout.size());
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        HELD.fetch_sub(layout.size(), Relaxed);
        charge(size);
        unsafe { System.realloc(block, layout, size) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        HELD.fetch_sub(layout.size(), Relaxed);
        unsafe { System.dealloc(block, layout) }
    }
}
