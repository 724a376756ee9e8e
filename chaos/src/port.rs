//! A port that stays the run's own while its listener is dead.

use std::net::{Ipv4Addr, SocketAddr};

use tokio::net::TcpSocket;

use crate::Result;

/// The socket is bound and never listens. So the system gives the port to nobody who asks for a free
/// one, and yet a listener can bind it by its number.
pub(crate) struct Port {
    _socket: TcpSocket,
    pub(crate) address: SocketAddr,
}

impl Port {
    pub(crate) fn reserve() -> Result<Self> {
        let socket = TcpSocket::new_v4()?;
        socket.set_reuseaddr(true)?;
        socket.bind((Ipv4Addr::LOCALHOST, 0).into())?;
        Ok(Self { address: socket.local_addr()?, _socket: socket })
    }
}
