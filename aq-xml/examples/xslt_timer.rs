//! The half of `scripts/bench-xslt.py` that times this crate: `xslt_timer STYLESHEET INPUT`.
//!
//! For each count on standard input it parses, transforms, serialises and frees the input that many
//! times, and prints the median in nanoseconds of thread CPU time.

use std::error::Error;
use std::hint::black_box;
use std::time::Duration;

use aq_xml::{Document, Stylesheet};

#[cfg(unix)]
fn thread_time() -> Result<Duration, Box<dyn Error>> {
    Ok(nix::time::ClockId::CLOCK_THREAD_CPUTIME_ID.now()?.into())
}

#[cfg(not(unix))]
fn thread_time() -> Result<Duration, Box<dyn Error>> {
    Err("thread CPU time is measured only on Unix".into())
}

fn main() -> Result<(), Box<dyn Error>> {
    let paths: Vec<String> = std::env::args().skip(1).collect();
    let [stylesheet, input] = &paths[..] else {
        return Err("usage: xslt_timer STYLESHEET INPUT".into());
    };
    let stylesheet = Stylesheet::compile(std::fs::read(stylesheet)?)?;
    let input = std::fs::read(input)?;
    for line in std::io::stdin().lines() {
        let mut samples = Vec::new();
        for _ in 0..line?.trim().parse::<usize>()?.max(1) {
            let start = thread_time()?;
            black_box(stylesheet.transform(&Document::parse(black_box(&input))?)?.into_bytes());
            samples.push(thread_time()? - start);
        }
        samples.sort();
        println!("{}", samples[samples.len() / 2].as_nanos());
    }
    Ok(())
}
