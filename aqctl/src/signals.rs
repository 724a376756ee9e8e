//! SIGINT and SIGTERM ask the running command to stop.

use std::io;
#[cfg(unix)]
use std::io::IsTerminal;

use tokio_util::sync::CancellationToken;

/// The first signal cancels the token. A second ends the process, in case stopping is stuck too.
pub(crate) fn watch() -> io::Result<CancellationToken> {
    let (stop, mut signals) = (CancellationToken::new(), Signals::new()?);
    let stopping = stop.clone();
    tokio::spawn(async move {
        signals.next().await;
        stopping.cancel();
        let first = tokio::time::Instant::now();
        // `timeout` and service managers signal both the process and its group at once.
        while first.elapsed().as_secs() == 0 {
            signals.next().await;
        }
        crate::process_tree::kill_and_exit();
    });
    Ok(stop)
}

/// Ends when the terminal's window is closed. Off a terminal, as under `nohup`, it never does.
pub(crate) async fn hangup() {
    #[cfg(unix)]
    if (io::stdin().is_terminal() || io::stdout().is_terminal() || io::stderr().is_terminal())
        && let Ok(mut hangups) =
            tokio::signal::unix::signal(tokio::signal::unix::SignalKind::hangup())
    {
        hangups.recv().await;
        return;
    }
    std::future::pending().await
}

/// Has SIGQUIT, which ends this process at once, end the running command too.
#[cfg(unix)]
pub(crate) fn pass_on_quit() -> io::Result<()> {
    let mut quits = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::quit())?;
    tokio::spawn(async move {
        quits.recv().await;
        crate::process_tree::kill_and_exit();
    });
    Ok(())
}

#[cfg(unix)]
struct Signals([tokio::signal::unix::Signal; 2]);

#[cfg(unix)]
impl Signals {
    fn new() -> io::Result<Self> {
        use tokio::signal::unix::{SignalKind, signal};
        Ok(Self([signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?]))
    }

    async fn next(&mut self) {
        let [interrupt, terminate] = &mut self.0;
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    }
}

#[cfg(windows)]
struct Signals(tokio::signal::windows::CtrlC);

#[cfg(windows)]
impl Signals {
    fn new() -> io::Result<Self> {
        tokio::signal::windows::ctrl_c().map(Self)
    }

    async fn next(&mut self) {
        self.0.recv().await;
    }
}
