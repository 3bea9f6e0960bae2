//! From the start of a process until its terminate event is in the table.

use anyhow::{Context, Result};
use jiff::Timestamp;
use muster_planner::HookKind;
use muster_sandbox::{EventKind, eventually};
use serde_json::json;

use crate::{
    fleet::{Fleet, Shape},
    report::{Figure, MEBIBYTE, Row, millis},
    rivals::{Programs, Rival},
    stand_in::Samples,
};

const STARTS: usize = 15;

pub async fn measure(programs: &Programs, samples: &Samples) -> Result<Vec<Row>> {
    let (time, memory) = starts(programs, samples, Rival::Muster).await?;
    let (python_time, python_memory) = starts(programs, samples, Rival::Python).await?;
    Ok(vec![
        Row::new("Cold start, until a terminate event is stored", "ms", time).beats_python(python_time, 25),
        Row::new("Peak memory then", "MiB", memory).beats_python(python_memory, 4),
    ])
}

async fn starts(programs: &Programs, samples: &Samples, rival: Rival) -> Result<(Figure, Figure)> {
    let fleet = Fleet::start(programs, samples, rival, Shape::of(STARTS)).await?;
    let (aws, function) = (&fleet.aws, &fleet.deployment.terminate);
    // With the lease in other hands Muster stops there, so its memory can be read at leisure.
    aws.table().put("lease", &json!({ "epoch": 99, "holder": "another", "until": Timestamp::MAX }))?;
    aws.events().drop_all();
    let (mut times, mut memories) = (Vec::new(), Vec::new());
    for instance in &fleet.instances {
        // A changed setting ends every warm process.
        function.configure("INSTANCE", Some(instance.name()));
        aws.terminate([instance])?;
        let event = aws.events().find(instance.id(), EventKind::Hook(HookKind::Terminate)).context("no event")?;
        let (began, invoked) = (Timestamp::now(), function.clone());
        tokio::spawn(async move { invoked.invoke(event.payload).await });
        let write =
            async || Ok(aws.calls_to("PutItem").into_iter().find(|call| call.at > began && call.error.is_none()));
        times.push(millis(began, eventually("the event is stored", write).await?.ended));
        memories.push(function.peak_memory().context("no process lives")? as f64 / MEBIBYTE);
        function.kill();
        fleet.deployment.idle().await?;
    }
    Ok((Figure::from_iter(times), Figure::from_iter(memories)))
}
