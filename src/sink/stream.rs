//! Standard output and standard error, in whatever state the parent process handed them over.
//!
//! The standard library's wrappers report success on a descriptor that cannot be written to, and fail on one that does
//! not block.

use std::io;
use std::os::fd::AsFd;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

/// Blocks until every byte is written.
pub(crate) fn write_all(stream: impl AsFd, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match nix::unistd::write(&stream, bytes) {
            Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
            Ok(written) => bytes = &bytes[written..],
            Err(Errno::EINTR) => {}
            // Some parents hand over a pipe that does not block.
            Err(Errno::EAGAIN) => wait_for_space(&stream, PollTimeout::NONE)?,
            Err(errno) => return Err(errno.into()),
        }
    }
    Ok(())
}

/// Fails with `BrokenPipe` if the pipe's reader has gone or the terminal has closed. It does not wait.
pub(crate) fn check_reader(stream: impl AsFd) -> io::Result<()> {
    wait_for_space(stream, PollTimeout::ZERO)
}

fn wait_for_space(stream: impl AsFd, wait: PollTimeout) -> io::Result<()> {
    let mut fds = [PollFd::new(stream.as_fd(), PollFlags::POLLOUT)];
    match poll(&mut fds, wait) {
        Ok(_) | Err(Errno::EINTR) => {}
        Err(error) => return Err(error.into()),
    }
    let gone = fds[0].revents().is_some_and(|events| events.intersects(PollFlags::POLLERR | PollFlags::POLLHUP));
    if gone { Err(io::ErrorKind::BrokenPipe.into()) } else { Ok(()) }
}
