use muster_planner::StoredSecret;

use super::*;
use crate::{CONSUL, NOMAD};

/// Reads settings written as `NAME=value NAME=value`.
fn read(product: &Product, variables: &str) -> Result<Settings> {
    let pairs = || variables.split(' ').filter_map(|pair| pair.split_once('='));
    Settings::read(product, &|wanted| pairs().find(|(name, _)| *name == wanted).map(|(_, value)| value.to_owned()))
}

#[test]
fn consuls_scheme_comes_from_its_address_or_its_switch() {
    for (variables, expected) in [
        ("CONSUL_HTTP_ADDR=consul:8500", "http://consul:8500/"),
        ("CONSUL_HTTP_ADDR=[::1]:8500", "http://[::1]:8500/"),
        ("CONSUL_HTTP_ADDR=consul:8501 CONSUL_HTTP_SSL=1", "https://consul:8501/"),
        ("CONSUL_HTTP_ADDR=http://consul:8501 CONSUL_HTTP_SSL=true", "https://consul:8501/"),
        ("CONSUL_HTTP_ADDR=https://proxy/consul CONSUL_HTTP_SSL=false", "https://proxy/consul"),
    ] {
        assert_eq!(read(&CONSUL, variables).unwrap().address.unwrap().as_str(), expected);
    }
}

#[test]
fn tls_and_its_name_follow_from_the_other_settings() {
    for (product, variables, https, name) in [
        (&NOMAD, "", false, None),
        (&NOMAD, "NOMAD_CACERT=ca.pem", true, Some("server.global.nomad")),
        (&NOMAD, "NOMAD_CAPATH=certs NOMAD_REGION=eu", true, Some("server.eu.nomad")),
        (&NOMAD, "NOMAD_TLS_SERVER_NAME=localhost", true, Some("localhost")),
        (&NOMAD, "NOMAD_ADDR=https://nomad NOMAD_CACERT=ca.pem", true, None),
        (&NOMAD, "NOMAD_ADDR=https://10.0.0.1 NOMAD_TLS_SERVER_NAME=10.0.0.1", true, None),
        (&NOMAD, "NOMAD_ADDR=http://nomad NOMAD_TLS_SERVER_NAME=localhost", false, None),
        (&CONSUL, "CONSUL_HTTP_SSL=true", true, Some("server.dc1.consul")),
        (&CONSUL, "CONSUL_HTTP_SSL=false CONSUL_CACERT=ca.pem", false, None),
    ] {
        let settings = read(product, variables).unwrap();
        assert_eq!((settings.https, settings.server_name.as_deref()), (https, name), "{variables}");
    }
}

#[test]
fn certificates_are_checked_unless_the_switch_says_not() {
    let verifies = |product, variables| read(product, variables).unwrap().verify;
    assert!(verifies(&NOMAD, "") && verifies(&NOMAD, "NOMAD_SKIP_VERIFY=false"));
    assert!(verifies(&CONSUL, "") && verifies(&CONSUL, "CONSUL_HTTP_SSL_VERIFY=true"));
    assert!(!verifies(&NOMAD, "NOMAD_SKIP_VERIFY=1") && !verifies(&CONSUL, "CONSUL_HTTP_SSL_VERIFY=0"));
}

#[test]
fn a_secret_may_be_a_reference_or_an_arn() {
    let parameter = "arn:aws:ssm:eu-west-1:111122223333:parameter/muster/token";
    let secret = "arn:aws-cn:secretsmanager:cn-north-1:111122223333:secret:token-AbCdEf";
    for (text, expected) in [
        ("ssm:/muster/token", StoredSecret::Ssm("/muster/token".into())),
        ("secretsmanager:token", StoredSecret::SecretsManager("token".into())),
        (parameter, StoredSecret::Ssm(parameter.into())),
        (secret, StoredSecret::SecretsManager(secret.into())),
    ] {
        let source = read(&NOMAD, &format!("NOMAD_TOKEN={text}")).unwrap().token.unwrap().source;
        assert!(matches!(source, Source::Stored(reference) if reference == expected), "{text}");
    }
}

#[test]
fn a_token_file_and_an_authority_file_come_first() {
    let settings =
        read(&CONSUL, "CONSUL_HTTP_TOKEN=a CONSUL_HTTP_TOKEN_FILE=b CONSUL_CAPATH=c CONSUL_CACERT=d").unwrap();
    assert_eq!(settings.token.unwrap().variable, "CONSUL_HTTP_TOKEN_FILE");
    assert_eq!(settings.authorities.unwrap().variable, "CONSUL_CACERT");
}

#[test]
fn a_blank_setting_is_not_given() {
    assert!(!read(&CONSUL, "CONSUL_HTTP_ADDR= CONSUL_HTTP_SSL= NOMAD_TOKEN=a").unwrap().any_given);
    assert!(read(&CONSUL, "CONSUL_HTTP_SSL=false").unwrap().any_given);
}

#[test]
fn a_bad_value_is_named_and_never_shown() {
    for (variables, blamed) in [
        ("NOMAD_ADDR=s3cret:4646", "NOMAD_ADDR"),
        ("NOMAD_ADDR=unix:///s3cret.sock", "NOMAD_ADDR"),
        ("NOMAD_ADDR=https://user:s3cret@nomad", "NOMAD_ADDR"),
        ("NOMAD_ADDR=https://nomad?token=s3cret", "NOMAD_ADDR"),
        ("NOMAD_SKIP_VERIFY=s3cret", "NOMAD_SKIP_VERIFY"),
        ("NOMAD_TOKEN=ssm:", "NOMAD_TOKEN"),
        ("NOMAD_TOKEN=arn:aws:s3:::s3cret", "NOMAD_TOKEN"),
        ("NOMAD_CLIENT_KEY=s3cret", "NOMAD_CLIENT_CERT"),
        ("NOMAD_CLIENT_CERT=s3cret", "NOMAD_CLIENT_KEY"),
        ("NOMAD_TLS_SERVER_NAME=s3cret/path", "NOMAD_TLS_SERVER_NAME"),
        ("NOMAD_TLS_SERVER_NAME=127.0.0.1", "NOMAD_TLS_SERVER_NAME"),
    ] {
        let error = read(&NOMAD, variables).unwrap_err();
        assert_eq!(error.variable, blamed, "{variables}");
        assert!(!error.to_string().contains("s3cret"), "{error}");
    }
}

#[test]
fn debug_output_hides_secrets() {
    let settings = read(&NOMAD, "NOMAD_TOKEN=s3cret NOMAD_HTTP_AUTH=user:s3cret").unwrap();
    assert!(!format!("{settings:?}").contains("s3cret"));
}
