# A controller for Nomad servers that you already run, which carry the tag role=nomad-server.

variable "release" {
  description = "The directory that `make dist` filled."
  type        = string
  default     = "../../../../../dist"
}

variable "subnet_ids" {
  description = "Private subnets of the servers' VPC."
  type        = list(string)
}

variable "security_group_ids" {
  description = "Groups that may reach the servers on port 4646."
  type        = list(string)
}

module "muster" {
  source = "../.."

  cluster_name       = "blue"
  asset_directory    = var.release
  subnet_ids         = var.subnet_ids
  security_group_ids = var.security_group_ids
  nomad_server_tag   = "role=nomad-server"
}

output "environment" {
  description = "For the muster command: eval \"$(tofu output -raw environment)\""
  value       = join("\n", [for name, value in module.muster.environment : "export ${name}=${value}"])
}
