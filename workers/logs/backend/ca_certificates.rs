//! The certificates that a server's own is checked against.

use std::path::PathBuf;

use rustls::RootCertStore;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::read_text;

/// A PEM file of certificates to trust besides the system's. It is read and checked with the settings.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "PathBuf")]
pub(crate) struct CaCertificates {
    pub pem: String,
}

impl TryFrom<PathBuf> for CaCertificates {
    type Error = String;

    fn try_from(path: PathBuf) -> Result<Self, String> {
        let pem = read_text(&path).map_err(|error| format!("cannot read {}: {error}", path.display()))?;
        let certificates = CertificateDer::pem_slice_iter(pem.as_bytes()).map(|der| der.unwrap_or(Vec::new().into()));
        match RootCertStore::empty().add_parsable_certificates(certificates) {
            (1.., 0) => Ok(Self { pem }),
            _ => Err(format!("{} is not a PEM file of certificates", path.display())),
        }
    }
}
