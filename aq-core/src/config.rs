use std::any::TypeId;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use aq_memory::MemoryStore;
use aq_model::{Error, Limits, Result};
use aq_store::Store;
use futures::future::BoxFuture;
use futures::{FutureExt, TryFutureExt};

use crate::connector::Connector;
use crate::connector::registry::{Connectors, scheme_in};
use crate::trace::TraceBridge;
use crate::transformation::context::Registry;
use crate::transformation::{Transform, TransformKind};

/// How one client behaves. Nothing here is stored in the database.
///
/// ```
/// # use aq_core::*;
/// # use std::time::Duration;
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<()> {
/// let aq = Config::default().lease_time(Duration::from_secs(10)).connect("memory:").await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Config {
    pub(crate) limits: Limits,
    pub(crate) lease_time: Duration,
    pub(crate) poll_interval: Duration,
    pub(crate) flow_control_wait: Duration,
    pub(crate) judges_unchecked: bool,
    pub(crate) registry: Registry,
    pub(crate) trace_bridge: Option<Arc<dyn TraceBridge>>,
    pub(crate) connectors: Connectors,
    schemes: BTreeMap<String, (Opener, ConnectionType)>,
    /// That of the store which a client was started on.
    pub(crate) connection: Option<ConnectionType>,
}

/// What a store's connections are, for a handle that has forgotten.
#[derive(Clone, Copy)]
pub(crate) struct ConnectionType {
    pub(crate) id: TypeId,
    pub(crate) name: &'static str,
}

impl ConnectionType {
    pub(crate) fn of<C: 'static>() -> Self {
        Self { id: TypeId::of::<C>(), name: std::any::type_name::<C>() }
    }
}

type Opener = Arc<dyn Fn(String) -> BoxFuture<'static, Result<Arc<dyn Store>>> + Send + Sync>;

/// Adds to every default [`Config`]. The facade registers its stores and transformations this way.
#[derive(Debug)]
pub struct Defaults(pub fn(Config) -> Config);

inventory::collect!(Defaults);

/// Has a connector check the definitions of its links. A runner serves them only if it is given one.
pub fn checking_links(mut config: Config, connector: impl Connector) -> Config {
    config.connectors.add_checking(connector);
    config
}

/// Marks a scheme as that of one of AQ's own connectors, so that a program without it can define
/// such links.
pub fn with_broker_scheme(mut config: Config, scheme: &str) -> Config {
    config.connectors.add_scheme(scheme);
    config
}

/// Leaves unchecked copies to consumers, for a test that needs them to stay.
pub fn without_judge(mut config: Config) -> Config {
    config.judges_unchecked = false;
    config
}

impl Default for Config {
    fn default() -> Self {
        let bare = Self {
            limits: Limits::default(),
            lease_time: Duration::from_secs(30),
            poll_interval: Duration::from_secs(5),
            flow_control_wait: Duration::from_secs(5),
            judges_unchecked: true,
            registry: Registry::default(),
            trace_bridge: None,
            connectors: Connectors::default(),
            schemes: BTreeMap::new(),
            connection: None,
        };
        let bare = bare.scheme("memory", |url| async move { MemoryStore::from_url(&url) });
        inventory::iter::<Defaults>().fold(bare, |config, defaults| defaults.0(config))
    }
}

impl Config {
    /// Replaces the limits on input.
    #[must_use]
    pub fn limits(mut self, limits: Limits) -> Self {
        self.limits = limits;
        self
    }

    /// How soon this client's messages return if it dies: 30 s by default, and at least 100 ms.
    ///
    /// It puts no limit on a handler, because leases are renewed while the process lives.
    #[must_use]
    pub fn lease_time(mut self, lease_time: Duration) -> Self {
        self.lease_time = lease_time;
        self
    }

    /// How often a waiting consumer looks at its queue although nothing has woken it: 5 s by default.
    #[must_use]
    pub fn poll_interval(mut self, interval: Duration) -> Self {
        self.poll_interval = interval;
        self
    }

    /// How long a buffered send waits for room before it fails: 5 s by default.
    #[must_use]
    pub fn flow_control_wait(mut self, wait: Duration) -> Self {
        self.flow_control_wait = wait;
        self
    }

    /// Registers a kind of transformation. It replaces any other of the same name.
    #[must_use]
    pub fn transform_kind(mut self, kind: Arc<dyn TransformKind>) -> Self {
        self.registry.kinds.retain(|known| known.name() != kind.name());
        self.registry.kinds.push(kind);
        self
    }

    /// Registers the Rust function that pipelines call by this name, in any case. It replaces any
    /// other of the same name.
    #[must_use]
    pub fn transform_function(mut self, name: &str, function: impl Transform) -> Self {
        self.registry.functions.insert(aq_model::name::fold(name), Arc::new(function));
        self
    }

