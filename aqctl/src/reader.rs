//! What the operating system tells of whoever reads an output.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{OFlags, fcntl_getfl};
use rustix::io::{ioctl_fionread, retry_on_intr};

/// A reader that is waiting reads within this time, which is too short to sleep for.
const SPIN: Duration = Duration::from_micros(200);
const LONGEST_PAUSE: Duration = Duration::from_millis(50);

/// Whether the process was started with this standard stream closed. Rust then opens `/dev/null` in
/// its place for reading and writing, while a shell's `>/dev/null` opens it only for writing.
pub(crate) fn was_closed(output: &File) -> bool {
    let (Ok(own), Ok(null)) = (output.metadata(), fs::metadata("/dev/null")) else { return false };
    own.file_type().is_char_device()
        && own.rdev() == null.rdev()
        && fcntl_getfl(output).is_ok_and(|flags| flags.contains(OFlags::RDWR))
}

/// Waits while a pipe has unread bytes, and gives whether its reader left without them. Only Linux
/// shows these bytes to a writer, and no event says that they are gone.
pub(crate) fn leaves_unread(output: &File, is_given_up: impl Fn() -> bool) -> io::Result<bool> {
    if !output.metadata()?.file_type().is_fifo() {
        return Ok(false);
    }
    let (began, mut has_left) = (Instant::now(), false);
    while ioctl_fionread(output).is_ok_and(|unread| unread > 0) && !is_given_up() {
        if has_left {
            return Ok(true);
        } else if began.elapsed() < SPIN {
            std::thread::yield_now();
            continue;
        }
        let pause = LONGEST_PAUSE.min(began.elapsed() / 4);
        let pause = Timespec::try_from(pause).map_err(io::Error::other)?;
        // With no event asked for, only the reader's end is reported.
        let mut watched = [PollFd::new(output, PollFlags::empty())];
        has_left = retry_on_intr(|| poll(&mut watched, Some(&pause)))? > 0;
    }
    Ok(false)
}
