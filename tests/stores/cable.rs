//! A way to a server that a test can lead elsewhere, or make silent as a dead machine is.

use std::sync::{Arc, Mutex};

use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use url::Url;

#[derive(Clone, Copy)]
pub(crate) enum End {
    Port(u16),
    /// Takes connections and never answers.
    Silence,
    /// Closes them at once.
    Nothing,
}

pub(crate) struct Cable {
    pub(crate) port: u16,
    end: Arc<Mutex<End>>,
    silencer: watch::Sender<()>,
    _accepting: JoinSet<()>,
}

impl Cable {
    pub(crate) async fn to(end: End) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let port = listener.local_addr().unwrap().port();
        let (end, silencer) = (Arc::new(Mutex::new(end)), watch::Sender::new(()));
        let (shared, signal, mut accepting) = (end.clone(), silencer.clone(), JoinSet::new());
        accepting.spawn(async move {
            let mut joined = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                joined.spawn(join(client, *shared.lock().unwrap(), signal.subscribe()));
            }
        });
        Self { port, end, silencer, _accepting: accepting }
    }

    /// For new connections only.
    pub(crate) fn lead_to(&self, end: End) {
        *self.end.lock().unwrap() = end;
    }

    /// The server sees the open connections end, but their clients never hear of it.
    pub(crate) fn silence_open_connections(&self) {
        self.silencer.send_replace(());
    }
}

async fn join(mut client: TcpStream, end: End, mut silenced: watch::Receiver<()>) {
    match end {
        End::Nothing => return,
        End::Silence => {}
        End::Port(port) => {
            let Ok(mut server) = TcpStream::connect(("127.0.0.1", port)).await else { return };
            client.set_nodelay(true).and(server.set_nodelay(true)).ok();
            tokio::select! {
                biased;
                _ = silenced.changed() => {}
                _ = copy_bidirectional(&mut client, &mut server) => return,
            }
        }
    }
    std::future::pending().await
}

/// `url` with these ports of this machine for its hosts.
pub(crate) fn through(url: &Url, ports: &[u16]) -> String {
    let hosts: Vec<_> = ports.iter().map(|port| format!("127.0.0.1:{port}")).collect();
    format!("{}{}{}", &url[..url::Position::BeforeHost], hosts.join(","), url.path())
}
