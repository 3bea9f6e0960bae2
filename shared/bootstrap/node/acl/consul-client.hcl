agent_prefix "" { policy = "read" }
node_prefix "" { policy = "write" }
service_prefix "" { policy = "write" }
service "consul" { policy = "read" }
service "nomad" { policy = "read" }
