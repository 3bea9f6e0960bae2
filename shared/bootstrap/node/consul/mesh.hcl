
connect {
  enabled = true
}
ports {
  grpc = 8502
}
