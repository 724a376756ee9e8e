//! Signs of life on standard error. They show only on a terminal, and leave nothing behind.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};

const TICK: Duration = Duration::from_millis(100);

fn styled(bar: ProgressBar, template: &str, doing: &'static str) -> ProgressBar {
    let style = ProgressStyle::with_template(template);
    let bar = bar.with_style(style.unwrap_or_else(|_| ProgressStyle::default_spinner()));
    let bar = bar.with_message(doing);
    bar.enable_steady_tick(TICK);
    bar
}

/// For a stream of bytes, whose length may be known.
pub(crate) fn bytes(doing: &'static str, length: Option<u64>) -> ProgressBar {
    match length {
        Some(length) => {
            let template = "{msg:10} {wide_bar} {bytes}/{total_bytes}, {eta} left";
            styled(ProgressBar::new(length), template, doing)
        }
        None => styled(ProgressBar::no_length(), "{spinner} {msg} {bytes}, {elapsed}", doing),
    }
}

pub(crate) fn steps(doing: &'static str, count: usize) -> ProgressBar {
    styled(ProgressBar::new(count as u64), "{msg:10} {wide_bar} {pos}/{len}", doing)
}

/// Shows a spinner if work that prints nothing takes a while.
pub(crate) async fn during<T>(doing: &'static str, work: impl IntoFuture<Output = T>) -> T {
    let spin = async {
        tokio::time::sleep(5 * TICK).await;
        let _spinner = styled(ProgressBar::no_length(), "{spinner} {msg}, {elapsed}", doing);
        std::future::pending().await
    };
    tokio::select! {
        done = work.into_future() => done,
        never = spin => never,
    }
}
