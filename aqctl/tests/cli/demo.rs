use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use rustix::process::Signal;
use serde_json::Value;

use crate::harness::Db;
use crate::terminal::Terminal;

fn leftovers(db: &Db) -> usize {
    std::fs::read_dir(db.path("tmp")).unwrap().count()
}

/// The whole answer, which is empty if the server hangs up.
fn get(url: &str, headers: &str) -> std::io::Result<String> {
    let (address, path) = url.strip_prefix("http://").unwrap().split_once('/').unwrap();
    let (mut socket, mut answer) = (TcpStream::connect(address)?, String::new());
    let head = format!("GET /{path} HTTP/1.1\r\nhost: {address}\r\nconnection: close\r\n");
    socket.write_all(format!("{head}{headers}\r\n").as_bytes())?;
    socket.read_to_string(&mut answer).map(|_| answer)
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
    let link = greeting["console"].as_str().unwrap();
    let (origin, token) = link.split_once("/console/#token=").unwrap();
    assert!(origin.starts_with("http://127.0.0.1:"));
    let page = get(&format!("{origin}/console/"), "").unwrap();
    assert!(page.starts_with("HTTP/1.1 200") && page.contains("text/html"), "{page}");
    let login = format!("authorization: Basic {}\r\n", BASE64.encode(format!(":{token}")));
    for (headers, status) in [("", "HTTP/1.1 401"), (&login, "HTTP/1.1 200")] {
        let answer = get(&format!("{origin}/api/queues"), headers).unwrap();
        assert!(answer.starts_with(status), "{answer}");
    }
    let folder = std::fs::read_dir(db.path("tmp")).unwrap().next().unwrap().unwrap();
    assert_eq!(folder.metadata().unwrap().permissions().mode() & 0o777, 0o700);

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
    let link = shown.split_once("The console is at ").unwrap().1.split_whitespace().next().unwrap();
    let (opened, token) = (opened.trim(), link.split_once("#token=").unwrap().1);
    assert!(!opened.contains(token), "{opened}");
    assert_eq!(get(&format!("{opened}0"), "").unwrap(), "");
    let answer = get(opened, "").unwrap();
    assert!(answer.contains(&format!("location: {link}\r\n")), "{answer}");
    assert!(!get(opened, "").is_ok_and(|again| again.contains(token)));
    terminal.running.signal(Signal::HUP);
    assert!(terminal.running.finish().status.success());
    assert_eq!(leftovers(&db), 0);
}
