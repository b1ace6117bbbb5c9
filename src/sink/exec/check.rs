//! Finds out, without starting it, whether `sink.command` could be started.

use std::env;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use nix::unistd::{AccessFlags, access};

/// Programs whose first argument, unless it is an option, is the script to run.
const INTERPRETERS: &[&str] = &["python", "node", "ruby", "perl", "php", "sh", "bash"];

/// Returns the program's path, or why it cannot be started.
pub(crate) fn check(command: &[String]) -> Result<String, String> {
    let program = find(&command[0])?;
    if let Some(interpreter) = interpreter_of(&program) {
        find(&interpreter).map_err(|why| format!("the `#!` line of {program:?} does not work: {why}"))?;
    }
    let name = program.file_name().and_then(OsStr::to_str).unwrap_or_default();
    let is_interpreter = INTERPRETERS.contains(&name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.'));
    // Without an extension it may be a subcommand, or a name that the interpreter completes.
    if let Some(script) = command.get(1).filter(|argument| is_interpreter && !argument.starts_with('-'))
        && Path::new(script).extension().is_some()
        && !Path::new(script).exists()
    {
        return Err(format!("the script {script:?} does not exist"));
    }
    Ok(format!("runs {program:?}"))
}

fn find(program: &str) -> Result<PathBuf, String> {
    let is_executable = |path: &Path| path.is_file() && access(path, AccessFlags::X_OK).is_ok();
    let path = Path::new(program);
    if !program.contains('/') {
        let directories = env::var_os("PATH").unwrap_or_else(|| "/bin:/usr/bin".into());
        let found =
            env::split_paths(&directories).map(|directory| directory.join(program)).find(|it| is_executable(it));
        let advice = if path.is_file() { "; write `./` before a program in the working directory" } else { "" };
        return found.ok_or_else(|| format!("{program:?} is not on the PATH{advice}"));
    }
    if is_executable(path) {
        Ok(path.into())
    } else if path.exists() {
        Err(format!("{program:?} is not an executable file"))
    } else {
        Err(format!("{program:?} does not exist"))
    }
}

/// Returns what a script's first line names. As for the kernel, the carriage return of a Windows line is a part of it.
fn interpreter_of(program: &Path) -> Option<String> {
    let mut line = String::new();
    BufReader::new(File::open(program).ok()?.take(256)).read_line(&mut line).ok()?;
    let mut words = line.strip_prefix("#!")?.split([' ', '\t', '\n']).filter(|word| !word.is_empty());
    let first = words.next()?;
    let through_env = words.next().filter(|word| first.ends_with("/env") && !word.starts_with('-'));
    Some(through_env.unwrap_or(first).into())
}
