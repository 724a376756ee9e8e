//! Runs clients, listeners and runners through faults, and then checks the databases against what the
//! clients were told. `scripts/chaos` gives it a server and a disk; `docs/testing.md` has the whole.

mod check;
mod client;
mod cluster;
mod database;
mod evidence;
mod faults;
mod fleet;
mod journal;
mod port;
mod report;
mod run;
mod topology;
mod workload;

use std::process::ExitCode;

use clap::Parser;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

#[derive(Parser)]
#[command(about)]
enum Command {
    /// Runs clients through faults on an empty database, and exits 1 if a guarantee is broken.
    #[command(args_override_self = true)]
    Run(run::Options),
    #[command(hide = true)]
    Client(client::Options),
}

#[tokio::main(worker_threads = 2)]
async fn main() -> ExitCode {
    let result = match Command::parse() {
        Command::Run(options) => tokio::select! {
            result = run::run(options) => result,
            _ = tokio::signal::ctrl_c() => Err("interrupted".into()),
        },
        Command::Client(options) => client::run(options).await,
    };
    result.map_or_else(
        |error| {
            eprintln!("FAILED: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
