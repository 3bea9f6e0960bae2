# Written by Muster. Add settings of your own in another file beside this one.
datacenter           = @datacenter@
data_dir             = "/opt/consul/data"
client_addr          = @client_address@
disable_update_check = true
retry_interval       = "5s"
retry_join = [
  @server@,
]
