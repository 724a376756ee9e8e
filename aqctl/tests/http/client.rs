//! A server process, and a client plain enough to send exactly what a test says.

use std::io::{Read, Write};
use std::net::TcpStream;

use base64::Engine;
use serde_json::{Value, json};

use crate::harness::{Db, PATIENCE, Running, lines, until};

pub(crate) const PASSWORD: &str = "pass:wörd";
pub(crate) const TOKEN: &str = "the token of a test";

/// The server runs for as long as the process is kept. The client has the token, if it needs one.
pub(crate) fn serve(db: &Db, options: &str) -> (Running, Client) {
    let mut command =
        db.command(&format!("serve --http 0 --no-propagation --no-notifications {options}"));
    command.env("AQ_TOKEN", TOKEN);
    let mut process = Running::of(command);
    let client = Client::listening(&process.next_line());
    let is_open = options.contains("--allow-anonymous");
    (process, if is_open { client } else { client.logged_in("", TOKEN) })
}

pub(crate) fn add_user(db: &Db, name_and_options: &str, grants: &[&str]) {
    lines(db.feed(&format!("user add {name_and_options}"), PASSWORD));
    grants.iter().for_each(|grant| drop(db.ok(&format!("user grant {grant}"))));
}

#[track_caller]
pub(crate) fn eventually<T>(mut look: impl FnMut() -> Option<T>) -> T {
    let mut found = None;
    until("it happens", || {
        found = look();
        found.is_some()
    });
    found.unwrap()
}

/// One field of each item of a JSON array.
#[track_caller]
pub(crate) fn column(items: &Value, field: &str) -> Value {
    items.as_array().unwrap().iter().map(|item| item[field].clone()).collect()
}

pub(crate) fn receipts(deliveries: &Value) -> Value {
    json!({"receipts": column(deliveries, "receipt")})
}

#[derive(Clone)]
pub(crate) struct Client {
    pub(crate) address: String,
    headers: Vec<(&'static str, String)>,
}

impl Client {
    pub(crate) fn at(address: &str) -> Self {
        Self { address: address.to_owned(), headers: vec![("host", address.to_owned())] }
    }

    /// For the address in the line that a server prints.
    pub(crate) fn listening(line: &str) -> Self {
        Self::at(line.strip_prefix("http listening on http").unwrap().split_once("://").unwrap().1)
    }

    pub(crate) fn without_login(&self) -> Self {
        Self::at(&self.address)
    }

    pub(crate) fn with(&self, name: &'static str, value: &str) -> Self {
        let mut client = self.clone();
        client.headers.retain(|(known, _)| *known != name);
        client.headers.push((name, value.to_owned()));
        client
    }

    pub(crate) fn logged_in(&self, user: &str, password: &str) -> Self {
        let login = base64::engine::general_purpose::STANDARD.encode(format!("{user}:{password}"));
        self.with("authorization", &format!("Basic {login}"))
    }

    pub(crate) fn user(&self, user: &str) -> Self {
        self.logged_in(user, PASSWORD)
    }

    pub(crate) fn connect(&self) -> TcpStream {
        let socket = TcpStream::connect(&self.address).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket
    }

    /// Sends `METHOD /path`, and leaves the answer unread.
    pub(crate) fn start(&self, line: &str, body: impl AsRef<[u8]>) -> TcpStream {
        let mut head = format!("{line} HTTP/1.1\r\nconnection: close\r\n");
        if !self
            .headers
            .iter()
            .any(|(name, _)| matches!(*name, "content-length" | "transfer-encoding"))
        {
            head += &format!("content-length: {}\r\n", body.as_ref().len());
        }
        head.extend(self.headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")));
        let mut socket = self.connect();
        socket.write_all(&[head.as_bytes(), b"\r\n", body.as_ref()].concat()).unwrap();
        socket
    }

    pub(crate) fn send(&self, line: &str, body: impl AsRef<[u8]>) -> Reply {
        Reply::read(self.start(line, body))
    }

    pub(crate) fn call(&self, line: &str) -> Reply {
        self.send(line, "")
    }

    pub(crate) fn json(&self, line: &str, body: Value) -> Reply {
        self.send(line, body.to_string())
    }
}

#[derive(Debug)]
#[must_use]
pub(crate) struct Reply {
    pub(crate) status: u16,
    head: String,
    pub(crate) text: String,
}

impl Reply {
    pub(crate) fn read(mut socket: TcpStream) -> Self {
        let mut all = String::new();
        socket.read_to_string(&mut all).unwrap();
        let (head, text) = all.split_once("\r\n\r\n").unwrap();
        Self { status: head[9..12].parse().unwrap(), head: head.to_owned(), text: text.to_owned() }
    }

    pub(crate) fn header(&self, name: &str) -> Option<&str> {
        self.head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
    }

    /// The JSON of an answer that must be a success.
    #[track_caller]
    pub(crate) fn ok(&self) -> Value {
        assert!(matches!(self.status, 200..300), "{self:?}");
        if self.text.is_empty() { Value::Null } else { serde_json::from_str(&self.text).unwrap() }
    }

    #[track_caller]
    pub(crate) fn fails(&self, status: u16, kind: &str, cause: &str) -> Value {
        assert_eq!(self.status, status, "{self:?}");
        let problem: Value = serde_json::from_str(&self.text).unwrap();
        assert_eq!(problem["kind"], kind, "{self:?}");
        assert!(problem["cause"].as_str().unwrap().contains(cause), "{self:?}");
        problem
    }
}
