//! The modules of the core and of the JMS API import only downward, so none is in a cycle.

use std::convert::identity;
use std::path::{Path, PathBuf};

/// From the bottom up. A module may import only from those before it.
const CORE: &str = "panic wait secret connector trace transformation config engine turn admin \
    catalog reservations recurring adoption client users propagation notify stored_transformations transfer \
    monitoring runner api ext testing fuzzing";

/// The engine's own modules. `Engine` is the whole, and only what follows it may name that.
const ENGINE: &str = "base spans filter sieve members merger holder presence roster transforms \
    queues routing heartbeat wait lease transactions send time_manager Engine scan judge take";

const JMS: &str = "error destination names exceptions delay message outgoing filter metadata provider \
    lifecycle local transforms connection_state temporary settlements session_state groups received \
    consumer_state consumer listener create producer browser session remote requestor connection \
    context factory gateway";

fn files_in(path: PathBuf) -> Vec<PathBuf> {
    match path.read_dir() {
        Ok(entries) => entries.flat_map(|entry| files_in(entry.expect("a file").path())).collect(),
        Err(_) => vec![path],
    }
}

/// What the code in a file names first after `crate::`, or after enough `super::` to leave its module.
fn roots_named_in(source: &str, depth: usize) -> Vec<String> {
    let code = source.split("#[cfg(test)]\nmod tests {").next().unwrap_or_default();
    let code: String = code.lines().filter_map(|line| line.split("//").next()).collect();
    let ways_out = ["crate::".to_owned(), "super::".repeat(depth)];
    let paths = ways_out.iter().flat_map(|start| code.split(start.as_str()).skip(1));
    let first_name = |path: &str| {
        path.split(|c: char| !c.is_alphanumeric() && c != '_').next().map(str::to_owned)
    };
    let roots = paths.flat_map(|path| match path.strip_prefix('{') {
        Some(list) => {
            list.split('}').next().unwrap_or_default().split(',').map(str::trim).collect()
        }
        None => vec![path],
    });
    roots.filter_map(first_name).filter(|name| !name.is_empty()).collect()
}

#[test]
fn the_core_imports_only_downward() {
    check_imports("aq-core/src", CORE, identity);
}

#[test]
fn the_engine_s_parts_import_only_downward() {
    // What the engine takes from the rest of the core is checked above.
    let inside =
        |source: String| source.replace("crate::", "core::").replace("core::engine::", "crate::");
    check_imports("aq-core/src/engine", ENGINE, inside);
}

#[test]
fn the_jms_api_imports_only_downward() {
    check_imports("aq-jms/src", JMS, identity);
}

/// Fails on an import that goes upward, or through the crate's root.
fn check_imports(folder: &str, layers: &str, prepare: fn(String) -> String) {
    let rank = |module: &str| layers.split_whitespace().position(|layer| layer == module);
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join(folder);
    let mut faults = Vec::new();
    for file in files_in(root.clone())
        .into_iter()
        .filter(|file| ![root.join("lib.rs"), root.join("mod.rs")].contains(file))
    {
        let path = file.strip_prefix(&root).expect("a file of the crate").with_extension("");
        let parts: Vec<_> = path.iter().filter(|part| *part != "mod").collect();
        let module = parts[0].to_string_lossy();
        let own = rank(&module).unwrap_or_else(|| panic!("add {module} to the layers of {folder}"));
        let source = prepare(std::fs::read_to_string(&file).expect("source"));
        for name in roots_named_in(&source, parts.len()) {
            if rank(&name).is_none_or(|other| other > own) {
                faults.push(format!("{} imports {name}", path.display()));
            }
        }
    }
    assert_eq!(faults, [""; 0], "name the module that defines it, which must be a lower one");
}

#[test]
fn every_way_to_name_a_module_is_seen() {
    let source = "use crate::{api, engine::Engine};\nuse super::super::runner::X; // crate::no\nfn f(_: crate::Aq) {}";
    assert_eq!(roots_named_in(source, 2), ["api", "engine", "Aq", "runner"]);
}
