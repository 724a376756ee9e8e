//! Measures AQ beside its peers on one PostgreSQL server. `scripts/bench` starts the server.

mod cases;
mod database;
mod delay;
mod orders;
mod report;
mod sides;
mod soak;
mod tasks;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::Parser;

use cases::Case;
use report::Report;

/// Measures AQ beside pgmq, River, awa and bare SQL.
#[derive(Parser)]
#[command(name = "scripts/bench")]
pub struct Options {
    /// The cases to run; all by default.
    cases: Vec<Case>,
    /// Exit with 1 if a target is missed.
    #[arg(long)]
    check: bool,
    /// Also write the results to this file, as JSON.
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// How often each side is measured.
    #[arg(long, default_value_t = 7, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// Divide every number of messages by this, for a trial run.
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=100))]
    shrink: u16,
    /// Instead of the cases, send and consume for this many minutes.
    #[arg(long, value_name = "MINUTES", conflicts_with = "cases",
          value_parser = clap::value_parser!(u16).range(1..))]
    soak: Option<u16>,
    /// A server on which databases may be created.
    #[arg(long, env = "AQ_TEST_POSTGRES_URL", hide_env_values = true)]
    url: String,
    /// The coordinator of scripts/with-citus.
    #[arg(long, env = "AQ_TEST_CITUS_URL", hide = true)]
    citus: Option<String>,
    /// The program built from bench/river.
    #[arg(long, env = "AQ_BENCH_RIVER", hide = true)]
    river: Option<PathBuf>,
    /// The program built from bench/awa.
    #[arg(long, env = "AQ_BENCH_AWA", hide = true)]
    awa: Option<PathBuf>,
    /// The program aqctl.
    #[arg(long, env = "AQ_BENCH_AQCTL", hide = true)]
    aqctl: Option<PathBuf>,
    /// The class path of interop/kafka.
    #[arg(long, env = "AQ_INTEROP_KAFKA", hide = true)]
    kafka: Option<String>,
    /// Drain this many messages and print the memory used; the memory case runs this.
    #[arg(long, hide = true)]
    drain: Option<usize>,
}

impl Options {
    fn messages(&self, full_size: usize) -> usize {
        full_size.div_ceil(self.shrink.into())
    }
}

#[tokio::main]
async fn main() -> Result<ExitCode> {
    let options = Options::parse();
    if let Some(count) = options.drain {
        cases::drain_and_print_memory(&options.url, count).await?;
        return Ok(ExitCode::SUCCESS);
    }
    let mut report = Report::start(database::describe_server(&options.url).await?);
    if let Some(minutes) = options.soak {
        soak::run(&options, Duration::from_secs(u64::from(minutes) * 60), &mut report).await?;
    } else {
        for case in Case::chosen(&options.cases) {
            case.run(&options, &mut report).await.with_context(|| format!("case {case:?}"))?;
        }
    }
    println!("\nTargets missed: {}", report.misses());
    if let Some(path) = &options.json {
        std::fs::write(path, serde_json::to_string_pretty(&report)?)
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(if options.check && report.misses() > 0 { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}
