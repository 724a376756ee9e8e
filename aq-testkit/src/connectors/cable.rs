use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard};

/// A way to a server on this machine that a test can break. It keeps its port when the server gets
/// another.
#[derive(Debug)]
pub struct Cable {
    port: u16,
    state: Arc<Mutex<State>>,
}

#[derive(Debug, Default)]
struct State {
    target: u16,
    is_cut: bool,
    is_deaf: bool,
    is_dumb: bool,
    has_lost: bool,
    /// The bytes from the client after which answers are lost.
    deafening_request: Option<&'static [u8]>,
    /// How many more bytes pass before it is cut.
    allowance: Option<usize>,
    sockets: Vec<TcpStream>,
}

impl Cable {
    /// Listens on a free port of 127.0.0.1, and passes each connection on to `port` there.
    pub fn to(port: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let cable = Self { port: listener.local_addr().unwrap().port(), state: Arc::default() };
        cable.lead_to(port);
        let state = cable.state.clone();
        std::thread::spawn(move || {
            listener.incoming().flatten().for_each(|client| drop(join(client, &state)))
        });
        cable
    }

    /// The port for clients.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// Mends it, and passes new connections on to this port.
    pub fn lead_to(&self, port: u16) {
        self.state().target = port;
        self.mend();
    }

    /// Ends every connection, and each new one until it is mended.
    pub fn cut(&self) {
        self.state().cut();
    }

    /// Lets new connections through again, with no fault.
    pub fn mend(&self) {
        let mut state = self.state();
        let sockets = std::mem::take(&mut state.sockets);
        *state = State { target: state.target, sockets, ..State::default() };
    }

    /// Until it is mended, what the server says is lost.
    pub fn lose_answers(&self) {
        self.state().is_deaf = true;
    }

    /// From when the client sends these bytes until it is mended, what the server says is lost.
    pub fn lose_answers_after(&self, request: &'static [u8]) {
        self.state().deafening_request = Some(request);
    }

    /// Until it is mended, what the client says is lost.
    pub fn lose_requests(&self) {
        self.state().is_dumb = true;
    }

    /// Cuts it once this many more bytes have passed, in both directions together.
    pub(super) fn cut_after(&self, bytes: usize) {
        self.state().allowance = Some(bytes);
    }

    pub(super) fn is_cut(&self) -> bool {
        self.state().is_cut
    }

    /// Whether it has lost an answer or a request since it was mended.
    pub(super) fn has_lost(&self) -> bool {
        self.state().has_lost
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }
}

impl State {
    fn cut(&mut self) {
        self.is_cut = true;
        self.sockets.drain(..).for_each(|socket| drop(socket.shutdown(Shutdown::Both)));
    }

    /// How many of these bytes pass.
    fn passing(&mut self, bytes: &[u8], is_answer: bool) -> usize {
        let is_among = |request: &[u8]| bytes.windows(request.len()).any(|it| it == request);
        self.is_deaf |= !is_answer && self.deafening_request.is_some_and(is_among);
        let length = bytes.len();
        let is_lost = if is_answer { self.is_deaf } else { self.is_dumb };
        self.has_lost |= is_lost;
        let passing = if is_lost { 0 } else { length.min(self.allowance.unwrap_or(length)) };
        self.allowance = self.allowance.map(|left| left - passing);
        passing
    }
}

fn join(client: TcpStream, shared: &Arc<Mutex<State>>) -> std::io::Result<()> {
    let mut state = shared.lock().unwrap();
    if state.is_cut {
        return Ok(());
    }
    let server = TcpStream::connect(("127.0.0.1", state.target))?;
    for (from, to, is_answer) in [(&client, &server, false), (&server, &client, true)] {
        let (mut from, mut to, state) = (from.try_clone()?, to.try_clone()?, shared.clone());
        to.set_nodelay(true)?;
        std::thread::spawn(move || {
            let mut buffer = vec![0; 64 << 10];
            while let Ok(length @ 1..) = from.read(&mut buffer) {
                let passing = state.lock().unwrap().passing(&buffer[..length], is_answer);
                let written = to.write_all(&buffer[..passing]);
                let mut state = state.lock().unwrap();
                if state.allowance == Some(0) {
                    state.cut();
                }
                if written.is_err() {
                    break;
                }
            }
            to.shutdown(Shutdown::Both).ok();
        });
    }
    state.sockets.extend([client, server]);
    Ok(())
}
