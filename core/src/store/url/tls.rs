//! Builds the TLS configuration that a URL asks for.

use std::io;
use std::sync::Arc;

use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_rustls::rustls::client::WebPkiServerVerifier;
use tokio_rustls::rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use tokio_rustls::rustls::crypto::{self, WebPkiSupportedAlgorithms};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use tokio_rustls::rustls::{
    self, CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
};

use crate::error::{Error, Result};

/// What a URL says about TLS.
#[derive(Default, PartialEq)]
pub(super) struct TlsOptions {
    pub wanted: bool,
    pub ca_file: Option<String>,
    pub ca_folder: Option<String>,
    pub ca_text: Option<String>,
    pub certificate_file: Option<String>,
    pub key_file: Option<String>,
    pub any_certificate: bool,
    pub any_name: bool,
    pub only_tls_1_3: bool,
}

#[derive(Clone)]
pub(crate) struct Tls(TlsConnector);

impl Tls {
    /// Accepts any certificate, which is enough to learn whether a port speaks TLS.
    pub fn unverified() -> Result<Self> {
        TlsOptions { any_certificate: true, ..TlsOptions::default() }.connector([])
    }

    pub async fn connect(&self, host: &str, stream: TcpStream) -> io::Result<TlsStream<TcpStream>> {
        self.0.connect(ServerName::try_from(host.to_owned()).map_err(io::Error::other)?, stream).await
    }
}

impl TlsOptions {
    /// Reads the files now, so that a wrong path fails in the constructor.
    pub fn build<'a>(self, url_hosts: impl IntoIterator<Item = &'a str>) -> Result<Option<Tls>> {
        if !self.wanted {
            return if self == Self::default() {
                Ok(None)
            } else {
                Err(Error::url("it has ssl_ parameters but no TLS; use rediss://"))
            };
        }
        self.connector(url_hosts).map(Some)
    }

    fn connector<'a>(self, url_hosts: impl IntoIterator<Item = &'a str>) -> Result<Tls> {
        // The provider is named, since the host may have installed another default, or none.
        #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds quickly with only a C compiler")]
        let provider = Arc::new(crypto::ring::default_provider());
        let given = self.given_certificates()?;
        let chain = match self.any_certificate {
            true => None,
            false => Some(
                WebPkiServerVerifier::builder_with_provider(Arc::new(roots(given.clone())), provider.clone())
                    .build()
                    .map_err(|_| Error::url("no CA certificate was found; give one with ssl_ca_certs=/path/ca.pem"))?,
            ),
        };
        let verifier = Verifier {
            chain,
            pinned: given.unwrap_or_default(),
            url_names: url_hosts.into_iter().filter_map(|host| host.to_owned().try_into().ok()).collect(),
            any_name: self.any_name,
            algorithms: provider.signature_verification_algorithms,
        };
        let versions = if self.only_tls_1_3 { &[&rustls::version::TLS13] } else { rustls::DEFAULT_VERSIONS };
        let builder =
            ClientConfig::builder_with_provider(provider).with_protocol_versions(versions).map_err(Error::url)?;
        let builder = builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
        let config = match (&self.certificate_file, &self.key_file) {
            (None, None) => builder.with_no_client_auth(),
            (None, Some(_)) => return Err(Error::url("ssl_keyfile needs ssl_certfile")),
            (Some(certificate), key) => {
                let path = key.as_ref().unwrap_or(certificate);
                let key = PrivateKeyDer::from_pem_file(path)
                    .map_err(|error| Error::url(format!("no private key was read from {path:?}: {error}")))?;
                let config = builder.with_client_auth_cert(certificates("ssl_certfile", certificate)?, key);
                config.map_err(|error| {
                    Error::url(format!("the client certificate and its key were not accepted: {error}"))
                })?
            }
        };
        Ok(Tls(Arc::new(config).into()))
    }

    /// Returns the certificates that the URL says to trust, or `None` if it leaves that to the system.
    fn given_certificates(&self) -> Result<Option<Vec<CertificateDer<'static>>>> {
        let mut given: Option<Vec<_>> = None;
        if let Some(path) = &self.ca_file {
            given.get_or_insert_default().extend(certificates("ssl_ca_certs", path)?);
        }
        if let Some(path) = &self.ca_folder {
            given
                .get_or_insert_default()
                .extend(rustls_native_certs::load_certs_from_paths(None, Some(path.as_ref())).certs);
        }
        if let Some(text) = &self.ca_text {
            given.get_or_insert_default().extend(CertificateDer::pem_slice_iter(text.as_bytes()).flatten());
        }
        Ok(given)
    }
}

fn roots(given: Option<Vec<CertificateDer<'static>>>) -> RootCertStore {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(given.unwrap_or_else(|| rustls_native_certs::load_native_certs().certs));
    roots
}

fn certificates(parameter: &str, path: &str) -> Result<Vec<CertificateDer<'static>>> {
    let read = CertificateDer::pem_file_iter(path).and_then(Iterator::collect);
    read.map_err(|error| Error::url(format!("{parameter} names {path:?}, which cannot be read as PEM: {error}")))
}

/// Checks a server's certificate, as far as the URL asks. Without a `chain` it parses none, so that any passes.
#[derive(Debug)]
struct Verifier {
    chain: Option<Arc<WebPkiServerVerifier>>,
    /// A server that shows one of these very certificates is trusted. Self-signed ones seldom pass as a chain.
    pinned: Vec<CertificateDer<'static>>,
    /// Clusters and sentinels announce IP addresses, while their certificates are for the name in the URL.
    url_names: Vec<ServerName<'static>>,
    any_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

type Checked<T> = std::result::Result<T, rustls::Error>;

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Checked<ServerCertVerified> {
        let Some(chain) = &self.chain else { return Ok(ServerCertVerified::assertion()) };
        let mut verdict = chain.verify_server_cert(certificate, intermediates, name, ocsp, now);
        for name in &self.url_names {
            if is_wrong_name(&verdict) {
                verdict = chain.verify_server_cert(certificate, intermediates, name, ocsp, now);
            }
        }
        // The name is checked last, so the chain was good.
        let is_waived = self.any_name && is_wrong_name(&verdict);
        // The dates are checked first, so no other fault hides them.
        let is_pinned = self.pinned.contains(certificate) && !is_out_of_date(&verdict);
        if is_waived || is_pinned { Ok(ServerCertVerified::assertion()) } else { verdict }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        signer: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Checked<HandshakeSignatureValid> {
        if self.chain.is_none() {
            return Ok(HandshakeSignatureValid::assertion());
        }
        crypto::verify_tls12_signature(message, signer, signed, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        signer: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Checked<HandshakeSignatureValid> {
        if self.chain.is_none() {
            return Ok(HandshakeSignatureValid::assertion());
        }
        crypto::verify_tls13_signature(message, signer, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

fn is_wrong_name(verdict: &Checked<ServerCertVerified>) -> bool {
    use CertificateError::{NotValidForName, NotValidForNameContext};
    matches!(verdict, Err(rustls::Error::InvalidCertificate(NotValidForName | NotValidForNameContext { .. })))
}

fn is_out_of_date(verdict: &Checked<ServerCertVerified>) -> bool {
    use CertificateError::{Expired, ExpiredContext, NotValidYet, NotValidYetContext};
    let Err(rustls::Error::InvalidCertificate(fault)) = verdict else { return false };
    matches!(fault, Expired | ExpiredContext { .. } | NotValidYet | NotValidYetContext { .. })
}
