output "tags" {
  description = "The tags that it has set on the group."
  value = {
    for made in concat(values(aws_autoscaling_group_tag.setting), values(aws_autoscaling_group_tag.switch), [aws_autoscaling_group_tag.cluster]) :
    made.tag[0].key => made.tag[0].value
  }
}

output "hooks" {
  description = "The names of the hooks that it has added."
  value       = keys(aws_autoscaling_lifecycle_hook.hook)
}
