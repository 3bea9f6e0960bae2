//! An adoption, as Terraform would have it. Changes made behind its back would be undone at its next apply.

use muster_planner::GroupName;

use super::adopt::{HEARTBEAT_SECONDS, HOOKS, must_propagate, turns_scaling_on};

pub fn adoption(group: &GroupName, tags: &[(&str, String)], has_servers: bool, has_hooks: bool) -> String {
    let mut text = format!("# In the aws_autoscaling_group {}:\n", quoted(group.as_str()));
    for (key, value) in tags {
        let propagates = must_propagate(key, has_servers);
        text += &format!(
            "tag {{\n  key                 = {}\n  value               = {}\n  propagate_at_launch = {propagates}\n}}\n",
            quoted(key),
            quoted(value),
        );
    }
    if turns_scaling_on(tags) {
        text += "# Otherwise each apply resets the size. Add this to any lifecycle block that the group has.\n";
        text += "lifecycle {\n  ignore_changes = [desired_capacity]\n}\n";
    }
    for (name, kind) in HOOKS.into_iter().filter(|_| has_hooks) {
        text += &format!(
            r#"
resource "aws_autoscaling_lifecycle_hook" "{}" {{
  name                   = "{name}"
  autoscaling_group_name = {}
  lifecycle_transition   = "{}"
  default_result         = "CONTINUE"
  heartbeat_timeout      = {HEARTBEAT_SECONDS}
}}
"#,
            format!("{name}_{group}").replace(|c: char| !c.is_ascii_alphanumeric(), "_"),
            quoted(group.as_str()),
            kind.transition(),
        );
    }
    text
}

/// A string in which nothing is interpolated.
fn quoted(text: &str) -> String {
    let escape = |c: char| match c {
        '"' | '\\' => format!("\\{c}"),
        c if c.is_control() => format!("\\u{:04x}", u32::from(c)),
        c => c.to_string(),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>().replace("${", "$${").replace("%{", "%%{"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_stays_text() {
        assert_eq!(quoted("a\"\\\n${file(1)}%{if}"), r#""a\"\\\u000a$${file(1)}%%{if}""#);
    }
}
