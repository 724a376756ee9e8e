//! What the operating system tells of whoever reads an output.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileTypeExt;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{ioctl_fionread, retry_on_intr};

/// A reader that is waiting reads within this time, which is too short to sleep for.
const SPIN: Duration = Duration::from_micros(200);
const LONGEST_PAUSE: Duration = Duration::from_millis(50);
/// A reader that has read nothing after this long may be waiting for the process to exit.
const FIRST_READ_TIMEOUT: Duration = Duration::from_secs(2);

/// Whether the reader took the first output in time. If not, nothing waits for it again.
static IS_READING: OnceLock<bool> = OnceLock::new();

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
        } else if IS_READING.get() == Some(&false)
            || began.elapsed() > FIRST_READ_TIMEOUT && !IS_READING.get_or_init(|| false)
        {
            return Ok(false);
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
    IS_READING.get_or_init(|| true);
    Ok(false)
}
