
tls {
  http                   = true
  rpc                    = true
  ca_file                = "/opt/nomad/config/ca.pem"
  cert_file              = "/opt/nomad/config/certificate.pem"
  key_file               = "/opt/nomad/config/key.pem"
  verify_server_hostname = true
  verify_https_client    = @mutual@
}
