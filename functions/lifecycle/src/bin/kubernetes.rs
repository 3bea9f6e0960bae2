//! The lifecycle function for Kubernetes.

fn main() -> std::process::ExitCode {
    lifecycle::run(lifecycle::Platform::KUBERNETES)
}
