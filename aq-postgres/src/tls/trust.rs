//! The TLS configuration that trusts only the authorities in one file.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use aq_model::{Error, ErrorKind, Result};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
};
use sqlx::postgres::PgSslMode;

use super::{Tls, default_file};
use crate::addresses::bad_url;

#[derive(Clone)]
pub(super) struct Trust {
    roots: PathBuf,
    revoked: Option<PathBuf>,
    /// The client's certificate and key.
    identity: Option<(PathBuf, PathBuf)>,
    checks_name: bool,
}

impl Trust {
    pub(super) fn new(tls: &Tls, roots: &Path) -> Result<Self> {
        let file = |name, variable| tls.setting(name, variable).map(PathBuf::from);
        let (certificate, key) = (file("sslcert", "PGSSLCERT"), file("sslkey", "PGSSLKEY"));
        if certificate.is_some() != key.is_some() {
            return Err(bad_url("sslcert and sslkey must be given together"));
        }
        Ok(Self {
            roots: roots.to_owned(),
            revoked: file("sslcrl", "PGSSLCRL").or_else(|| default_file("root.crl")),
            identity: certificate.zip(key),
            checks_name: matches!(tls.mode, PgSslMode::VerifyFull),
        })
    }

    /// Reads the files, so it blocks.
    pub(super) fn load(&self) -> Result<ClientConfig> {
        #[allow(deprecated, reason = "sqlx uses ring too, and one provider is enough to build")]
        let ring = || Arc::new(rustls::crypto::ring::default_provider());
        let provider = CryptoProvider::get_default().cloned().unwrap_or_else(ring);
        let verifier = Arc::new(self.verifier(provider.clone())?);
        let config = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(|error| unusable("the TLS provider", error))?
            .dangerous()
            .with_custom_certificate_verifier(verifier);
        let Some((certificate, key)) = &self.identity else {
            return Ok(config.with_no_client_auth());
        };
        let key: PrivateKeyDer = read("sslkey", key)?.remove(0);
        let config = config.with_client_auth_cert(read("sslcert", certificate)?, key);
        config.map_err(|error| unusable("sslcert with sslkey", error))
    }

    fn verifier(&self, provider: Arc<CryptoProvider>) -> Result<Verifier> {
        let certificates: Vec<CertificateDer> = read("sslrootcert", &self.roots)?;
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates.iter().cloned());
        let revoked = self.revoked.as_deref().map(|file| read("sslcrl", file)).transpose()?;
        let chain = WebPkiServerVerifier::builder_with_provider(Arc::new(roots), provider)
            .with_crls(revoked.unwrap_or_default())
            .enforce_revocation_expiration()
            .build()
            .map_err(|error| unusable("sslrootcert or sslcrl", error))?;
        let pinned = if self.revoked.is_none() { certificates } else { Vec::new() };
        Ok(Verifier { chain, pinned, checks_name: self.checks_name })
    }
}

/// Gives at least one item. As in sqlx, a variable may hold the PEM text in place of a file's name.
fn read<T: PemObject>(parameter: &str, source: &Path) -> Result<Vec<T>> {
    let (what, items) = match source.to_str().map(str::trim).filter(|s| s.contains("-----BEGIN")) {
        Some(text) => (parameter.to_owned(), T::pem_slice_iter(text.as_bytes()).collect()),
        None => {
            let items = T::pem_file_iter(source).and_then(Iterator::collect::<Result<Vec<T>, _>>);
            (format!("{parameter} {source:?}"), items)
        }
    };
    match items {
        Ok(items) if items.is_empty() => Err(unusable(&what, "it has no PEM section of that kind")),
        Ok(items) => Ok(items),
        Err(pem::Error::Io(error)) => Err(unusable(&what, error)),
        // The parser's error quotes a line, which is the whole key if its line breaks were lost.
        Err(_) => Err(unusable(&what, "it is not valid PEM; check its line breaks")),
    }
}

fn unusable(what: &str, cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::InvalidInput, format!("cannot use {what}: {cause}"))
}

#[derive(Debug)]
struct Verifier {
    chain: Arc<WebPkiServerVerifier>,
    /// A server may present one of these itself, as one with a self-signed certificate does.
    pinned: Vec<CertificateDer<'static>>,
    checks_name: bool,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        use CertificateError::{NotValidForName, NotValidForNameContext, Other};
        use rustls::Error::InvalidCertificate;

        let parsed = ParsedCertificate::try_from(own)?;
        match self.chain.verify_server_cert(own, intermediates, name, ocsp, now) {
            // rustls checks the name last, so the chain is good.
            Ok(_) | Err(InvalidCertificate(NotValidForName | NotValidForNameContext { .. })) => {}
            // After the dates, rustls checks that a server's certificate is not an authority's.
            Err(InvalidCertificate(Other(_))) if self.pinned.iter().any(|pin| pin == own) => {}
            Err(error) => return Err(error),
        }
        if self.checks_name {
            verify_server_name(&parsed, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.chain.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.chain.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.chain.supported_verify_schemes()
    }
}
