tls {
  defaults {
    ca_file         = "/opt/consul/config/ca.pem"
    cert_file       = "/opt/consul/config/certificate.pem"
    key_file        = "/opt/consul/config/key.pem"
    verify_incoming = true
    verify_outgoing = true
  }
  internal_rpc {
    verify_server_hostname = true
  }
}
