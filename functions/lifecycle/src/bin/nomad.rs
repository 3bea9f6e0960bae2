//! The lifecycle function for Nomad.

fn main() -> std::process::ExitCode {
    lifecycle::run(lifecycle::Platform::NOMAD)
}
