//! A certificate and its private key.

use std::{
    fmt::Display,
    io,
    path::{Path, PathBuf},
};

use rustls::{
    crypto::aws_lc_rs::default_provider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    sign::CertifiedKey,
};
use schemars::JsonSchema;
use serde::Deserialize;

use super::read_bytes;

/// A TLS certificate and its private key, as PEM files.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct Identity {
    /// The certificate chain.
    pub certificate: PathBuf,
    /// Its private key.
    pub key: PathBuf,
}

impl Identity {
    pub(crate) fn files(&self) -> [PathBuf; 2] {
        [self.certificate.clone(), self.key.clone()]
    }

    /// Reads both files, and checks that they belong together. Errors name `setting`.
    pub(crate) fn load(&self, setting: &str) -> Result<CertifiedKey, String> {
        let Self { certificate, key } = self;
        let bad = |error: &dyn Display| format!("{setting}.certificate: {}: {error}", certificate.display());
        let pem = read_pem(certificate).map_err(|error| bad(&error))?;
        let chain = CertificateDer::pem_slice_iter(&pem).collect::<Result<_, _>>().map_err(|error| bad(&error))?;
        let key = read_pem(key)
            .ok()
            .and_then(|pem| PrivateKeyDer::from_pem_slice(&pem).ok())
            .ok_or_else(|| format!("{setting}.key: {} is not a readable PEM file with a private key", key.display()))?;
        CertifiedKey::from_der(chain, key, &default_provider()).map_err(|error| format!("{setting}: {error}"))
    }
}

/// Comments in it may have any charset.
fn read_pem(path: &Path) -> io::Result<Vec<u8>> {
    let bytes = read_bytes(path)?;
    Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).to_vec())
}
