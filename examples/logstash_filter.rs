//! A Logstash filter in Rust, in place of `ruby`: `sum { fields => [injured, killed] target => affected }`.

use std::error::Error;
use std::process::ExitCode;

use hotseat::App;
use hotseat::workers::logs::{LogstashEvent, LogstashFilter, Verdict, logs};
use serde::Deserialize;

/// Adds up some fields. Its members are the filter's options.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Sum {
    fields: Vec<String>,
    target: String,
}

impl LogstashFilter for Sum {
    fn filter(&self, event: &mut LogstashEvent<'_>) -> Result<Verdict, Box<dyn Error>> {
        let mut sum = 0.0;
        for field in &self.fields {
            let Some(value) = event.get(field) else { return Ok(Verdict::Fail) };
            sum += value.as_f64().ok_or("a field is not a number")?;
        }
        event.set(&self.target, sum);
        Ok(Verdict::Pass)
    }
}

fn main() -> ExitCode {
    App::new().with(logs().logstash_filter::<Sum>("sum")).main()
}
