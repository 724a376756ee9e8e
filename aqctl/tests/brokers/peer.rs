//! A broker in a process of its own.

use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::{Arc, Mutex, Weak};

use aq::amqp::Broker;
use aq::jms::{Queue, Topic};

use crate::cable::Cable;
use crate::harness::{Db, lines};
use crate::rabbitmq_node::{self, Epmd};

pub(crate) const PASSWORD: &str = "s3cret/@ é";
const PASSWORD_IN_A_URL: &str = "s3cret%2F%40%20%C3%A9";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Product {
    Listener,
    Artemis,
    RabbitMq,
}

/// One test's view of a broker, through a cable of its own.
pub(crate) struct Peer {
    server: Arc<Mutex<Server>>,
    pub(crate) cable: Cable,
}

impl Peer {
    /// It runs for as long as some test uses it.
    pub(crate) fn shared(product: Product) -> Self {
        static SERVERS: [Mutex<Weak<Mutex<Server>>>; 3] = [const { Mutex::new(Weak::new()) }; 3];
        let mut running = SERVERS[product as usize].lock().unwrap();
        let peer = Self::of(
            running
                .upgrade()
                .unwrap_or_else(|| Arc::new(Server::create(product, false, "").into())),
        );
        *running = Arc::downgrade(&peer.server);
        peer
    }

    /// What a killed listener held comes back soon.
    pub(crate) fn own(product: Product) -> Self {
        Self::of(Arc::new(Server::create(product, false, "--lease-time 3s").into()))
    }

    /// It takes only TLS, with a certificate for `localhost` that signs itself.
    pub(crate) fn with_tls(product: Product) -> Self {
        Self::of(Arc::new(Server::create(product, true, "").into()))
    }

    fn of(server: Arc<Mutex<Server>>) -> Self {
        let cable = Cable::to(server.lock().unwrap().port);
        Self { server, cable }
    }

    pub(crate) fn product(&self) -> Product {
        self.server.lock().unwrap().product
    }

    pub(crate) fn url(&self) -> String {
        format!("amqp://app:{PASSWORD_IN_A_URL}@127.0.0.1:{}", self.cable.port)
    }

    pub(crate) fn broker(&self) -> Broker {
        Broker::new(&self.url()).unwrap().timeout(crate::PATIENCE)
    }

    /// A way in that the cable's faults do not touch.
    pub(crate) fn bypass(&self) -> Broker {
        let port = self.server.lock().unwrap().port;
        let url = format!("amqp://app:{PASSWORD_IN_A_URL}@127.0.0.1:{port}");
        Broker::new(&url).unwrap().timeout(crate::PATIENCE)
    }

    pub(crate) fn certificate(&self) -> PathBuf {
        self.server.lock().unwrap().folder.path("cert.pem")
    }

    pub(crate) fn queue(&self) -> Queue {
        Queue::new(self.server.lock().unwrap().add("queue"))
    }

    /// It rejects messages while it holds about five. The listener has none.
    pub(crate) fn small_queue(&self) -> Queue {
        Queue::new(self.server.lock().unwrap().add("small"))
    }

    /// A queue of one of the kinds in [`rabbitmq_node::declaration`].
    pub(crate) fn rabbitmq_queue(&self, kind: &str) -> Queue {
        Queue::new(self.server.lock().unwrap().add(kind))
    }

    /// Evaluates an Erlang expression in RabbitMQ, and gives its value.
    pub(crate) fn evaluate(&self, expression: &str) -> String {
        self.server.lock().unwrap().evaluate(expression)
    }

    /// Sends as another program would, with its own ids and headers.
    pub(crate) fn send_foreign(&self, to: &Queue, messages: Vec<crate::frames::Foreign>) {
        let prefix = if self.product() == Product::RabbitMq { "/queues/" } else { "" };
        let port = self.server.lock().unwrap().port;
        crate::frames::send(port, &format!("{prefix}{}", to.name()), messages);
    }

    /// The database behind the listener.
    pub(crate) fn database_url(&self) -> String {
        self.server.lock().unwrap().folder.absolute_url()
    }

    /// Only the listener has one.
    pub(crate) fn json_queue(&self) -> Queue {
        Queue::new(self.server.lock().unwrap().add("json"))
    }

    pub(crate) fn topic(&self) -> Topic {
        Topic::new(self.server.lock().unwrap().add("topic"))
    }

    pub(crate) fn mend_cable(&self) {
        self.cable.lead_to(self.server.lock().unwrap().port);
    }

