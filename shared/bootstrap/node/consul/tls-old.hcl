
ca_file                = "/opt/consul/config/ca.pem"
verify_outgoing        = true
verify_server_hostname = true
auto_encrypt {
  tls = true
}
