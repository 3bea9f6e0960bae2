//! The form-encoded requests of Auto Scaling and EC2. A parameter that no handler takes is unknown.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::wire::Refusal;

pub struct Query(BTreeMap<String, String>);

/// Matches whatever has one of the values.
pub struct Filter {
    pub name: String,
    pub values: Vec<String>,
}

impl Query {
    pub fn parse(body: &str) -> Self {
        Self(form_urlencoded::parse(body.as_bytes()).into_owned().collect())
    }

    /// The action and its parameters, for the log.
    pub fn summary(mut self) -> (String, Value) {
        self.take("Version");
        (self.take("Action").unwrap_or_default(), json!(self.0))
    }

    pub fn take(&mut self, name: &str) -> Option<String> {
        self.0.remove(name)
    }

    pub fn required(&mut self, name: &str) -> Result<String, Refusal> {
        self.take(name).ok_or_else(|| Refusal::new("ValidationError", format!("{name} must not be null")))
    }

    pub fn number(&mut self, name: &str) -> Result<Option<usize>, Refusal> {
        let number = self.take(name).map(|text| text.parse()).transpose();
        number.map_err(|_| Refusal::new("ValidationError", format!("{name} must be a positive number")))
    }

    /// Takes `<prefix>.1`, `<prefix>.2` and so on.
    pub fn list(&mut self, prefix: &str) -> Vec<String> {
        self.take_empty_list(prefix);
        (1..).map_while(|index| self.take(&format!("{prefix}.{index}"))).collect()
    }

    /// Takes each `<prefix>.N.Name`, with the list `<prefix>.N.<values>`.
    pub fn filters(&mut self, prefix: &str, values: &str) -> Vec<Filter> {
        self.take_empty_list(prefix);
        let filter = |index| {
            let name = self.take(&format!("{prefix}.{index}.Name"))?;
            Some(Filter { name, values: self.list(&format!("{prefix}.{index}.{values}")) })
        };
        (1..).map_while(filter).collect()
    }

    /// Must precede any effect.
    pub fn finish(mut self, version: &str) -> Result<(), Refusal> {
        self.0.retain(|name, value| name != "Action" && (name != "Version" || value != version));
        self.0.keys().next().map_or(Ok(()), |name| Err(Refusal::unknown(format!("the parameter {name}"))))
    }

    /// An empty list is sent as its bare name.
    fn take_empty_list(&mut self, prefix: &str) {
        self.0.retain(|name, value| name != prefix.trim_end_matches(".member") || !value.is_empty());
    }
}
