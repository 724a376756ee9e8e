//! The servers' certificate and key, which follow their files.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use rustls::ServerConfig;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use tokio::sync::watch;

use crate::diagnostics;
use crate::exit::{Exit, Outcome};

/// The files are read whole each time, since a renewal may swap a link or keep a file's time.
const LOOK_EVERY: Duration = Duration::from_secs(1);

/// Reads PEM files: the server's certificate with any intermediates after it, and its private key.
/// New connections get whatever usable pair the files held last.
pub(crate) async fn server_config(cert: PathBuf, key: PathBuf) -> Outcome<Arc<ServerConfig>> {
    #[allow(deprecated, reason = "sqlx uses ring too, and one provider is enough to build")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let files = Files { cert, key, provider: provider.clone() };
    let content = files.read().await.map_err(Exit::failed)?;
    let (renewals, current) = watch::channel(files.parse(&content).map_err(Exit::failed)?);
    let builder =
        ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let builder = builder.map_err(Exit::failed)?.with_no_client_auth();
    tokio::spawn(files.follow(content, renewals));
    Ok(Arc::new(builder.with_cert_resolver(Arc::new(Current(current)))))
}

#[derive(Debug)]
struct Current(watch::Receiver<Arc<CertifiedKey>>);

impl ResolvesServerCert for Current {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(self.0.borrow().clone())
    }
}

struct Files {
    cert: PathBuf,
    key: PathBuf,
    provider: Arc<CryptoProvider>,
}

#[derive(PartialEq)]
struct Content {
    cert: Vec<u8>,
    key: Vec<u8>,
}

impl Files {
    /// A renewal writes two files, so a pair that does not fit is reported and waited out.
    async fn follow(self, first: Content, renewals: watch::Sender<Arc<CertifiedKey>>) {
        let mut last = Ok(first);
        while !renewals.is_closed() {
            tokio::time::sleep(LOOK_EVERY).await;
            let content = self.read().await;
            if content == last {
                continue;
            }
            match content.as_ref().map_err(String::clone).and_then(|new| self.parse(new)) {
                Ok(renewed) => {
                    renewals.send_replace(renewed);
                    let file = self.cert.display();
                    diagnostics::note(format_args!("now serving the certificate in {file}"));
                }
                Err(fault) => {
                    diagnostics::note(format_args!(
                        "warning: keeping the old certificate: {fault}"
                    ));
                }
            }
            last = content;
        }
    }

    async fn read(&self) -> Result<Content, String> {
        let (cert, key) = tokio::join!(tokio::fs::read(&self.cert), tokio::fs::read(&self.key));
        Ok(Content {
            cert: cert.map_err(|error| unreadable("certificate", &self.cert, error))?,
            key: key.map_err(|error| unreadable("private key", &self.key, error))?,
        })
    }

    /// Also checks that the key is the certificate's.
    fn parse(&self, content: &Content) -> Result<Arc<CertifiedKey>, String> {
        let Self { cert, key, provider } = self;
        let chain =
            chain_in(&content.cert).map_err(|error| unreadable("certificate", cert, error))?;
        let private = PrivateKeyDer::from_pem_slice(&content.key);
        let private = private.map_err(|error| unreadable("private key", key, error))?;
        let unusable =
            |error| format!("cannot use {} with {}: {error}", cert.display(), key.display());
        CertifiedKey::from_der(chain, private, provider).map(Arc::new).map_err(unusable)
    }
}

fn chain_in(pem: &[u8]) -> Result<Vec<CertificateDer<'static>>, pem::Error> {
    let chain: Vec<_> = CertificateDer::pem_slice_iter(pem).collect::<Result<_, _>>()?;
    if chain.is_empty() { Err(pem::Error::NoItemsFound) } else { Ok(chain) }
}

fn unreadable(what: &str, path: &Path, error: impl std::fmt::Display) -> String {
    format!("cannot read a PEM {what} from {}: {error}", path.display())
}
