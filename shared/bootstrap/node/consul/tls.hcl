
tls {
  defaults {
    ca_file         = "/opt/consul/config/ca.pem"
    verify_outgoing = true
  }
  internal_rpc {
    verify_server_hostname = true
  }
}
auto_encrypt {
  tls = true
}
