//! Runs the wrapper with a real `sh`.
#![cfg(test)]

use std::{
    fs,
    os::unix::{fs::PermissionsExt, process::CommandExt},
    path::PathBuf,
    process::{Child, Command, Output, Stdio},
    thread,
    time::{Duration, Instant},
};

use jiff::SignedDuration;
use muster_bootstrap::{MAX_OUTPUT_BYTES, report, wrap};
use muster_planner::{Pool, Report};
use proptest::{prelude::*, test_runner::RngSeed};
use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use tempfile::TempDir;

/// Shell code that waits for the test's go-ahead, or for its folder to be removed.
const AWAIT_GO: &str = "while [ ! -e go ] && [ -e wrapper ]; do sleep 0.02; done";

/// A folder that stands for an instance's disk, with a wrapped script on it.
struct Disk(TempDir);

impl Disk {
    fn with(script: &str) -> Self {
        Self::with_timeout(script, 60)
    }

    fn with_timeout(script: &str, seconds: i64) -> Self {
        let pool = Pool { script_timeout: SignedDuration::from_secs(seconds), ..Pool::new("web".into(), script) };
        let disk = Self(TempDir::new().unwrap());
        let text = wrap(&pool, &Default::default()).unwrap().text;
        assert!(!text.contains("{{"), "Run Command would expand this");
        fs::write(disk.path("wrapper"), text).unwrap();
        disk
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn command(&self) -> Command {
        let mut command = Command::new("sh");
        command.arg("wrapper").current_dir(&self.0).process_group(0).stdout(Stdio::piped()).stderr(Stdio::piped());
        command.env("MUSTER_STATE_DIR", self.path("the state")).env("AWS_SSM_INSTANCE_ID", "i-0000000a");
        command
    }

    fn start(&self) -> Child {
        self.command().spawn().unwrap()
    }

    fn run(&self) -> Output {
        self.command().output().unwrap()
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    /// Waits for the script to write a process id to this file.
    fn pid(&self, name: &str) -> Pid {
        wait_until(name, || self.read(name).ends_with('\n'));
        Pid::from_raw(self.read(name).trim().parse().unwrap()).unwrap()
    }

    fn go(&self) {
        fs::write(self.path("go"), "").unwrap();
    }
}

fn wait_until(what: &str, condition: impl Fn() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !condition() {
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        thread::sleep(Duration::from_millis(10));
    }
}

/// A process that has ended may linger as a zombie, where nothing reaps orphans.
fn is_running(pid: Pid) -> bool {
    let state = Command::new("ps").args(["-o", "stat=", "-p", &pid.as_raw_nonzero().to_string()]).output().unwrap();
    state.status.success() && !state.stdout.trim_ascii_start().starts_with(b"Z")
}

fn failure(output: &Output) -> Report {
    assert!(!output.status.success());
    report(&String::from_utf8_lossy(&output.stdout), &String::from_utf8_lossy(&output.stderr), "unreported")
}

#[test]
fn a_later_copy_replays_the_result_without_running_the_script() {
    for status in [0, 3, 124] {
        let disk = Disk::with(&format!("echo ran >>runs; echo words; exit {status}"));
        let (first, second) = (disk.run(), disk.run());
        assert_eq!(first.status.code(), Some(status), "{first:?}");
        assert_eq!(first, second);
        assert_eq!(disk.read("runs"), "ran\n");
    }
}

#[test]
fn copies_side_by_side_share_one_run() {
    let disk = Disk::with(&format!("echo $$ >>runs; {AWAIT_GO}; echo no route >&2; exit 7"));
    let copies = [disk.start(), disk.start(), disk.start()];
    disk.pid("runs");
    disk.go();
    for copy in copies {
        let report = failure(&copy.wait_with_output().unwrap());
        assert_eq!(report, Report { ending: "exit status 7".into(), output: "no route".into() });
    }
    assert_eq!(disk.read("runs").lines().count(), 1);
}

#[test]
fn a_script_that_was_killed_half_way_runs_again() {
    for signal in [Signal::KILL, Signal::TERM] {
        let disk = Disk::with(&format!("echo $$ >>runs; {AWAIT_GO}"));
        let first = disk.start();
        kill_process(disk.pid("runs"), signal).unwrap();
        assert!(failure(&first.wait_with_output().unwrap()).ending.starts_with("exit status 1"));
        disk.go();
        assert!(disk.run().status.success());
        assert_eq!(disk.read("runs").lines().count(), 2);
    }
}

#[test]
fn a_script_that_outlives_its_wrapper_still_runs_only_once() {
    let disk = Disk::with(&format!("echo $$ >>runs; {AWAIT_GO}"));
    let first = disk.start();
    disk.pid("runs");
    kill_process_group(Pid::from_child(&first), Signal::KILL).unwrap();
    assert!(!first.wait_with_output().unwrap().status.success());

    let second = disk.start();
    disk.go();
    assert!(second.wait_with_output().unwrap().status.success());
    assert_eq!(disk.read("runs").lines().count(), 1);
}

#[test]
fn a_request_to_reboot_passes_through_and_the_script_runs_again() {
    let disk = Disk::with("[ -e rebooted ] || { touch rebooted; exit 194; }; echo done >result");
    assert_eq!(disk.run().status.code(), Some(194));
    assert!(disk.run().status.success());
    assert_eq!(disk.read("result"), "done\n");
}

#[test]
fn an_image_baked_from_a_member_does_not_inherit_its_result() {
    let disk = Disk::with("echo $AWS_SSM_INSTANCE_ID >>runs");
    assert!(disk.run().status.success());
    assert!(disk.command().env("AWS_SSM_INSTANCE_ID", "i-0000000b").output().unwrap().status.success());
    assert!(disk.command().env_remove("AWS_SSM_INSTANCE_ID").output().unwrap().status.success());
    assert_eq!(disk.read("runs"), "i-0000000a\ni-0000000b\n\n");
}

#[test]
fn a_daemon_lives_on_and_holds_neither_the_lock_nor_the_pipes() {
    let disk = Disk::with(&format!("({AWAIT_GO}) & echo $! >daemon"));
    assert!(disk.run().status.success());
    assert!(disk.run().status.success());
    assert!(is_running(disk.pid("daemon")));
}

#[test]
fn a_script_out_of_time_is_stopped_with_its_children_and_reported() {
    for stubbornness in ["", "trap '' TERM", "trap 'exit 0' TERM"] {
        let script = format!("{stubbornness}\n(trap '' TERM; {AWAIT_GO}) & echo $! >>child; echo stuck here; wait");
        let disk = Disk::with_timeout(&script, 2);
        let expected = Report { ending: "timed out after 2s".into(), output: "stuck here".into() };
        assert_eq!(failure(&disk.run()), expected);
        assert_eq!(failure(&disk.run()), expected);
        let child = disk.pid("child");
        wait_until("the child to end", || !is_running(child));
    }
}

#[test]
fn a_failure_reports_the_end_of_long_output() {
    let disk = Disk::with("yes '€€€€€€€€€€' | head -n 5000; echo 'the real cause' >&2; exit 2");
    let Report { ending, output } = failure(&disk.run());
    assert_eq!(ending, "exit status 2");
    assert!(output.ends_with("€\nthe real cause") && !output.contains(char::REPLACEMENT_CHARACTER), "{output}");
    assert!((MAX_OUTPUT_BYTES - 8..=MAX_OUTPUT_BYTES).contains(&output.len()));
}

#[test]
fn a_script_saved_on_windows_runs_under_its_own_interpreter() {
    let disk = Disk::with("\u{feff}\r\n#!/usr/bin/env bash\r\nwords=(one two)\r\necho \"${words[1]}\" >result\r\n");
    assert!(disk.run().status.success());
    assert_eq!(disk.read("result"), "two\n");
}

#[test]
fn a_missing_interpreter_is_reported() {
    let report = failure(&Disk::with("#!/no/such/shell\ntrue").run());
    assert!(report.ending.starts_with("exit status 12") && report.output.contains("script"), "{report:?}");
}

#[test]
fn state_is_private_but_the_script_keeps_the_usual_umask() {
    let disk = Disk::with("touch made");
    assert!(disk.run().status.success());
    let mode = |name| fs::metadata(disk.path(name)).unwrap().permissions().mode() & 0o777;
    assert_eq!(mode("the state"), 0o700);
    assert_eq!(mode("the state/bootstrap-i-0000000a/output"), 0o600);
    assert_eq!(mode("made"), mode("wrapper"));
}

fn awkward_text() -> impl Strategy<Value = String> {
    let hazards = ["'", "\"", "\\", "\n", "\0", "$(exit)", "`", "{{ ssm:x }}", "\nEND_OF_SCRIPT\n", "@SECONDS@"];
    let piece = prop_oneof![prop::sample::select(hazards.to_vec()).prop_map(String::from), "[^\r]{0,40}"];
    prop::collection::vec(piece, 0..40).prop_map(|pieces| pieces.concat())
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 64,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_text_reaches_its_interpreter_unchanged(text in awkward_text()) {
        let script = format!("#!/bin/cat\n{text}");
        let disk = Disk::with(&script);
        prop_assert!(disk.run().status.success());
        prop_assert_eq!(disk.read("the state/bootstrap-i-0000000a/output"), script);
    }
}
