//! The `pinlane` binary.

fn main() -> std::process::ExitCode {
    pinlane::binary_main()
}
