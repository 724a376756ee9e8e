//! Carries sqlx's connections over TLS that AQ sets up itself.
//!
//! sqlx always adds the system's authorities to `sslrootcert`, and takes no stream or verifier from
//! its caller. So it connects to a Unix socket of this process, and a task passes each connection's
//! bytes on. Nothing is sent to the server before its certificate has been checked.
//!
//! The tunnel may present a client certificate, so no other user must get in. On Linux the socket is
//! abstract, which needs no writable folder, and admits only this process. Elsewhere it is in a
//! folder that only this user can enter.

use std::fs::DirBuilder;
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use aq_model::{Error, ErrorKind, Result};
use rustls::pki_types::ServerName;
use sqlx::postgres::{PgConnectOptions, PgSslMode};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, copy, split};
use tokio::net::{TcpStream, UnixListener, UnixStream};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::trust::Trust;
use super::{TUNNEL, Tls};
use crate::addresses::bad_url;

const SSL_REQUEST: [u8; 8] = [0, 0, 0, 8, 4, 210, 22, 47];
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// Gives options that lead through a new tunnel to where `options` lead.
pub(super) fn open(
    tls: &Tls,
    roots: &Path,
    options: PgConnectOptions,
) -> Result<(PgConnectOptions, DropGuard)> {
    let host = options.get_host().trim_matches(['[', ']']).to_owned();
    let server = Server {
        address: tls.setting("hostaddr", "PGHOSTADDR").unwrap_or_else(|| host.clone()),
        port: options.get_port(),
        name: host.try_into().map_err(|_| bad_url("its host is not a name that TLS can check"))?,
        trust: Trust::new(tls, roots)?,
    };
    server.trust.load()?;
    let entrance = Entrance::bind(server.port, cfg!(target_os = "linux")).map_err(|error| {
        let text = format!("cannot make the local socket that sslrootcert needs: {error}");
        Error::new(ErrorKind::Unavailable, text)
    })?;
    let options = options.socket(&entrance.folder).ssl_mode(PgSslMode::Disable);
    let closed = CancellationToken::new();
    tokio::spawn(closed.clone().run_until_cancelled_owned(entrance.serve(Arc::new(server))));
    Ok((options, closed.drop_guard()))
}

struct Entrance {
    listener: UnixListener,
    /// sqlx adds the socket's name to this.
    folder: PathBuf,
    is_abstract: bool,
}

impl Entrance {
    fn bind(port: u16, is_abstract: bool) -> io::Result<Self> {
        // Short, since a socket's whole path has about 100 bytes.
        let name = format!("{TUNNEL}-{:x}", uuid::Uuid::new_v4().as_u64_pair().1);
        let folder = match is_abstract {
            true => PathBuf::from(format!("\0{name}")),
            false => std::env::temp_dir().join(name),
        };
        if !is_abstract {
            DirBuilder::new().mode(0o700).create(&folder)?;
        }
        let listener = UnixListener::bind(folder.join(format!(".s.PGSQL.{port}")))?;
        Ok(Self { listener, folder, is_abstract })
    }

    async fn serve(self, server: Arc<Server>) {
        loop {
            match self.listener.accept().await {
                Ok((client, _)) if self.admits(&client, std::process::id()) => {
                    tokio::spawn(relay(client, server.clone()));
                }
                Ok(_) => {}
                // The process may be out of files.
                Err(_) => tokio::time::sleep(ACCEPT_PAUSE).await,
            }
        }
    }

    fn admits(&self, client: &UnixStream, own_process: u32) -> bool {
        let process = || u32::try_from(client.peer_cred().ok()?.pid()?).ok();
        !self.is_abstract || process() == Some(own_process)
    }
}

impl Drop for Entrance {
    fn drop(&mut self) {
        if !self.is_abstract {
            std::fs::remove_dir_all(&self.folder).ok();
        }
    }
}

struct Server {
    address: String,
    port: u16,
    name: ServerName<'static>,
    trust: Trust,
}

impl Server {
    /// Returns once the server has begun to answer, since it may still reject a client certificate.
    async fn connect(&self, startup: &[u8]) -> io::Result<BufReader<TlsStream<TcpStream>>> {
        // The files are read for each connection, so that a renewed one is noticed.
        let trust = self.trust.clone();
        let config = tokio::task::spawn_blocking(move || trust.load()).await?;
        let connector = TlsConnector::from(Arc::new(config.map_err(io::Error::other)?));
        let mut socket = TcpStream::connect((&*self.address, self.port)).await?;
        socket.set_nodelay(true)?;
        socket.write_all(&SSL_REQUEST).await?;
        if socket.read_u8().await? != b'S' {
            return Err(io::Error::other("server does not support TLS"));
        }
        let mut stream = BufReader::new(connector.connect(self.name.clone(), socket).await?);
        stream.write_all(startup).await?;
        stream.flush().await?;
        stream.fill_buf().await?;
        Ok(stream)
    }
}

async fn relay(mut client: UnixStream, server: Arc<Server>) -> io::Result<()> {
    let length = client.read_u32().await?;
    let mut startup = length.to_be_bytes().to_vec();
    (&mut client).take(length.saturating_sub(4).into()).read_to_end(&mut startup).await?;
    let connected = tokio::select! {
        connected = server.connect(&startup) => connected,
        // The client says nothing before it has an answer, so it has given up.
        _ = client.read_u8() => return Ok(()),
    };
    let (mut from_server, mut to_server) = match connected {
        Ok(stream) => split(stream),
        Err(error) => return client.write_all(&error_response(&error)).await,
    };
    let (mut from_client, mut to_client) = client.split();
    // Either end closes both, or a silent server would keep this task for good.
    tokio::select! {
        sent = copy(&mut from_client, &mut to_server) => sent.map(drop),
        received = copy(&mut from_server, &mut to_client) => received.map(drop),
    }
}

/// Reports a failure to connect as a server would.
fn error_response(error: &io::Error) -> Vec<u8> {
    // A pool keeps trying after "cannot connect now", as it does after a refused connection.
    let code = if error.kind() == io::ErrorKind::ConnectionRefused { "57P03" } else { "08001" };
    let text = error.to_string().replace('\0', "");
    let fields = format!("SFATAL\0VFATAL\0C{code}\0M{text}\0R{TUNNEL}\0\0");
    let length = u32::try_from(fields.len() + 4).unwrap_or(u32::MAX);
    [&b"E"[..], &length.to_be_bytes(), fields.as_bytes()].concat()
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::MetadataExt;

    use super::*;

    async fn client_of(entrance: &Entrance) -> io::Result<UnixStream> {
        let _own_end = UnixStream::connect(entrance.folder.join(".s.PGSQL.1")).await?;
        Ok(entrance.listener.accept().await?.0)
    }

    #[cfg(target_os = "linux")]
    #[tokio::test]
    async fn an_abstract_socket_admits_one_process() -> io::Result<()> {
        let entrance = Entrance::bind(1, true)?;
        let client = client_of(&entrance).await?;
        assert!(entrance.admits(&client, std::process::id()));
        assert!(!entrance.admits(&client, std::process::id() + 1));
        Ok(())
    }

    #[tokio::test]
    async fn a_sockets_folder_is_private_and_goes_with_it() -> io::Result<()> {
        let entrance = Entrance::bind(1, false)?;
        let folder = entrance.folder.clone();
        assert!(entrance.admits(&client_of(&entrance).await?, std::process::id()));
        assert_eq!(folder.metadata()?.mode() & 0o777, 0o700);
        drop(entrance);
        assert!(!folder.exists());
        Ok(())
    }
}
