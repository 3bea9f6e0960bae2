# Written by Muster. Add settings of your own in another file beside this one.
region               = @region@
datacenter           = @datacenter@
data_dir             = "/opt/nomad/data"
disable_update_check = true

server {
  enabled          = true
  bootstrap_expect = @count@
  server_join {
    retry_interval = "5s"
    retry_join = [
      @server@,
    ]
  }
}