    /// Registers an extension function, named `{uri}local`, for the stylesheets of transformations.
    /// It runs on a blocking thread, and replaces any other of the same name.
    #[cfg(feature = "xml")]
    #[must_use]
    pub fn xslt_function(
        mut self,
        name: &str,
        function: impl for<'a> Fn(&[aq_xml::Value<'a>]) -> aq_xml::FunctionResult<'a>
        + Send
        + Sync
        + 'static,
    ) -> Self {
        self.registry.xslt_functions.insert(name.to_owned(), Arc::new(function));
        self
    }

    /// Has messages carry the traces of this system, in place of any other.
    #[must_use]
    pub fn trace_bridge(mut self, bridge: impl TraceBridge) -> Self {
        self.trace_bridge = Some(Arc::new(bridge));
        self
    }

    /// Registers the function that opens URLs which start with `scheme` and a colon.
    #[must_use]
    pub fn scheme<S, F>(
        mut self,
        scheme: &str,
        open: impl Fn(String) -> F + Send + Sync + 'static,
    ) -> Self
    where
        S: Store,
        F: Future<Output = Result<S>> + Send + 'static,
    {
        let opener = move |url| open(url).map_ok(|store| Arc::new(store) as Arc<dyn Store>).boxed();
        let connection = ConnectionType::of::<S::Connection>();
        self.schemes.insert(scheme.to_ascii_lowercase(), (Arc::new(opener), connection));
        self
    }

    /// Registers the connector for the links with its schemes, in place of any other. It checks their
    /// definitions, and each of the client's runners serves them.
    #[must_use]
    pub fn connector(mut self, connector: impl Connector) -> Self {
        self.connectors.add_serving(connector);
        self
    }

    pub(crate) fn opener(&self, url: &str) -> Result<Opener> {
        Ok(self.scheme_of(url)?.0)
    }

    pub(crate) fn scheme_of(&self, url: &str) -> Result<(Opener, ConnectionType)> {
        let open = scheme_in(url).and_then(|scheme| self.schemes.get(&scheme));
        open.cloned().ok_or_else(|| unknown_scheme(url, self.schemes.keys()))
    }

    /// Fails unless the URL is that of a database or a broker that this client knows.
    pub(crate) fn check_link_scheme(&self, url: &str) -> Result<()> {
        if self.connectors.knows(url) || self.scheme_of(url).is_ok() {
            return Ok(());
        }
        let error = unknown_scheme(url, self.schemes.keys().chain(self.connectors.schemes()));
        Err(error.with_advice("any other broker needs its connector in the client's `Config`"))
    }

    pub(crate) fn check(&self) -> Result<()> {
        const DAY: Duration = Duration::from_secs(86_400);
        if !(Duration::from_millis(100)..=DAY).contains(&self.lease_time) {
            let lease_time = self.lease_time;
            return Err(Error::invalid(format!(
                "the lease time is {lease_time:?}; it must be from 100 ms to one day"
            )));
        }
        if !(Duration::from_millis(1)..=DAY).contains(&self.poll_interval) {
            return Err(Error::invalid("the poll interval must be from 1 ms to one day"));
        }
        Ok(())
    }

    /// How long the far end of a link may be silent.
    pub(crate) fn time_limit(&self) -> Duration {
        (self.lease_time * 2).max(Duration::from_secs(10))
    }

    /// How long a heartbeat or a turn holds. The last fifth of the lease time is for another client to
    /// notice a lapse.
    pub(crate) fn ttl(&self) -> Duration {
        self.lease_time * 4 / 5
    }

    /// How often the time manager runs.
    pub(crate) fn tick(&self) -> Duration {
        (self.lease_time / 10).min(Duration::from_secs(1))
    }
}

fn unknown_scheme<'a>(url: &str, known: impl Iterator<Item = &'a String>) -> Error {
    let fault = scheme_in(url)
        .map_or("has no scheme".to_owned(), |scheme| format!("has the unknown scheme {scheme:?}"));
    let known = Vec::from_iter(known.map(|scheme| format!("{scheme}:"))).join(", ");
    Error::invalid(format!("the URL {fault}; it must start with one of {known}"))
}

impl fmt::Debug for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kinds: Vec<&str> = self.registry.kinds.iter().map(|kind| kind.name()).collect();
        f.debug_struct("Config")
            .field("limits", &self.limits)
            .field("lease_time", &self.lease_time)
            .field("poll_interval", &self.poll_interval)
            .field("flow_control_wait", &self.flow_control_wait)
            .field("transform_kinds", &kinds)
            .field("transform_functions", &self.registry.functions.keys())
            .field("schemes", &self.schemes.keys())
            .field("connectors", &Vec::from_iter(self.connectors.schemes()))
            .finish()
    }
}
