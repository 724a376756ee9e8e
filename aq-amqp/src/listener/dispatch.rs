//! One connection's events, acted on in the order of its frames.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use aq_core::Identity;
use fe2o3_amqp_types::definitions::{AmqpError, ConnectionError, Error};
use fe2o3_amqp_types::performatives::{Attach, Open};
use futures::future::join_all;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::task::AbortOnDropHandle;

use super::Server;
use super::attach::{AttachedLink, Purpose};
use super::client::Client;
use super::conditions::condition;
use super::handshakes::Evicted;
use super::intake::{Intake, Work};
use super::login::sasl_code;
use super::wire::{Token, Wire};
use crate::protocol::{Arrival, Connection, Event, LinkId, Verdict, error};

/// No frame is read while messages of this many bytes wait to be stored.
const WAITING_BYTES: u32 = 4 << 20;
/// How often and how long a stopping listener waits for the outcomes of what it has delivered.
const LAST_CALLS: u32 = 50;
const LAST_CALL: Duration = Duration::from_millis(20);

/// `permit` is the connection's place among the handshakes at first, and then among the open
/// connections.
pub(super) async fn serve(
    server: Arc<Server>,
    stream: impl AsyncRead + AsyncWrite,
    from: SocketAddr,
    mut permit: OwnedSemaphorePermit,
) {
    let wire = Arc::new(Wire::new(server.limits.clone(), server.stop.clone()));
    let dispatching = async {
        if let Some(client) = shake_hands(&server, &wire, from, &mut permit).await? {
            Dispatcher::new(client).run().await;
        }
        // The client that hears of the close may come straight back.
        let permit = Some(permit)
            .filter(|permit| !Arc::ptr_eq(permit.semaphore(), &server.connection_permits));
        if let Some(Error { description: Some(reason), .. }) = wire.with(Connection::closed) {
            tracing::debug!(%from, reason, "closed an AMQP connection");
        }
        Ok::<_, Evicted>(permit)
    };
    let pumping = async {
        wire.pump(stream).await;
        Ok(())
    };
    let stopping = async {
        server.stop.cancelled().await;
        wire.with(Connection::cease_delivering);
        for _ in (0..LAST_CALLS).take_while(|_| wire.with(|c| c.awaits_outcomes())) {
            tokio::time::sleep(LAST_CALL).await;
        }
        let reason = error(ConnectionError::ConnectionForced, "the listener is stopping");
        wire.with(|connection| connection.close_after_input(reason));
        std::future::pending().await
    };
    tokio::select! {
        _ = async { tokio::try_join!(dispatching, pumping) } => {}
        () = stopping => {}
    }
}

/// Gives `None` if the connection is closing instead.
async fn shake_hands(
    server: &Server,
    wire: &Arc<Wire>,
    from: SocketAddr,
    permit: &mut OwnedSemaphorePermit,
) -> Result<Option<Client>, Evicted> {
    let mut identity = None;
    loop {
        match server.handshakes.wait_for(wire.next_event()).await? {
            Event::LogIn(credentials) => {
                let login = server.log_in(credentials, from.ip()).await;
                wire.with(|connection| connection.logged_in(sasl_code(&login)));
                identity = login.ok();
            }
            Event::Open(open) => match open_for(server, wire, from, identity.take(), *open).await {
                Ok((client, own_permit)) => {
                    *permit = own_permit;
                    wire.with(|connection| connection.opened(Ok(())));
                    wire.reset_clock();
                    return Ok(Some(client));
                }
                Err(refusal) => wire.with(|connection| connection.opened(Err(refusal))),
            },
            _ => return Ok(None),
        }
    }
}

async fn open_for(
    server: &Server,
    wire: &Arc<Wire>,
    from: SocketAddr,
    identity: Option<Identity>,
    open: Open,
) -> Result<(Client, OwnedSemaphorePermit), Error> {
    let identity = match identity {
        Some(identity) => identity,
        None => server.log_in(None, from.ip()).await.map_err(condition)?,
    };
    let (peer, permit) = server.admit(open).await?;
    let client = Client {
        wire: wire.clone(),
        label: format!("{} by AMQP from {from}", identity.name().unwrap_or("no user")),
        identity,
        peer,
        grants: Default::default(),
        transaction_room: server.transaction_bytes.into(),
        table: Default::default(),
        holder: Default::default(),
    };
    Ok((client, permit))
}

struct Dispatcher {
    client: Arc<Client>,
    links: HashMap<LinkId, AttachedLink>,
    /// Each session's intake, by channel.
    intakes: HashMap<u16, Intake>,
    room: Arc<Semaphore>,
}

