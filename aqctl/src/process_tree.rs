//! Kills a command together with the processes that it has started.
//!
//! A process group holds those whose parent has ended, and Linux's table of parents shows those that
//! have left the group, as the program `timeout` does. So both are used.

use std::io;

use parking_lot::Mutex;
use tokio::process::{Child, Command};

/// The command that leads a group. A terminal's Ctrl-C does not reach it, so aqctl must not leave it behind.
static LEADER: Mutex<Option<u32>> = Mutex::new(None);

/// A running command, which is killed if this is dropped. There is one at a time.
pub(crate) struct ProcessTree {
    pub(crate) root: Child,
}

impl ProcessTree {
    /// In a group of its own, the command gets no signal from the terminal and cannot read from it.
    pub(crate) fn spawn(command: &mut Command, in_own_group: bool) -> io::Result<Self> {
        #[cfg(unix)]
        if in_own_group {
            command.process_group(0);
        }
        // Locked first, or a signal could end aqctl before it knows of the command.
        let mut leader = LEADER.lock();
        let root = command.kill_on_drop(true).spawn()?;
        *leader = root.id().filter(|_| in_own_group);
        Ok(Self { root })
    }

    pub(crate) async fn wait(&mut self) -> io::Result<std::process::ExitStatus> {
        let status = self.root.wait().await;
        // Its id is free for another process now.
        *LEADER.lock() = None;
        status
    }

    pub(crate) async fn kill(&mut self) {
        self.signal();
        self.root.kill().await.ok();
    }

    fn signal(&self) {
        // Locked until the kill is done, or a signal could end aqctl halfway through it.
        let mut leader = LEADER.lock();
        let leads_group = leader.take().is_some();
        if let Some(root) = self.root.id() {
            kill_from(root, leads_group);
        }
    }
}

impl Drop for ProcessTree {
    fn drop(&mut self) {
        self.signal();
    }
}

/// Ends aqctl at once, with the running command. The lock is kept so that no other starts.
pub(crate) fn kill_and_exit() -> ! {
    let leader = LEADER.lock();
    if let Some(root) = *leader {
        kill_from(root, true);
    }
    std::process::exit(1)
}

#[cfg(unix)]
fn kill_from(root: u32, leads_group: bool) {
    use std::collections::HashSet;

    use rustix::process::{Pid, Signal, kill_process, kill_process_group};

    let Some(root) = Pid::from_raw(root.cast_signed()) else { return };
    let (mut tree, mut found) = (HashSet::new(), vec![root]);
    // A stopped process starts no other, and does not hand its children on by ending.
    while !found.is_empty() {
        for process in found.drain(..) {
            kill_process(process, Signal::STOP).ok();
            tree.insert(process);
        }
        let belongs = |[process, parent, group]: &[Pid; 3]| {
            !tree.contains(process) && (tree.contains(parent) || (leads_group && *group == root))
        };
        found.extend(processes().filter(belongs).map(|[process, ..]| process));
    }
    for process in tree {
        kill_process(process, Signal::KILL).ok();
    }
    if leads_group {
        kill_process_group(root, Signal::KILL).ok();
    }
}

/// Each process with its parent and its group. Without Linux's `/proc` there is none.
#[cfg(unix)]
fn processes() -> impl Iterator<Item = [rustix::process::Pid; 3]> {
    let pid = |text: &str| rustix::process::Pid::from_raw(text.parse().ok().filter(|id| *id > 0)?);
    std::fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(move |entry| {
        let process = pid(entry.file_name().to_str()?)?;
        let stat = std::fs::read(entry.path().join("stat")).ok()?;
        // The program's name, in brackets, may hold anything. The state, parent and group follow it.
        let after_name = stat.rsplit(|byte| *byte == b')').next()?;
        let mut fields = str::from_utf8(after_name).ok()?.split_whitespace().skip(1);
        // A group that began outside this container shows as 0.
        Some([process, pid(fields.next()?)?, pid(fields.next()?).unwrap_or(process)])
    })
}

#[cfg(windows)]
fn kill_from(root: u32, _leads_group: bool) {
    let arguments = ["/F", "/T", "/PID", &root.to_string()];
    std::process::Command::new("taskkill").args(arguments).output().ok();
}
