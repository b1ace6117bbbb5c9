//! The `pinlane` binary.

fn main() -> std::process::ExitCode {
    pinlane::binary_main()
}

/// Rust's runtime replaces a closed standard output with `/dev/null` before `main`, and records that were written
/// there would be committed. This runs earlier, and puts a descriptor in its place on which every write fails.
#[cfg(target_os = "linux")]
#[used]
// SAFETY: the loader calls each function in this section once, before `main`. This one needs no runtime.
#[unsafe(link_section = ".init_array")]
static KEEP_CLOSED_OUTPUT_UNWRITABLE: extern "C" fn() = {
    extern "C" fn run() {
        use nix::libc::{F_GETFD, O_RDONLY, STDOUT_FILENO, dup2, fcntl, open};
        // SAFETY: these are bare system calls, and they replace only a descriptor that is closed.
        unsafe {
            if fcntl(STDOUT_FILENO, F_GETFD) == -1 {
                dup2(open(c"/dev/null".as_ptr(), O_RDONLY), STDOUT_FILENO);
            }
        }
    }
    run
};
