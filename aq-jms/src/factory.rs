use std::marker::PhantomData;
use std::sync::Arc;

use aq_core::ext::{clone_fields, opaque_debug, scheme_in};
use aq_core::transform::Transformer;
use aq_core::{AnyConnection, Aq, Config};

use crate::connection::Connection;
use crate::connection_state::ConnectionState;
use crate::context::Context;
use crate::error::Result;
use crate::lifecycle::current_runtime;
use crate::local::LocalProvider;
use crate::names::check_client_id;
use crate::provider::{ConnectionSpec, Provider, Schemes};
use crate::session_state::SessionMode;
use crate::transforms::Transforms;

/// The way into the JMS API, on a database or a broker. Clones are cheap.
///
/// ```
/// # use aq_jms::*;
/// # async fn example(aq: aq_core::Aq) -> Result<()> {
/// let connection = ConnectionFactory::new(aq).with_client_id("shop").create_connection().await?;
/// let session = connection.create_session(SessionMode::ClientAcknowledge).await?;
/// connection.start().await?;
/// # Ok(()) }
/// ```
pub struct ConnectionFactory<C: ?Sized = AnyConnection> {
    provider: Arc<dyn Provider>,
    spec: ConnectionSpec,
    transforms: Transforms,
    connection_type: PhantomData<fn(&mut C)>,
}

opaque_debug!(ConnectionFactory<C: ?Sized>);
clone_fields!(ConnectionFactory<C: ?Sized> { provider, spec, transforms, connection_type });

impl ConnectionFactory {
    /// A factory on the database or the broker that `url` names, which must be reachable now.
    ///
    /// The URL is `sqlite:FILE`, `postgres://…` or `memory:`. With the feature `amqp` it may also be
    /// `amqp://[USER:PASSWORD@]HOST[:PORT][,HOST[:PORT]…]`, or the same with `amqps` for TLS.
    ///
    /// ```
    /// # use aq_jms::*;
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<()> {
    /// let context = ConnectionFactory::connect("memory:").await?.create_context().await?;
    /// context.create_producer().send(Queue::new("jobs"), "sweep the yard").await?;
    /// # context.close().await }
    /// ```
    pub async fn connect(url: &str) -> Result<Self> {
        let scheme = scheme_in(url).unwrap_or_default();
        let registered = inventory::iter::<Schemes>().find(|all| all.names.contains(&&*scheme));
        match registered.map(|schemes| schemes.open) {
            Some(open) => Ok(Self::on(open(url.to_owned()).await?)),
            None if matches!(&*scheme, "amqp" | "amqps") => {
                let text = "a connection to a broker needs the feature \"amqp\"";
                Err(aq_core::Error::new(aq_core::ErrorKind::Unsupported, text).into())
            }
            None => Ok(Self::new(Config::default().connect(url).await?)),
        }
    }
}

impl<C: ?Sized> ConnectionFactory<C> {
    /// A factory whose connections all use this client of a database.
    pub fn new(aq: Aq<C>) -> Self {
        Self::on(Arc::new(LocalProvider(aq.erased())))
    }

    fn on(provider: Arc<dyn Provider>) -> Self {
        let spec = ConnectionSpec { client_id: None, creates_destinations: true };
        Self { provider, spec, transforms: Transforms::default(), connection_type: PhantomData }
    }

    /// Gives its connections a client id of up to 128 characters, whose case counts.
    ///
    /// Only one connection to the provider can have it at a time; creating another is an
    /// [`InvalidClientId`](crate::ErrorKind::InvalidClientId) error. The id of a process that
    /// died is free within the lease time.
    #[must_use]
    pub fn with_client_id(mut self, id: impl Into<String>) -> Self {
        self.spec.client_id = Some(id.into());
        self
    }

    /// Sets whether a queue or topic that does not exist is created when it is first used, as it
    /// is by default. If not, using it is an
    /// [`InvalidDestination`](crate::ErrorKind::InvalidDestination) error. A broker decides that by
    /// its own settings, so there `false` makes a connection
    /// [`Unsupported`](crate::ErrorKind::Unsupported).
    #[must_use]
    pub fn with_auto_create(mut self, creates: bool) -> Self {
        self.spec.creates_destinations = creates;
        self
    }

    /// Gives a transformation a name, in any case, for its [producers](crate::Producer::with_transform),
    /// [consumers](crate::calls::CreateConsumer::transform) and browsers. It runs in this process,
    /// so it works with a broker too, and it hides a stored one of the same name.
    ///
    /// [`Config::compile_transform`] makes one of a pipeline.
    #[must_use]
    pub fn with_transform(mut self, name: &str, transformer: Transformer) -> Self {
        self.transforms.insert(name, transformer);
        self
    }

    /// A connection for the classic API. It delivers nothing until it is started.
    pub async fn create_connection(&self) -> Result<Connection<C>> {
        let (runtime, client_id) = (current_runtime()?, self.spec.client_id.clone());
        client_id.as_deref().map(check_client_id).transpose()?;
        let provider = self.provider.connect(&self.spec).await?;
        let state = ConnectionState::new(runtime, provider, client_id, self.transforms.clone());
        Ok(Connection { state, connection_type: PhantomData })
    }

    /// A context for the simplified API, which acknowledges automatically.
    pub async fn create_context(&self) -> Result<Context<C>> {
        self.create_context_with(SessionMode::AutoAcknowledge).await
    }

    /// A context in another mode.
    pub async fn create_context_with(&self, mode: SessionMode) -> Result<Context<C>> {
        Context::new(self.create_connection().await?, mode).await
    }
}
