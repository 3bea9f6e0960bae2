node { policy = "write" }
namespace "*" { capabilities = ["read-job"] }
namespace "*" { capabilities = ["alloc-lifecycle", "scale-job"] }
operator { policy = "read" }
