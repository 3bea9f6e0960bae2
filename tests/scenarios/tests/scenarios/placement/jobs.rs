//! Jobs for those clients: a few that run, and seeded ones with a count of 0.

use fastrand::Rng;
use serde_json::{Value, json};

/// Each property, with values to compare it to.
const PROPERTIES: [(&str, &[&str]); 10] = [
    ("${meta.rack}", &["r1", "r2", "r3", "r9", "${meta.rack}", "${node.class}"]),
    ("${meta.weight}", &["9", "10", "2.50", "1e1", "heavy", "-5"]),
    ("${meta.empty}", &["", "x"]),
    ("${meta.missing}", &["r1", "${meta.absent}"]),
    ("${attr.kernel.name}", &["linux", "windows"]),
    ("${attr.memory.totalbytes}", &["5000000000", "999"]),
    ("${node.class}", &["web", "small"]),
    ("${node.datacenter}", &["eu-1a", "us-1"]),
    ("${node.unique.name}", &["web-1", "small-1", "cordoned", "m"]),
    ("${node.pool}", &["default", "batch"]),
];
const COMPARISONS: [&str; 9] = ["=", "==", "is", "!=", "not", "<", "<=", ">", ">="];
const BOUNDS: [&str; 10] = [
    ">= 1.4",
    "> 1.4.2, < 2",
    "= 2.0.0",
    "!= 1.4.2",
    ">= 1.10.0-beta.1",
    "< 1.10.0-beta.10",
    "<= 1.4.0",
    "1.4.2",
    ">= 1.4.0-rc1",
    "> 1.10.0-beta",
];

fn pick<'a, T>(rng: &mut Rng, choices: &'a [T]) -> &'a T {
    &choices[rng.usize(..choices.len())]
}

/// Up to `most` items, and none at all unless the odds are met.
fn some(rng: &mut Rng, odds: f64, most: usize, mut make: impl FnMut(&mut Rng, usize) -> Value) -> Vec<Value> {
    let count = if rng.f64() < odds { rng.usize(1..=most) } else { 0 };
    (0..count).map(|number| make(rng, number)).collect()
}

fn constraint(left: &str, operator: &str, right: &str) -> Value {
    json!({ "LTarget": left, "Operand": operator, "RTarget": right })
}

fn comparison(rng: &mut Rng) -> Value {
    let (property, values) = *pick(rng, &PROPERTIES);
    let versioned = *pick(rng, &["${meta.release}", "${meta.release}", "${attr.nomad.version}"]);
    let (left, operators, values): (_, &[&str], &[&str]) = match rng.u8(..12) {
        0 => (property, &["is_set", "is_not_set"], &[""]),
        1 => (property, &["regexp"], &["^r[12]$", "(?i)WEB", r"\d+", "[[:alpha:]]{5}", "a|1$", "^$"]),
        2 | 3 => (versioned, &["version", "semver"], &BOUNDS),
        4 => (versioned, &["version"], &["~> 1.4", "~> 1.4.1", "~> 1.10.0-beta.1", "~> 2", ">= 1.4.0rc0"]),
        5 => (
            "${meta.features}",
            &["set_contains", "set_contains_all", "set_contains_any"],
            &["ssd", "avx, ssd", "tpu,gpu", "tpu"],
        ),
        _ => (property, &COMPARISONS, values),
    };
    let right = *pick(rng, values);
    // Nomad refuses a comparison with nothing.
    let operator = if right.is_empty() && operators.len() > 2 { "is_set" } else { pick(rng, operators) };
    constraint(left, operator, right)
}

fn any_constraint(rng: &mut Rng) -> Value {
    match rng.u8(..6) {
        0 => constraint("", "distinct_hosts", pick::<&str>(rng, &["", "true", "false"])),
        1 => {
            let property = *pick(rng, &["${meta.rack}", "${node.datacenter}", "${meta.missing}"]);
            constraint(property, "distinct_property", pick::<&str>(rng, &["", "2"]))
        }
        _ => comparison(rng),
    }
}

fn task(name: &str, resources: Value) -> Value {
    json!({ "Name": name, "Driver": "raw_exec", "Config": { "command": "sleep", "args": ["3600"] }, "Resources": resources })
}

