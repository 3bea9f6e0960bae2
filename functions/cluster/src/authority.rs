//! A cluster's certificate authority.

use anyhow::{Context, Result};
use jiff::{SignedDuration, Timestamp, tz::Offset};
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose,
    date_time_ymd,
};
use secrecy::{ExposeSecret, SecretString};
use std::time::Duration;

const YEARS: i32 = 10;
const CLOCK_ALLOWANCE: Duration = Duration::from_mins(5);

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

/// A certificate for `key`, under the first of its `names`, good for both ends of a connection.
pub fn issue(
    (ca_certificate, ca_key): (&SecretString, &SecretString),
    key: &SecretString,
    names: Vec<String>,
    lifetime: SignedDuration,
) -> Result<SecretString> {
    let read =
        |key: &SecretString| KeyPair::from_pem(key.expose_secret()).context("a stored key is not PKCS #8 in PEM");
    let issuer = Issuer::from_ca_cert_pem(ca_certificate.expose_secret(), read(ca_key)?)?;
    let now = date_time_ymd(1970, 1, 1) + Timestamp::now().as_duration().unsigned_abs();
    let mut params = CertificateParams::new(names.clone())?;
    params.distinguished_name.push(DnType::CommonName, names.first().context("a certificate needs a name")?);
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
    params.use_authority_key_identifier_extension = true;
    // By default it follows from the key, which a renewal keeps.
    params.serial_number = Some((getrandom::u64()? >> 1).into());
    (params.not_before, params.not_after) = (now - CLOCK_ALLOWANCE, now + lifetime.unsigned_abs());
    Ok(params.signed_by(&read(key)?, &issuer)?.pem().into())
}

/// When a certificate ends, if it can be read.
pub fn end_of(certificate: &SecretString) -> Option<Timestamp> {
    let (_, pem) = x509_parser::pem::parse_x509_pem(certificate.expose_secret().as_bytes()).ok()?;
    Timestamp::from_second(pem.parse_x509().ok()?.validity().not_after.timestamp()).ok()
}
