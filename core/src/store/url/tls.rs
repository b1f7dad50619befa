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
    pub ca_text: Option<String>,
    pub certificate_file: Option<String>,
    pub key_file: Option<String>,
    pub any_certificate: bool,
    pub any_name: bool,
}

#[derive(Clone)]
pub(crate) struct Tls(TlsConnector);

impl Tls {
    pub async fn connect(&self, host: &str, stream: TcpStream) -> io::Result<TlsStream<TcpStream>> {
        self.0.connect(ServerName::try_from(host.to_owned()).map_err(io::Error::other)?, stream).await
    }
}

impl TlsOptions {
    /// Reads the files now, so that a wrong path fails in the constructor.
    pub fn build(self) -> Result<Option<Tls>> {
        if !self.wanted {
            return if self == Self::default() {
                Ok(None)
            } else {
                Err(Error::url("it has ssl_ parameters but no TLS; use rediss://"))
            };
        }
        // The provider is named, since the host may have installed another default, or none.
        #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds quickly with only a C compiler")]
        let provider = Arc::new(crypto::ring::default_provider());
        let chain = match self.any_certificate {
            true => None,
            false => Some(
                WebPkiServerVerifier::builder_with_provider(Arc::new(self.roots()?), provider.clone())
                    .build()
                    .map_err(|_| Error::url("no CA certificate was found; give one with ssl_ca_certs=/path/ca.pem"))?,
            ),
        };
        let verifier =
            Verifier { chain, any_name: self.any_name, algorithms: provider.signature_verification_algorithms };
        let builder =
            ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions().map_err(Error::url)?;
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
        Ok(Some(Tls(Arc::new(config).into())))
    }

    fn roots(&self) -> Result<RootCertStore> {
        let mut roots = RootCertStore::empty();
        if let Some(path) = &self.ca_file {
            roots.add_parsable_certificates(certificates("ssl_ca_certs", path)?);
        }
        if let Some(text) = &self.ca_text {
            roots.add_parsable_certificates(CertificateDer::pem_slice_iter(text.as_bytes()).flatten());
        }
        if self.ca_file.is_none() && self.ca_text.is_none() {
            roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        }
        Ok(roots)
    }
}

fn certificates(parameter: &str, path: &str) -> Result<Vec<CertificateDer<'static>>> {
    let read = CertificateDer::pem_file_iter(path).and_then(Iterator::collect);
    read.map_err(|error| Error::url(format!("{parameter} names {path:?}, which cannot be read as PEM: {error}")))
}

/// Makes the usual checks, except those that the URL turned off.
#[derive(Debug)]
struct Verifier {
    chain: Option<Arc<WebPkiServerVerifier>>,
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
        match chain.verify_server_cert(certificate, intermediates, name, ocsp, now) {
            // The name is checked last, so the chain was good.
            Err(rustls::Error::InvalidCertificate(
                CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. },
            )) if self.any_name => Ok(ServerCertVerified::assertion()),
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        signer: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Checked<HandshakeSignatureValid> {
        crypto::verify_tls12_signature(message, signer, signed, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        signer: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Checked<HandshakeSignatureValid> {
        crypto::verify_tls13_signature(message, signer, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
