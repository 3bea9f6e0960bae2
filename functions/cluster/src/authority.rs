//! A cluster's certificate authority.

use anyhow::{Context, Result};
use jiff::{Timestamp, tz::Offset};
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, KeyPair, KeyUsagePurpose, date_time_ymd};
use secrecy::{ExposeSecret, SecretString};

const YEARS: i32 = 10;

/// A new ECDSA P-256 key, as PEM.
pub fn key() -> Result<SecretString> {
    Ok(KeyPair::generate()?.serialize_pem().into())
}

/// The certificate for that key, as PEM. It is valid from New Year's Eve past, whatever a node's clock says.
pub fn certificate(cluster: &str, key: &SecretString) -> Result<SecretString> {
    let key = KeyPair::from_pem(key.expose_secret()).context("the stored CA key is not a PKCS #8 key in PEM")?;
    let year = i32::from(Offset::UTC.to_datetime(Timestamp::now()).year());
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, format!("Muster CA {cluster:.54}"));
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign, KeyUsagePurpose::DigitalSignature];
    (params.not_before, params.not_after) = (date_time_ymd(year - 1, 12, 31), date_time_ymd(year + YEARS, 12, 31));
    Ok(params.self_signed(&key)?.pem().into())
}
