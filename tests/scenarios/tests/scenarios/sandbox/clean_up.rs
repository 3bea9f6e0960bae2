//! However a sandbox ends, nothing of it remains.

use std::{
    fs,
    os::unix::process::CommandExt,
    path::Path,
    process::{Command, Stdio},
};

use anyhow::Result;
use muster_sandbox::{Aws, built_binary, eventually};

/// The command lines of the processes whose environment mentions `directory`.
fn processes_of(directory: &Path) -> Result<Vec<String>> {
    let read = |path: &Path| String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned();
    let processes = fs::read_dir("/proc")?.flatten().map(|entry| entry.path());
    let ours = processes.filter(|process| read(&process.join("environ")).contains(&*directory.to_string_lossy()));
    Ok(ours.map(|process| read(&process.join("cmdline"))).collect())
}

#[tokio::test]
async fn a_daemon_ends_with_its_instance_and_the_rest_with_the_sandbox() -> Result<()> {
    let aws = Aws::start().await?;
    let instances = [aws.run_instance(&[])?, aws.run_instance(&[])?];
    let [first, second] = instances.each_ref().map(|instance| instance.host().directory());
    for instance in &instances {
        instance.host().run("cd /; trap '' TERM; setsid sleep 3600 &").await?;
    }

    instances[0].crash().await?;
    assert_eq!((processes_of(first)?.len(), processes_of(second)?.len()), (0, 1));
    drop(aws);
    assert_eq!(processes_of(second)?.len(), 0);
    assert!(!second.exists());
    Ok(())
}

#[tokio::test]
async fn nothing_remains_after_ctrl_c() -> Result<()> {
    nothing_remains_after("INT").await
}

#[tokio::test]
async fn nothing_remains_after_kill_9() -> Result<()> {
    nothing_remains_after("KILL").await
}

/// Signals the demo's whole process group, as a terminal would, once it has agents, executors and tasks running.
async fn nothing_remains_after(signal: &str) -> Result<()> {
    let directory = tempfile::tempdir()?;
    let mut demo = Command::new(built_binary("sandbox")?)
        .args(["demo", "--without-muster"])
        .env("TMPDIR", directory.path())
        .stdout(Stdio::null())
        .process_group(0)
        .spawn()?;
    let has_tasks = async || Ok(processes_of(directory.path())?.iter().any(|line| line.contains("demo-web")));
    eventually("the demo runs its tasks", has_tasks).await?;

    assert!(Command::new("sh").args(["-c", &format!("kill -{signal} -{}", demo.id())]).status()?.success());
    eventually("the demo has ended", async || Ok(demo.try_wait()?)).await?;
    eventually("its processes are gone", async || Ok(processes_of(directory.path())?.is_empty())).await?;
    assert_eq!(fs::read_dir(directory.path())?.count(), 0);
    Ok(())
}
