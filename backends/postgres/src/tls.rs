//! What `sslmode` and its files mean, as "SSL Support" in libpq's manual has it, in terms of
//! rustls.

use std::sync::Arc;

use kinstore_core::{Error, ErrorKind, Result};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::verify_server_cert_signed_by_trust_anchor;
use rustls::crypto::{
    WebPkiSupportedAlgorithms, aws_lc_rs, verify_tls12_signature, verify_tls13_signature,
};
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio_postgres::config::SslMode;

/// The value of `sslrootcert` that stands for the system's authorities.
const SYSTEM: &str = "system";

/// The parameters `sslmode`, `sslrootcert`, `sslcert` and `sslkey`.
pub(crate) struct TlsParameters {
    pub(crate) mode: Option<String>,
    pub(crate) root_certificates: Option<String>,
    pub(crate) certificate: Option<String>,
    pub(crate) key: Option<String>,
}

pub(crate) fn configure(parameters: TlsParameters) -> Result<(SslMode, ClientConfig)> {
    let roots = parameters.root_certificates.as_deref();
    let default_mode = if roots == Some(SYSTEM) { "verify-full" } else { "prefer" };
    let mode = parameters.mode.as_deref().unwrap_or(default_mode);
    let driver_mode = match mode {
        "disable" => SslMode::Disable,
        "allow" | "prefer" => SslMode::Prefer,
        "require" | "verify-ca" | "verify-full" => SslMode::Require,
        _ => {
            return Err(invalid(
                "`sslmode` is disable, allow, prefer, require, verify-ca or verify-full",
            ));
        }
    };

    let provider = Arc::new(aws_lc_rs::default_provider());
    let algorithms = provider.signature_verification_algorithms;
    let builder =
        ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let builder = builder.map_err(|error| invalid(format!("TLS cannot be set up: {error}")))?;
    let builder = match (mode, roots) {
        ("verify-full", None | Some(SYSTEM)) => builder.with_root_certificates(system_roots()?),
        ("verify-full", Some(file)) => builder.with_root_certificates(roots_in(file)?),
        // Anyone can get a public authority to sign a certificate for some name.
        (_, Some(SYSTEM)) => {
            return Err(invalid("`sslrootcert=system` needs `sslmode=verify-full`"));
        }
        ("verify-ca", None) => return Err(invalid("`sslmode=verify-ca` needs `sslrootcert`")),
        (_, file) => {
            let roots = file.filter(|_| mode != "disable").map(roots_in).transpose()?;
            builder
                .dangerous()
                .with_custom_certificate_verifier(Arc::new(AnyName { roots, algorithms }))
        }
    };

    let mut config = match (&parameters.certificate, &parameters.key) {
        (None, None) => builder.with_no_client_auth(),
        (Some(certificate), Some(key)) => {
            let chain = certificates_in(certificate, "sslcert")?;
            let key =
                PrivateKeyDer::from_pem_file(key).map_err(|error| unreadable("sslkey", &error))?;
            let config = builder.with_client_auth_cert(chain, key);
            config.map_err(|error| {
                invalid(format!("`sslcert` and `sslkey` cannot be used: {error}"))
            })?
        }
        _ => return Err(invalid("`sslcert` and `sslkey` go together")),
    };
    // A server requires this of `sslnegotiation=direct`.
    config.alpn_protocols = vec![b"postgresql".to_vec()];
    Ok((driver_mode, config))
}

fn system_roots() -> Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    if roots.is_empty() {
        return Err(invalid("the system has no root certificates; name a file with `sslrootcert`"));
    }
    Ok(roots)
}

fn roots_in(file: &str) -> Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    for certificate in certificates_in(file, "sslrootcert")? {
        roots
            .add(certificate)
            .map_err(|error| invalid(format!("`sslrootcert` cannot be used: {error}")))?;
    }
    Ok(roots)
}

fn certificates_in(file: &str, parameter: &str) -> Result<Vec<CertificateDer<'static>>> {
    let certificates =
        CertificateDer::pem_file_iter(file).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    match certificates {
        Ok(certificates) if certificates.is_empty() => {
            Err(unreadable(parameter, &pem::Error::NoItemsFound))
        }
        Ok(certificates) => Ok(certificates),
        Err(error) => Err(unreadable(parameter, &error)),
    }
}

/// An error of parsing is not passed on, since it can quote a line of a key.
fn unreadable(parameter: &str, error: &pem::Error) -> Error {
    match error {
        pem::Error::Io(cause) => {
            invalid(format!("the file of `{parameter}` cannot be read: {cause}"))
        }
        _ => invalid(format!(
            "the file of `{parameter}` does not hold what it should, as unencrypted PEM"
        )),
    }
}

fn invalid(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Invalid, message)
}

/// Accepts a certificate for any name: one that these roots have signed or, without them, any at
/// all.
#[derive(Debug)]
struct AnyName {
    roots: Option<RootCertStore>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for AnyName {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        _name: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if let Some(roots) = &self.roots {
            let parsed = ParsedCertificate::try_from(certificate)?;
            verify_server_cert_signed_by_trust_anchor(
                &parsed,
                roots,
                intermediates,
                now,
                self.algorithms.all,
            )?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
