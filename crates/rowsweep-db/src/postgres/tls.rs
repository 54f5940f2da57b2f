//! libpq's `sslmode`, `sslrootcert`, `sslcert` and `sslkey`, on rustls.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rowsweep_core::{Error, Result};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::location::{Options, in_home};

/// Takes the TLS options out of `options`.
pub(super) fn configure(options: &mut Options) -> Result<(SslMode, MakeRustlsConnect)> {
    let mut file = |option: &str, default: &str| {
        options
            .remove(option)
            .map(PathBuf::from)
            .or_else(|| Some(in_home(".postgresql").join(default)).filter(|path| path.exists()))
    };
    let (root, certificate, key) =
        (file("sslrootcert", "root.crt"), file("sslcert", "postgresql.crt"), file("sslkey", "postgresql.key"));
    let by_system = root.as_deref() == Some(Path::new("system"));
    let mode = options.remove("sslmode").unwrap_or_else(|| if by_system { "verify-full" } else { "prefer" }.to_owned());
    let (negotiation, checks_issuer) = match mode.as_str() {
        "disable" => (SslMode::Disable, false),
        "allow" | "prefer" => (SslMode::Prefer, false),
        "require" => (SslMode::Require, root.is_some()),
        "verify-ca" | "verify-full" => (SslMode::Require, true),
        _ => {
            return Err(Error::usage(format!("{mode} is not an sslmode"))
                .remedy("Use disable, prefer, require, verify-ca or verify-full."));
        }
    };
    let trusted = match root {
        _ if !checks_issuer => None,
        _ if by_system => Some(rustls_native_certs::load_native_certs().certs),
        Some(root) => Some(certificates(&root)?),
        None => {
            return Err(Error::usage(format!("sslmode={mode} needs sslrootcert"))
                .remedy("Name the issuer's certificate, or use sslrootcert=system."));
        }
    };
    let provider = crate::tls_provider();
    let verifier = Verifier {
        trusted,
        checks_name: by_system || mode == "verify-full",
        algorithms: provider.signature_verification_algorithms,
    };
    let unusable = |error: rustls::Error| Error::refused(format!("could not set up TLS: {error}"));
    let builder = ClientConfig::builder_with_provider(Arc::new(provider))
        .with_safe_default_protocol_versions()
        .map_err(unusable)?;
    let builder = builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
    let mut config = match certificate.zip(key) {
        Some((certificate, key)) => {
            let key = PrivateKeyDer::from_pem_file(&key).map_err(|error| unreadable(&key, error))?;
            builder.with_client_auth_cert(certificates(&certificate)?, key).map_err(unusable)?
        }
        None => builder.with_no_client_auth(),
    };
    config.alpn_protocols = vec![b"postgresql".to_vec()];
    Ok((negotiation, MakeRustlsConnect::new(config)))
}

fn unreadable(path: &Path, error: impl std::fmt::Display) -> Error {
    Error::refused(format!("could not read {}: {error}", path.display()))
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    CertificateDer::pem_file_iter(path).and_then(Iterator::collect).map_err(|error| unreadable(path, error))
}

#[derive(Debug)]
struct Verifier {
    /// `None` encrypts without checking who answers.
    trusted: Option<Vec<CertificateDer<'static>>>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

type Verified<T> = std::result::Result<T, rustls::Error>;

impl Verifier {
    fn if_checking(
        &self,
        check: impl FnOnce() -> Verified<HandshakeSignatureValid>,
    ) -> Verified<HandshakeSignatureValid> {
        if self.trusted.is_some() { check() } else { Ok(HandshakeSignatureValid::assertion()) }
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer,
        chain: &[CertificateDer],
        name: &ServerName,
        _: &[u8],
        now: UnixTime,
    ) -> Verified<ServerCertVerified> {
        if let Some(trusted) = &self.trusted {
            let parsed = ParsedCertificate::try_from(own)?;
            // A self-signed certificate that the user named is its own issuer, which WebPKI's rules don't allow.
            if !trusted.contains(own) {
                let mut issuers = RootCertStore::empty();
                issuers.add_parsable_certificates(trusted.iter().cloned());
                verify_server_cert_signed_by_trust_anchor(&parsed, &issuers, chain, now, self.algorithms.all)?;
            }
            if self.checks_name {
                verify_server_name(&parsed, name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        own: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Verified<HandshakeSignatureValid> {
        self.if_checking(|| verify_tls12_signature(message, own, signed, &self.algorithms))
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        own: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Verified<HandshakeSignatureValid> {
        self.if_checking(|| verify_tls13_signature(message, own, signed, &self.algorithms))
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
