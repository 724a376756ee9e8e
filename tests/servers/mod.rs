//! Brokers in processes of their own, on free ports of loopback. `tests/jms` and
//! `aqctl/tests/brokers` both use them, and `scripts/interop` fetches the programs.

pub(crate) mod java;
pub(crate) mod rabbitmq;

use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::{Arc, Mutex, Weak};

/// The password of the user `app`, who may do everything.
pub(crate) const PASSWORD: &str = "s3cret/@ é";
const PASSWORD_IN_A_URL: &str = "s3cret%2F%40%20%C3%A9";

/// The URL by which `app` reaches the first of these ports that answers.
pub(crate) fn url(ports: &[u16]) -> String {
    let hosts = Vec::from_iter(ports.iter().map(|port| format!("127.0.0.1:{port}")));
    format!("amqp://app:{PASSWORD_IN_A_URL}@{}", hosts.join(","))
}

/// One broker's program, with the folder that has its data.
pub(crate) trait Program: Send {
    /// The command must print `SCHEME listening on 127.0.0.1:PORT` once the broker is ready.
    fn command(&self) -> Command;

    fn scheme(&self) -> &str {
        "amqp"
    }

    fn path(&self, name: &str) -> PathBuf;

    /// Creates a `queue`, a `topic`, or a destination of a kind that is this broker's own.
    fn create(&self, process: &mut Process, kind: &str, name: &str);
}

pub(crate) struct Process(Child, BufReader<ChildStdout>);

impl Process {
    /// Writes a line, and gives the rest of the next one that has this start.
    fn ask(&mut self, line: &str, start_of_answer: &str) -> String {
        writeln!(self.0.stdin.as_mut().unwrap(), "{line}").unwrap();
        self.line_after(start_of_answer)
    }

    fn line_after(&mut self, start: &str) -> String {
        let mut lines = (&mut self.1).lines().map(Result::unwrap);
        lines.find_map(|line| line.strip_prefix(start).map(str::to_owned)).expect("it has ended")
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).ok();
    }
}

pub(crate) struct Server {
    process: Option<Process>,
    pub(crate) program: Box<dyn Program>,
    pub(crate) port: u16,
    destinations: u32,
}

impl Server {
    pub(crate) fn start(program: impl Program + 'static) -> Self {
        let mut server =
            Self { process: None, program: Box::new(program), port: 0, destinations: 0 };
        server.restart();
        server
    }

    /// With SIGKILL.
    pub(crate) fn kill(&mut self) {
        self.process = None;
    }

    /// On the same data, and another port.
    pub(crate) fn restart(&mut self) {
        let mut command = self.program.command();
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut child = command.spawn().unwrap();
        let output = BufReader::new(child.stdout.take().unwrap());
        let ready = format!("{} listening on 127.0.0.1:", self.program.scheme());
        self.port = self.process.insert(Process(child, output)).line_after(&ready).parse().unwrap();
    }

    pub(crate) fn process(&mut self) -> &mut Process {
        self.process.as_mut().unwrap()
    }

    pub(crate) fn create(&mut self, kind: &str, name: &str) {
        self.program.create(self.process.as_mut().unwrap(), kind, name);
    }

    /// Creates a destination under a name that no other has, and gives that name.
    pub(crate) fn add(&mut self, kind: &str) -> String {
        self.destinations += 1;
        let name = format!("{kind}{}", self.destinations);
        self.create(kind, &name);
        name
    }
}

/// A server that runs for as long as some test uses it.
pub(crate) struct Shared(Mutex<Weak<Mutex<Server>>>);

impl Shared {
    pub(crate) const fn new() -> Self {
        Self(Mutex::new(Weak::new()))
    }

    pub(crate) fn get_or_start(&self, start: impl FnOnce() -> Server) -> Arc<Mutex<Server>> {
        let mut running = self.0.lock().unwrap();
        let server = running.upgrade().unwrap_or_else(|| Arc::new(start().into()));
        *running = Arc::downgrade(&server);
        server
    }
}
