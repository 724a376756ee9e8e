//! What people see: on a real pseudo-terminal, in help and in errors.

use std::fs::File;
use std::io::{Read, Write};
use std::process::{Command, Stdio};

use rustix::fs::{Mode, OFlags};
use rustix::process::Signal;
use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};
use rustix::termios::{Winsize, tcsetwinsize};

use crate::harness::{Db, Running, assert_ends, lines};

/// A command whose output and errors go to a terminal of 80 columns.
pub(crate) struct Terminal {
    screen: File,
    shown: Vec<u8>,
    pub(crate) running: Running,
}

impl Terminal {
    pub(crate) fn run(mut command: Command) -> Self {
        let screen =
            openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap();
        grantpt(&screen).and_then(|()| unlockpt(&screen)).unwrap();
        tcsetwinsize(&screen, Winsize { ws_row: 24, ws_col: 80, ws_xpixel: 0, ws_ypixel: 0 })
            .unwrap();
        let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
        let line = rustix::fs::open(ptsname(&screen, Vec::new()).unwrap(), flags, Mode::empty());
        let line = line.unwrap();
        command.env("TERM", "xterm").env_remove("NO_COLOR");
        command.stdout(line.try_clone().unwrap()).stderr(line);
        Self { screen: screen.into(), shown: Vec::new(), running: Running::of(command) }
    }

    /// Gives all that it has shown, once that includes `text`.
    #[track_caller]
    pub(crate) fn until(&mut self, text: &str) -> String {
        loop {
            let shown = String::from_utf8_lossy(&self.shown).into_owned();
            if shown.contains(text) {
                return shown;
            }
            let mut more = [0; 4096];
            let count = self.screen.read(&mut more).unwrap_or(0);
            assert!(count > 0, "{text:?} is not in {shown:?}");
            self.shown.extend(&more[..count]);
        }
    }
}

#[test]
fn a_long_cell_is_cut_only_on_a_terminal() {
    let (db, rule) = (Db::sqlite(), format!("correlation = '{}'", "注文".repeat(40)));
    db.ok("queue create news --multi-consumer");
    db.ok(&format!("subscriber add news ann --rule \"{rule}\""));
    assert!(db.ok("subscriber list")[1].contains(&rule));
    let shown = Terminal::run(db.command("subscriber list")).until("  -\r\n");
    assert!(shown.contains('…'), "{shown}");
    assert!(shown.lines().all(|line| unicode_width::UnicodeWidthStr::width(line) <= 80), "{shown}");
}

#[test]
fn numbers_end_under_their_headings() {
    let table = Db::sqlite().ok("bench --messages 10 --size 8");
    let end = table[0].find("MESSAGES").unwrap() + "MESSAGES".len();
    assert!(table[1][..end].ends_with(" 10") && table[3][..end].ends_with(" 1"), "{table:#?}");
}

#[test]
fn long_work_shows_progress_on_a_terminal_and_ends_on_a_signal() {
    let db = Db::sqlite();
    for (line, progress) in
        [("bench --messages 100000000", "/100000000"), ("import -", "importing")]
    {
        let mut command = db.command(line);
        command.stdin(Stdio::piped());
        let mut terminal = Terminal::run(command);
        terminal.until(progress);
        terminal.running.signal(Signal::INT);
        terminal.until("aqctl: error: interrupted");
        assert_eq!(terminal.running.finish().status.code(), Some(1));
    }
    Terminal::run(db.command("export -")).until("holds secrets");
}

#[test]
fn a_signal_ends_a_command_that_waits_for_its_input() {
    let db = Db::sqlite();
    db.ok("queue create jobs");
    for (line, signal) in [("enqueue jobs", Signal::INT), ("apply -", Signal::TERM)] {
        let mut running = db.spawn_with_input(line, Stdio::piped());
        let mut input = running.child().stdin.take().unwrap();
        // More than a pipe holds, so the command is reading.
        input.write_all(&vec![b' '; 1 << 20]).unwrap();
        running.signal(signal);
        assert_ends(&running.finish(), 1, "interrupted");
    }
}

#[test]
fn a_closed_pipe_ends_each_listing_in_silence() {
    let db = Db::sqlite();
    db.ok("queue create jobs");
    db.ok("enqueue jobs a");
    for line in
        ["--help", "completions bash", "schema", "queue list", "queue show jobs", "browse jobs"]
    {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let output = db.command(line).stdout(writer).output().unwrap();
        assert_eq!((output.status.code(), &output.stderr[..]), (Some(0), &b""[..]), "{line}");
    }
}

#[test]
fn a_mistyped_name_gets_a_suggestion() {
    let db = Db::sqlite();
    db.write("aq.toml", include_str!("samples/shop.toml"));
    db.ok("apply aq.toml");
    for (line, meant) in [
        ("enqueue ordres {}", "orders"),
        ("dequeue email", "emails"),
        ("table drop order", "orders"),
        ("subscriber remove orders eurpoe", "europe"),
        ("consume orders --consumer euorpe -- true", "europe"),
        ("enqueue emails {} --transform to_euro", "to_euros"),
        ("link remove pari", "paris"),
        ("link alter pari sqlite:far.db", "paris"),
        ("notification unregister alram", "alarm"),
    ] {
        db.fails(line, 1, &format!("; did you mean \"{meant}\"?"));
    }
    db.fails("dequeue orders --consumer europa", 3, "did you mean \"europe\"?");
    assert!(!String::from_utf8(db.run("dequeue invoices").stderr).unwrap().contains("mean"));
}

#[test]
fn help_groups_the_commands_and_bash_completes_them() {
    let db = Db::sqlite();
    let help = db.ok("--help").join("\n");
    assert!(help.contains("Send and take:\n  enqueue ") && help.contains("--url"), "{help}");
    db.write("complete.sh", db.ok("completions bash").join("\n"));
    let script = ". ./complete.sh; COMP_WORDS=(aqctl apply --dry); COMP_CWORD=2; \
                  _aqctl aqctl --dry apply; echo $COMPREPLY";
    let bash = Command::new("bash").args(["-c", script]).current_dir(db.path("")).output();
    assert_eq!(lines(bash.unwrap()), ["--dry-run"]);
    assert!(!db.path("test.db").exists());
}
