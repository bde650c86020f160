//! The certificates that a server's own is checked against.

use std::path::PathBuf;

use rustls::RootCertStore;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::read_text;

/// A PEM file of certificates to trust besides the system's. It is checked with the settings, and read again when it
/// changes.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "PathBuf")]
pub(crate) struct CaCertificates {
    pub path: PathBuf,
}

impl TryFrom<PathBuf> for CaCertificates {
    type Error = String;

    fn try_from(path: PathBuf) -> Result<Self, String> {
        let certificates = Self { path };
        certificates.read_pem().and(Ok(certificates))
    }
}

impl CaCertificates {
    pub fn read_pem(&self) -> Result<String, String> {
        let name = self.path.display();
        let pem = read_text(&self.path).map_err(|error| format!("cannot read {name}: {error}"))?;
        let certificates = CertificateDer::pem_slice_iter(pem.as_bytes()).map(|der| der.unwrap_or(Vec::new().into()));
        match RootCertStore::empty().add_parsable_certificates(certificates) {
            (1.., 0) => Ok(pem),
            _ => Err(format!("{name} is not a PEM file of certificates")),
        }
    }
}
