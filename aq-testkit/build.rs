//! Lists the behaviours, so that writing one is all it takes to have it run on every store.
//!
//! A behaviour is a `pub(super) async fn` in a file of `src/topics`.

use std::path::PathBuf;
use std::{env, fs, io};

const TOPICS: &str = "src/topics";

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed={TOPICS}");
    let files = fs::read_dir(TOPICS)?.map(|entry| entry.map(|entry| entry.path()));
    let mut files = files.collect::<io::Result<Vec<_>>>()?;
    files.sort();

    let mut list = String::new();
    for file in files {
        let topic = file.file_name().and_then(|name| name.to_str()?.strip_suffix(".rs"));
        let Some(topic) = topic.filter(|topic| *topic != "mod") else { continue };
        let source = fs::read_to_string(&file)?;
        let behaviours = source.split("\npub(super) async fn ").skip(1);
        let (concurrent, general): (Vec<_>, Vec<_>) =
            behaviours.partition(|rest| rest.contains("db.needs_concurrent_writers();"));
        list += &format!("    {topic} [{}] [{}]\n", names(&general), names(&concurrent));
    }
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    fs::write(out.join("behaviours.rs"), format!("behaviours! {{ $\n{list}}}\n"))
}

fn names(behaviours: &[&str]) -> String {
    Vec::from_iter(behaviours.iter().filter_map(|rest| rest.split('(').next())).join(" ")
}