    /// With SIGKILL.
    pub(crate) fn kill_and_restart(&self) {
        let mut server = self.server.lock().unwrap();
        server.process = None;
        // Another test's broker may get the old port.
        self.cable.cut();
        server.start();
        self.cable.lead_to(server.port);
    }
}

struct Process(Child, BufReader<ChildStdout>);

impl Process {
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

struct Server {
    process: Option<Process>,
    epmd: Option<Epmd>,
    folder: Db,
    product: Product,
    uses_tls: bool,
    /// For the listener.
    options: &'static str,
    port: u16,
    destinations: u32,
}

fn java(program: &str, folder: &Db) -> Command {
    let home = std::env::var_os("JAVA_HOME").map(|home| PathBuf::from(home).join("bin"));
    let mut command = Command::new(home.unwrap_or_default().join(program));
    command.current_dir(folder.path(""));
    command
}

impl Server {
    fn create(product: Product, uses_tls: bool, options: &'static str) -> Self {
        let folder = Db::sqlite();
        if product == Product::Listener {
            let mut adding = folder.command("user add app --admin");
            lines(adding.env("AQ_USER_PASSWORD", PASSWORD).output().unwrap());
        }
        if uses_tls && product == Product::Listener {
            let made = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
            folder.write("cert.pem", made.cert.pem());
            folder.write("key.pem", made.signing_key.serialize_pem());
        } else if uses_tls {
            let making = "-genkeypair -keyalg EC -dname CN=localhost -ext SAN=dns:localhost";
            for line in [making, "-exportcert -rfc -file cert.pem"] {
                let line = format!("{line} -keystore keys.p12 -storepass changeit");
                lines(java("keytool", &folder).args(line.split(' ')).output().unwrap());
            }
        }
        let epmd = (product == Product::RabbitMq).then(Epmd::start);
        let mut server = Self {
            process: None,
            epmd,
            folder,
            product,
            uses_tls,
            options,
            port: 0,
            destinations: 0,
        };
        server.start();
        server
    }

    fn start(&mut self) {
        let tls = |options| if self.uses_tls { options } else { "" };
        let (mut command, mut scheme) = (java("java", &self.folder), "amqp");
        if self.product == Product::Listener {
            let tls = tls("--tls-cert cert.pem --tls-key key.pem");
            command = self.folder.command(&format!("{} serve --amqp 0 {tls}", self.options));
        } else if let Some(epmd) = &self.epmd {
            command = rabbitmq_node::command(&self.folder, epmd);
        } else {
            let path =
                std::env::var("AQ_INTEROP_CLASSPATH").expect("AQ_INTEROP_CLASSPATH is not set");
            command.args(["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-cp", &path]);
            command.args("aq.interop.Artemis --data data --create on-request".split(' '));
            command.args(["--user", "app", "--password", PASSWORD]).env("LC_ALL", "C.UTF-8");
            let keys = tls("--keystore keys.p12 --keystore-password changeit");
            command.args(keys.split_whitespace());
            scheme = if self.uses_tls { "amqps" } else { scheme };
        }
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut child = command.spawn().unwrap();
        let output = BufReader::new(child.stdout.take().unwrap());
        let process = self.process.insert(Process(child, output));
        self.port =
            process.line_after(&format!("{scheme} listening on 127.0.0.1:")).parse().unwrap();
    }

    fn add(&mut self, kind: &str) -> String {
        self.destinations += 1;
        let name = format!("{kind}{}", self.destinations);
        if self.product == Product::Listener {
            let more = match kind {
                "topic" => "--multi-consumer",
                "json" => "--payload json",
                _ => "",
            };
            self.folder
                .ok(&format!("queue create {name} --max-retries 100 --retry-delay 0s {more}"));
        } else if self.product == Product::RabbitMq {
            self.evaluate(&rabbitmq_node::declaration(kind, "/", &name));
        } else {
            let process = self.process.as_mut().unwrap();
            writeln!(process.0.stdin.as_mut().unwrap(), "{kind} {name}").unwrap();
            process.line_after("created ");
        }
        name
    }

    fn evaluate(&mut self, expression: &str) -> String {
        let process = self.process.as_mut().unwrap();
        writeln!(process.0.stdin.as_mut().unwrap(), "{}.", expression.replace('\n', " ")).unwrap();
        let answer = process.line_after("evaluated ");
        answer.strip_prefix("ok ").unwrap_or_else(|| panic!("{expression}: {answer}")).to_owned()
    }
}
