//! The lifecycle function for a swarm.

fn main() -> std::process::ExitCode {
    lifecycle::run(lifecycle::Platform::SWARM)
}
