//! Logs: one flat JSON object a line, so that `filter instance = "i-…"` finds every line about an instance.

use std::{fmt, io::Write};

use jiff::Timestamp;
use serde_json::{Map, Value};
use tracing::{
    Event, Level, Subscriber,
    field::{Field, Visit},
    span,
};
use tracing_subscriber::{
    Layer,
    filter::Targets,
    fmt::MakeWriter,
    layer::{Context, SubscriberExt},
    registry::LookupSpan,
    util::SubscriberInitExt,
};

use crate::settings::{self, Env};

/// Sends the logs of Muster's libraries, and of the crate named `function`, to standard output.
pub fn init(function: &str, env: Env) {
    let level = settings::log_level(env).unwrap_or(Level::INFO);
    subscriber(function, settings::cluster(env).ok(), level, std::io::stdout).init();
}

fn subscriber<W>(
    function: &str,
    cluster: Option<String>,
    level: Level,
    writer: W,
) -> impl Subscriber + Send + Sync + use<W>
where
    W: for<'a> MakeWriter<'a> + Send + Sync + 'static,
{
    // Other crates are silent at every level: the SDKs and HTTP clients log headers and bodies, secrets included.
    let ours = Targets::new().with_target(function, level).with_target("muster", level);
    tracing_subscriber::registry().with(ours).with(FlatJson { cluster, writer })
}

/// Writes an event's fields beside those of its spans. The stock JSON format nests the latter.
struct FlatJson<W> {
    cluster: Option<String>,
    writer: W,
}

impl<S, W> Layer<S> for FlatJson<W>
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    W: for<'a> MakeWriter<'a> + 'static,
{
    fn on_new_span(&self, attributes: &span::Attributes, id: &span::Id, context: Context<S>) {
        let mut fields = Fields::default();
        attributes.record(&mut fields);
        if let Some(span) = context.span(id) {
            span.extensions_mut().insert(fields);
        }
    }

    fn on_record(&self, id: &span::Id, values: &span::Record, context: Context<S>) {
        if let Some(span) = context.span(id)
            && let Some(fields) = span.extensions_mut().get_mut::<Fields>()
        {
            values.record(fields);
        }
    }

    fn on_event(&self, event: &Event, context: Context<S>) {
        let mut line = Fields::default();
        line.set("timestamp", format!("{:.3}", Timestamp::now()));
        line.set("level", event.metadata().level().as_str());
        line.set("cluster", self.cluster.as_deref());
        for span in context.event_scope(event).into_iter().flat_map(|scope| scope.from_root()) {
            if let Some(Fields(fields)) = span.extensions().get() {
                line.0.extend(fields.clone());
            }
        }
        event.record(&mut line);
        // There is nowhere to report that a log cannot be written.
        let _ = self.writer.make_writer().write_all(format!("{}\n", Value::Object(line.0)).as_bytes());
    }
}

#[derive(Default)]
struct Fields(Map<String, Value>);

impl Fields {
    fn set(&mut self, name: &str, value: impl Into<Value>) {
        self.0.insert(name.to_owned(), value.into());
    }
}

impl Visit for Fields {
    fn record_bool(&mut self, field: &Field, value: bool) {
        self.set(field.name(), value);
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.set(field.name(), value);
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.set(field.name(), value);
    }

    fn record_f64(&mut self, field: &Field, value: f64) {
        self.set(field.name(), value);
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.set(field.name(), value);
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.set(field.name(), format!("{value:?}"));
    }
}

#[cfg(test)]
mod tests {
    use std::{io::read_to_string, sync::Arc};

    use serde_json::json;

    use super::*;

    #[test]
    fn lines_are_flat_and_other_crates_are_silent() {
        let (reader, writer) = std::io::pipe().unwrap();
        tracing::subscriber::with_default(
            subscriber("lifecycle", Some("blue".into()), Level::TRACE, Arc::new(writer)),
            || {
                let _invocation = tracing::error_span!("invocation", request_id = "r-1").entered();
                tracing::error!(target: "aws_smithy_runtime::client", "a header with a token");
                tracing::info!(target: "muster_reconciler::pass", instance = %"i-0abc", tasks = 2, "two\nlines");
            },
        );

        let mut line: Map<String, Value> = serde_json::from_str(&read_to_string(reader).unwrap()).unwrap();
        assert!(line.remove("timestamp").unwrap().as_str().unwrap().parse::<Timestamp>().is_ok());
        let expected = json!({
            "level": "INFO", "cluster": "blue", "request_id": "r-1",
            "instance": "i-0abc", "tasks": 2, "message": "two\nlines",
        });
        assert_eq!(Value::Object(line), expected);
    }
}
