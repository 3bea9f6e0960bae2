# Written by Muster. Add settings of your own in another file beside this one.
region               = @region@
datacenter           = @datacenter@
data_dir             = "/opt/nomad/data"
disable_update_check = true

client {
  enabled    = true
  node_class = @class@
  node_pool  = @pool@
  cni_path   = "/opt/cni/bin"
  server_join {
    retry_interval = "5s"
    retry_join = [
      @server@,
    ]
  }
  meta {
    @meta@
  }
}

consul {
  auto_advertise   = @has_consul@
  client_auto_join = @has_consul@
}

plugin "raw_exec" {
  config {
    enabled = @raw_exec@
  }
}
