//! Scenarios and adapter tests against the sandbox, in one test binary.
