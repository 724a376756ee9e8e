//! Opens the console in a browser.
//!
//! Every user of the machine can read a browser's arguments for as long as it runs. So the browser
//! is not given the link with the token, but an address that redirects to that link once.

use std::io;
use std::net::Ipv4Addr;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

const LONGEST_HEAD: u64 = 64 << 10;

/// Ends when the browser has been sent to the link.
pub(super) async fn open(link: &str) -> io::Result<()> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let path = format!("/{}", uuid::Uuid::new_v4().simple());
    open::that_detached(format!("http://{}{path}", listener.local_addr()?))?;
    // A browser may open several connections, and use only one.
    let mut requests = FuturesUnordered::new();
    let mut socket = loop {
        tokio::select! {
            accepted = listener.accept() => requests.push(asking_for(&path, accepted?.0)),
            Some(asked) = requests.next() => if let Some(socket) = asked {
                break socket;
            },
        }
    };
    drop(listener);
    let answer = format!(
        "HTTP/1.1 303 See Other\r\nlocation: {link}\r\ncache-control: no-store\r\n\
         content-length: 0\r\nconnection: close\r\n\r\n"
    );
    socket.write_all(answer.as_bytes()).await
}

/// Reads a request's head, and gives the socket back if the request is for the path.
async fn asking_for(path: &str, mut socket: TcpStream) -> Option<TcpStream> {
    let mut lines = BufReader::new((&mut socket).take(LONGEST_HEAD)).lines();
    let is_for_path = lines.next_line().await.ok()??.starts_with(&format!("GET {path} "));
    while !lines.next_line().await.ok()??.is_empty() {}
    is_for_path.then_some(socket)
}
