use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;

use rustix::process::Signal;
use serde_json::Value;

use crate::harness::Db;
use crate::terminal::Terminal;

fn leftovers(db: &Db) -> usize {
    std::fs::read_dir(db.path("tmp")).unwrap().count()
}

/// With a folder of its own for temporary files, and a browser that only notes the address.
fn demo(db: &Db, options: &str) -> std::process::Command {
    std::fs::create_dir(db.path("tmp")).unwrap();
    db.write("xdg-open", "#!/bin/sh\necho \"$1\" > opened\n");
    std::fs::set_permissions(db.path("xdg-open"), PermissionsExt::from_mode(0o755)).unwrap();
    let mut command = db.command(&format!("demo {options}"));
    command.env("TMPDIR", db.path("tmp")).env("PATH", db.path(""));
    command
}

#[test]
fn it_serves_live_traffic_and_leaves_nothing() {
    let db = Db::sqlite();
    let mut running = crate::harness::Running::of(demo(&db, "--json"));
    let greeting: Value = serde_json::from_str(&running.next_line()).unwrap();
    let address = greeting["console"].as_str().unwrap().strip_prefix("http://").unwrap();
    assert!(address.starts_with("127.0.0.1:"));
    let (mut socket, mut page) = (TcpStream::connect(address).unwrap(), String::new());
    write!(socket, "GET /console/ HTTP/1.1\r\nHost: {address}\r\nConnection: close\r\n\r\n")
        .unwrap();
    socket.read_to_string(&mut page).unwrap();
    assert!(page.starts_with("HTTP/1.1 200") && page.contains("text/html"), "{page}");

    let mut shop = Db::sqlite();
    shop.url = greeting["url"].as_str().unwrap().to_owned();
    while shop.counts("payments")[4] == 0 || shop.column("propagation status", "forwarded")[0] == 0
    {
    }
    assert!(shop.counts("invoices")[0] > 0);
    running.signal(Signal::TERM);
    assert!(running.finish().status.success());
    assert_eq!(leftovers(&db), 0);
    assert!(!db.path("opened").exists() && !db.path("test.db").exists());
}

#[test]
#[cfg(target_os = "linux")]
fn on_a_terminal_it_opens_a_browser_and_ends_with_the_window() {
    let db = Db::sqlite();
    let mut terminal = Terminal::run(demo(&db, ""));
    let shown = terminal.until("Ctrl-C");
    let opened = loop {
        match std::fs::read_to_string(db.path("opened")) {
            Ok(address) if address.ends_with('\n') => break address,
            _ => std::thread::sleep(std::time::Duration::from_millis(20)),
        }
    };
    assert!(shown.contains(&format!("The console is at {}", opened.trim())), "{shown}");
    terminal.running.signal(Signal::HUP);
    assert!(terminal.running.finish().status.success());
    assert_eq!(leftovers(&db), 0);
}
