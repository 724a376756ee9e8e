//! The servers' certificate and key.

use std::path::Path;
use std::sync::Arc;

use rustls::ServerConfig;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::exit::{Exit, Outcome};

/// Reads PEM files: the server's certificate with any intermediates after it, and its private key.
pub(crate) fn server_config(cert: &Path, key: &Path) -> Outcome<Arc<ServerConfig>> {
    let chain = read_chain(cert).map_err(|error| unreadable("certificate", cert, error))?;
    let private = PrivateKeyDer::from_pem_file(key);
    let private = private.map_err(|error| unreadable("private key", key, error))?;
    #[allow(deprecated, reason = "sqlx uses ring too, and one provider is enough to build")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, private));
    config.map(Arc::new).map_err(|error| {
        Exit::failed(format!("cannot use {} with {}: {error}", cert.display(), key.display()))
    })
}

fn read_chain(path: &Path) -> Result<Vec<CertificateDer<'static>>, pem::Error> {
    let chain: Vec<_> = CertificateDer::pem_file_iter(path)?.collect::<Result<_, _>>()?;
    if chain.is_empty() { Err(pem::Error::NoItemsFound) } else { Ok(chain) }
}

fn unreadable(what: &str, path: &Path, error: pem::Error) -> Exit {
    Exit::failed(format!("cannot read a PEM {what} from {}: {error}", path.display()))
}
