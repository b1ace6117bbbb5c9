//! The signals that stop the process, and the states in which a parent can leave the others. One thread waits for them.

use std::mem::MaybeUninit;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{io, process, ptr, thread};

use nix::libc;
use nix::sys::signal::{SigSet, Signal};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGXFSZ};
use signal_hook::iterator::Signals;

use super::exit::{Exit, Outcome};
use crate::sink;

/// The same signal twice within this time is one request. `timeout`, `npm` and others pass on a signal that the whole
/// process group has had already.
const ECHO_TIME: Duration = Duration::from_millis(200);

/// Calls `stop` at the first SIGINT, SIGTERM or SIGHUP, and exits at a further SIGINT or SIGTERM.
pub(super) fn on_stop(stop: impl FnOnce() + Send + 'static) -> Outcome {
    listen(stop).map_err(Exit::cannot("handle signals"))
}

fn listen(stop: impl FnOnce() + Send + 'static) -> io::Result<()> {
    let mut wanted = vec![Signal::SIGINT, Signal::SIGTERM];
    // `nohup` asks in this way that the process should outlive its terminal. A shell also ignores SIGINT for every
    // background job of a script, without being asked, and `kill -INT` has to go on working for those.
    if !is_ignored(SIGHUP) {
        wanted.push(Signal::SIGHUP);
    }
    let mut signals = Signals::new(wanted.iter().map(|&signal| signal as i32))?;
    // A mask is inherited, and some parents leave these signals blocked.
    SigSet::from_iter(wanted).thread_unblock()?;
    thread::Builder::new().name("signals".into()).spawn(move || {
        let mut signals = signals.forever();
        let Some(first) = signals.next() else { return };
        let began = Instant::now();
        stop();
        if signals.any(|next| is_second_request(first, next, began.elapsed())) {
            sink::kill_children();
            process::exit(1);
        }
    })?;
    Ok(())
}

fn is_second_request(first: i32, next: i32, apart: Duration) -> bool {
    match next {
        // A terminal that closes sends one SIGHUP from the shell and another from the kernel, and systemd can send
        // one straight after SIGTERM. None of them asks for the stop to be cut short.
        SIGHUP => false,
        _ => next != first || apart >= ECHO_TIME,
    }
}

/// Prepares for the sinks' children and files. Each signal gets a handler that does nothing, which a child does not
/// inherit.
pub(super) fn prepare_for_sinks() -> Outcome {
    // While SIGCHLD is ignored, the kernel throws away the exit status of children. SIGXFSZ would kill the process at
    // its limit on file sizes, where the write can fail with a message instead.
    for signal in [SIGCHLD, SIGXFSZ] {
        signal_hook::flag::register(signal, Arc::default()).map_err(Exit::cannot("handle signals"))?;
    }
    Ok(())
}

fn is_ignored(signal: i32) -> bool {
    let mut action = MaybeUninit::<libc::sigaction>::zeroed();
    // SAFETY: with no new action the call only writes the current one, and all zeros is a valid `sigaction` too.
    let action = unsafe {
        libc::sigaction(signal, ptr::null(), action.as_mut_ptr());
        action.assume_init()
    };
    action.sa_sigaction == libc::SIG_IGN
}

#[cfg(test)]
mod tests {
    use signal_hook::consts::{SIGINT, SIGTERM};

    use super::*;

    #[test]
    fn only_a_signal_that_was_sent_on_purpose_cuts_the_stop_short() {
        let at_once = Duration::from_millis(1);
        let later = Duration::from_secs(5);
        assert!(!is_second_request(SIGTERM, SIGTERM, at_once) && !is_second_request(SIGINT, SIGINT, at_once));
        assert!(!is_second_request(SIGHUP, SIGHUP, later));
        assert!(is_second_request(SIGINT, SIGINT, later) && is_second_request(SIGTERM, SIGINT, at_once));
    }
}
