//! A proxy that puts the database at a distance.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use url::Url;

/// Gives the URL of a proxy that delays everything by `each_way`. It uses threads, since tokio's
/// timers round up to a millisecond.
pub fn at_a_distance(url: &str, each_way: Duration) -> Result<String> {
    let mut url: Url = url.parse()?;
    let server = *url.socket_addrs(|| None)?.first().context("the URL needs a host and a port")?;
    let listener = TcpListener::bind("127.0.0.1:0")?;
    url.set_host(Some("127.0.0.1"))?;
    url.set_port(Some(listener.local_addr()?.port())).ok().context("the URL takes no port")?;
    thread::spawn(move || -> Result<()> {
        loop {
            let (client, server) = (listener.accept()?.0, TcpStream::connect(server)?);
            for (from, to) in [(client.try_clone()?, server.try_clone()?), (server, client)] {
                thread::spawn(move || relay(from, to, each_way));
            }
        }
    });
    Ok(url.into())
}

fn relay(mut from: TcpStream, mut to: TcpStream, delay: Duration) -> Result<()> {
    to.set_nodelay(true)?;
    let mut buffer = vec![0; 1 << 20];
    while let Ok(length @ 1..) = from.read(&mut buffer) {
        thread::sleep(delay);
        to.write_all(&buffer[..length])?;
    }
    Ok(to.shutdown(Shutdown::Both)?)
}
