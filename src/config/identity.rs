//! A certificate and its private key.

use std::path::PathBuf;

use rustls::{
    crypto::aws_lc_rs::default_provider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    sign::CertifiedKey,
};
use schemars::JsonSchema;
use serde::Deserialize;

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
        let chain = CertificateDer::pem_file_iter(certificate).and_then(Iterator::collect);
        let chain = chain.map_err(|error| format!("{setting}.certificate: {}: {error}", certificate.display()))?;
        let key = PrivateKeyDer::from_pem_file(key)
            .map_err(|_| format!("{setting}.key: {} is not a readable PEM file with a private key", key.display()))?;
        CertifiedKey::from_der(chain, key, &default_provider()).map_err(|error| format!("{setting}: {error}"))
    }
}
