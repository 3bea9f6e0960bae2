node { policy = "write" }
namespace "*" { capabilities = ["read-job"] }
operator { policy = "read" }
