//! A miner's certificate, which is trusted for its hash alone.

use std::{fs, path::Path, sync::Arc};

use anyhow::{Context, Result};
use regnal_events::Digest;
use regnal_storage::durable::{self, Access};
use tokio_rustls::{
    TlsAcceptor, TlsConnector,
    rustls::{
        CertificateError, ClientConfig, DigitallySignedStruct, Error, ServerConfig, SignatureScheme,
        client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature},
        pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
    },
};

pub struct Identity {
    certificate: CertificateDer<'static>,
    key: PrivateKeyDer<'static>,
}

impl Identity {
    /// One PEM file holds the certificate and its key.
    pub fn read(path: &Path) -> Result<Self> {
        let read = |bytes: Vec<u8>| {
            anyhow::Ok(Self {
                certificate: PemObject::from_pem_slice(&bytes)?,
                key: PemObject::from_pem_slice(&bytes)?,
            })
        };
        fs::read(path)
            .map_err(Into::into)
            .and_then(read)
            .with_context(|| format!("{} must hold a certificate and its key, in PEM", path.display()))
    }

    /// Self-signed, on P-256.
    pub fn create(path: &Path) -> Result<Self> {
        let made = rcgen::generate_simple_self_signed(["witness-miner".into()])?;
        durable::create_dir(durable::parent(path))?;
        durable::write(path, (made.cert.pem() + &made.signing_key.serialize_pem()).as_bytes(), Access::Owner)?;
        Self::read(path)
    }

    pub fn hash(&self) -> Digest {
        Digest::of(&self.certificate)
    }

    pub(super) fn acceptor(self) -> Result<TlsAcceptor> {
        Ok(Arc::new(
            ServerConfig::builder_with_provider(regnal_web::cryptography())
                .with_safe_default_protocol_versions()?
                .with_no_client_auth()
                .with_single_cert(vec![self.certificate], self.key)?,
        )
        .into())
    }
}

#[derive(Debug)]
struct Pinned(Digest, WebPkiSupportedAlgorithms);

pub(super) fn connector(certificate: Digest) -> TlsConnector {
    let builder = ClientConfig::builder_with_provider(regnal_web::cryptography())
        .with_safe_default_protocol_versions()
        .expect("ring has them");
    let pinned = Pinned(certificate, builder.crypto_provider().signature_verification_algorithms);
    Arc::new(builder.dangerous().with_custom_certificate_verifier(Arc::new(pinned)).with_no_client_auth()).into()
}

impl ServerCertVerifier for Pinned {
    fn verify_server_cert(
        &self,
        own: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        (Digest::of(own) == self.0)
            .then(ServerCertVerified::assertion)
            .ok_or(CertificateError::ApplicationVerificationFailure.into())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        own: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, own, signed, &self.1)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        own: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, own, signed, &self.1)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.1.supported_schemes()
    }
}