fn seeded_task(rng: &mut Rng, number: usize) -> Value {
    let mut resources = json!({ "MemoryMB": pick(rng, &[16, 64, 64, 300, 700, 1500, 3500, 7000]) });
    match rng.u8(..14) {
        0 => resources["Cores"] = json!(pick(rng, &[1, 1, 2, 512])),
        _ => resources["CPU"] = json!(pick(rng, &[20, 100, 100, 450, 900, 2500, 6500])),
    }
    match rng.u8(..40) {
        0 => resources["Devices"] = json!([{ "Name": "nvidia/gpu", "Count": 1 }]),
        1..=3 => resources["SecretsMB"] = json!(10),
        4..=6 => resources["MemoryMaxMB"] = json!(60000),
        _ => {}
    }
    let mut task = task(&format!("task-{number}"), resources);
    task["Constraints"] = json!(some(rng, 0.1, 1, |rng, _| comparison(rng)));
    if number > 0 && rng.bool() {
        task["Lifecycle"] = json!({ "Hook": pick(rng, &["prestart", "poststart", "poststop"]), "Sidecar": rng.bool() });
    }
    if rng.u8(..50) == 0 {
        (task["Driver"], task["Config"]) = (json!("docker"), json!({ "image": "none" }));
    }
    task
}

fn network(rng: &mut Rng, _: usize) -> Value {
    let host_network =
        *pick(rng, &["default", "default", "default", "default", "private", "${meta.network}", "public"]);
    let fixed = some(
        rng,
        0.5,
        1,
        |rng, _| json!({ "Label": "fixed", "Value": pick(rng, &[22, 8005, 8080, 9000, 9100]), "HostNetwork": host_network }),
    );
    let dynamic =
        some(rng, 0.7, 4, |_, number| json!({ "Label": format!("port{number}"), "HostNetwork": host_network }));
    json!({ "Mode": pick(rng, &["host", "host", "host", "host", "", "cni/overlay"]), "ReservedPorts": fixed, "DynamicPorts": dynamic })
}

fn job(name: &str, group: Value) -> Value {
    json!({ "ID": name, "Type": "service", "Datacenters": ["*"], "TaskGroups": [group] })
}

pub fn seeded(seed: u64) -> Value {
    let rng = &mut Rng::with_seed(seed);
    let mut group = json!({
        "Name": "main",
        "Count": 0,
        "Tasks": some(rng, 1.0, 3, seeded_task),
        "Constraints": some(rng, 0.35, 2, |rng, _| any_constraint(rng)),
        "Networks": some(rng, 0.3, 1, network),
        "EphemeralDisk": { "SizeMB": if rng.u8(..30) == 0 { 100_000_000 } else { 400 } },
    });
    if rng.u8(..10) == 0 {
        let source = *pick(rng, &["data", "data", "shard[0]", "missing"]);
        group["Volumes"] = json!({ "files": { "Type": "host", "Source": source, "ReadOnly": rng.bool() } });
    }
    let mut job = job(&format!("seed-{seed}"), group);
    job["Type"] = json!(pick(rng, &["service", "service", "batch"]));
    job["NodePool"] = json!(pick(
        rng,
        &["default", "default", "default", "default", "default", "all", "all", "all", "all", "batch", "empty"]
    ));
    job["Constraints"] = json!(some(rng, 0.2, 1, |rng, _| any_constraint(rng)));
    if rng.u8(..4) == 0 {
        job["Datacenters"] =
            json!(pick(rng, &[&["eu-*"][..], &["eu-1a"], &["us-*", "eu-1b"], &["*-1"], &["us-2"], &["eu-1c"]]));
    }
    job
}

/// Jobs that take room and ports, and whose own further copies have `distinct` constraints to meet.
pub fn residents() -> Vec<Value> {
    let resident = |name, count, cpu, memory, constraint, port: Option<u16>| {
        let ports = Vec::from_iter(port.map(|port| json!({ "Label": "fixed", "Value": port })));
        let mut prestart = task("prepare", json!({ "CPU": 10, "MemoryMB": memory + 100 }));
        (prestart["Config"]["args"], prestart["Lifecycle"]) = (json!(["0"]), json!({ "Hook": "prestart" }));
        job(
            name,
            json!({
                "Name": "main", "Count": count, "Constraints": [constraint],
                "Tasks": [prestart, task("main", json!({ "CPU": cpu, "MemoryMB": memory }))],
                "Networks": [{ "ReservedPorts": ports, "DynamicPorts": [{ "Label": "any" }] }],
            }),
        )
    };
    vec![
        resident("on-each-host", 4, 100, 100, constraint("", "distinct_hosts", ""), Some(8080)),
        resident("one-a-rack", 2, 200, 200, constraint("${meta.rack}", "distinct_property", ""), None),
        resident("two-a-rack", 3, 50, 50, constraint("${meta.rack}", "distinct_property", "2"), None),
        resident("large", 2, 1000, 1000, constraint("${node.class}", "=", "web"), Some(9100)),
    ]
}
