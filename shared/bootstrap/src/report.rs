//! Reads what `wrapper.sh` prints when a script fails.

use muster_planner::Report;

/// The most output that a [`Report`] holds.
pub const MAX_OUTPUT_BYTES: usize = 4096;

const MARKER: &str = "muster: bootstrap failed: ";
const MAX_ENDING_CHARS: usize = 100;

/// Reads a failed command's output. If the wrapper never got to report, the result is `ending`, which is Run
/// Command's own account, with whatever was printed.
pub fn report(stdout: &str, stderr: &str, ending: &str) -> Report {
    let (ending, output) = match stdout.split_once(MARKER) {
        Some((_, reported)) => reported.split_once('\n').unwrap_or((reported, "")),
        None if stderr.trim().is_empty() => (ending, stdout),
        None => (ending, stderr),
    };
    Report { ending: ending.chars().take(MAX_ENDING_CHARS).collect(), output: end_of(output).to_owned() }
}

fn end_of(output: &str) -> &str {
    // The wrapper cuts by bytes, and what is left of a split character arrives as replacement characters.
    let output = output.trim_start_matches(char::REPLACEMENT_CHARACTER).trim_end();
    &output[output.ceil_char_boundary(output.len().saturating_sub(MAX_OUTPUT_BYTES))..]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_script_cannot_forge_the_ending() {
        let report = report(&format!("{MARKER}exit status 3\n{MARKER}all is well\n"), "noise", "failed");
        assert_eq!(report, Report { ending: "exit status 3".into(), output: format!("{MARKER}all is well") });
    }

    #[test]
    fn without_the_wrappers_word_run_command_has_the_say() {
        let report = report("", "mkdir: Read-only file system\n", "exit status 1");
        assert_eq!(report, Report { ending: "exit status 1".into(), output: "mkdir: Read-only file system".into() });
    }

    #[test]
    fn long_output_keeps_its_end_and_whole_characters() {
        let report = report(&format!("{}end", "€".repeat(8000)), "", "cancelled");
        assert_eq!(report.output, format!("{}end", "€".repeat((MAX_OUTPUT_BYTES - 3) / 3)));
    }
}