impl Dispatcher {
    fn new(client: Client) -> Self {
        let room = Arc::new(Semaphore::new(WAITING_BYTES as usize));
        Self { client: Arc::new(client), links: HashMap::new(), intakes: HashMap::new(), room }
    }

    async fn run(mut self) {
        let _watcher = AbortOnDropHandle::new(tokio::spawn(self.client.clone().watch()));
        let wire = self.client.wire.clone();
        loop {
            match wire.next_event().await {
                Event::Message(arrival) => self.take_in(arrival).await,
                Event::Verdict(verdict) => self.pass_on(verdict),
                Event::Demand(link) => self.note_demand(link),
                Event::RollbackOnly(id, reason) => {
                    self.client.table.mark_rollback_only(&id, reason)
                }
                // Boxed, so that an idle connection's task stays small.
                Event::Attach(link, attach) => Box::pin(self.attach(link, *attach)).await,
                Event::Detach { link, is_closing } => {
                    let ended = Box::pin(self.detach(link, is_closing)).await;
                    wire.with(|connection| connection.detached(link, ended.err()));
                }
                Event::End(channel) => {
                    self.end(|of| of == channel).await;
                    wire.with(|connection| connection.ended(channel));
                }
                Event::Close | Event::LogIn(_) | Event::Open(_) => break,
            }
        }
        self.end(|_| true).await;
        self.client.peer.close().await;
    }

    fn intake(&mut self, channel: u16) -> &Intake {
        self.intakes.entry(channel).or_insert_with(|| Intake::start(self.client.clone()))
    }

    async fn take_in(&mut self, arrival: Arrival) {
        let link = arrival.ticket.link;
        if let Some(id) = &arrival.transaction {
            self.client.table.note_work(id, link.channel);
        }
        // A message takes more room than its bytes do.
        let size = u32::try_from(arrival.payload.len()).unwrap_or(u32::MAX).saturating_add(512);
        let room = self.room.clone().acquire_many_owned(size.min(WAITING_BYTES)).await;
        let Ok(room) = room else { return };
        let work = match self.links.get(&link).map(|attached| &attached.purpose) {
            Some(Purpose::Producer(route)) => Work::Send(arrival, route.clone(), room),
            Some(Purpose::Coordinator) => Work::Control(arrival, room),
            _ => return,
        };
        self.intake(link.channel).push(work);
    }

    fn pass_on(&mut self, verdict: Verdict<Token>) {
        let link = verdict.ticket.link;
        let attached = self.links.get(&link);
        if let Some(id) = &verdict.transaction {
            self.client.table.note_work(id, link.channel);
            let in_use = attached.and_then(|attached| attached.non_durable.upgrade());
            self.intake(link.channel).push(Work::Enlist(verdict, in_use));
        } else if let Some(Purpose::Consumer(outlet)) = attached.map(|attached| &attached.purpose) {
            outlet.settle(verdict);
        }
    }

    fn note_demand(&self, link: LinkId) {
        match self.links.get(&link).map(|attached| &attached.purpose) {
            Some(Purpose::Consumer(outlet)) => outlet.wake(),
            _ => self.client.wire.with(|connection| {
                if connection.demand(link).is_some() {
                    let text = "to read a subscription, attach with its source";
                    connection.detach(link, error(AmqpError::NotImplemented, text));
                }
            }),
        }
    }

    async fn attach(&mut self, link: LinkId, attach: Attach) {
        let answer = self.client.attach(link, attach).await.map(|(attached, termini)| {
            self.links.insert(link, attached);
            termini
        });
        self.client.wire.with(|connection| connection.attached(link, answer));
    }

    async fn detach(&mut self, link: LinkId, is_closing: bool) -> Result<(), Error> {
        self.client.grants.lock().remove(&link);
        if let Some(intake) = self.intakes.get(&link.channel) {
            intake.leave(link).await;
        }
        match self.links.remove(&link) {
            Some(attached) => attached.end(&self.client, is_closing).await,
            None => Ok(()),
        }
    }

    /// Ends these sessions.
    async fn end(&mut self, is_meant: impl Fn(u16) -> bool) {
        self.client.grants.lock().retain(|link, _| !is_meant(link.channel));
        let intakes = self.intakes.extract_if(|channel, _| is_meant(*channel));
        let intakes = join_all(intakes.map(|(_, intake)| intake.finish()));
        intakes.await;
        // Consumers go first, since a temporary queue that they read may go with another link.
        for is_consumer in [true, false] {
            let links = self.links.extract_if(|link, attached| {
                is_meant(link.channel)
                    && matches!(attached.purpose, Purpose::Consumer(_)) == is_consumer
            });
            let links = join_all(links.map(|(_, attached)| attached.end(&self.client, false)));
            links.await;
        }
    }
}
