//! Each case is some filters, an event, and the events that they make of it.

mod language;
mod lookups;
mod mutate;
mod parsers;
mod properties;

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::workers::logs::event::Origin;
use crate::workers::logs::log_type::LogType;
use crate::workers::logs::parse::{Compiled, InputFormat, Parser, Plugins, Purpose, Sources};

const NOW: Timestamp = Timestamp::constant(1_772_359_200, 0);

fn log_type(pipeline: &str) -> LogType {
    let files = [("t.conf".to_owned(), pipeline.to_owned())].into();
    LogType { logstash: Some("t.conf".into()), files, ..LogType::default() }
}

fn compile(log_type: &LogType, plugins: &Plugins) -> Result<Compiled, String> {
    let mut sources = Sources::stored(&log_type.files);
    Compiled::from_sources(log_type, plugins, &mut sources, Purpose::Print).map_err(|problem| problem.message)
}

/// The events that a line, or a whole event, gives. It is read on `web1` from `/var/log/a.log`, at [`NOW`].
fn events(compiled: &Compiled, input: &Value) -> Result<Vec<Value>, String> {
    let (mut parser, mut out) = (Parser::new(compiled), Vec::new());
    let added = [("fields.app".into(), "shop".into())].into();
    parser.set_origin(&Origin { host: "web1".into(), file: "/var/log/a.log".into(), added, ..Origin::default() });
    let (text, format) =
        input.as_str().map_or((input.to_string(), InputFormat::Json), |line| (line.into(), InputFormat::Text));
    parser.print(&text, format, false, NOW, &mut out).map_err(|reject| reject.to_string())?;
    Ok(serde_json::Deserializer::from_slice(&out).into_iter().map(Result::unwrap).collect())
}

fn run(log_type: &LogType, input: &Value) -> Value {
    let mut events = events(&compile(log_type, &Plugins::default()).unwrap(), input).unwrap();
    if events.len() == 1 { events.remove(0) } else { events.into() }
}

/// One event is expected as an object, and any other number as an array.
fn check(cases: &[(&str, Value, Value)]) {
    let outcome = |(filters, input, expected): &(&str, Value, Value)| {
        let found = run(&log_type(&format!("filter {{ {filters} }}")), input);
        (found != *expected).then(|| format!("{filters}\n  on {input}\n  gives {found}\n  not   {expected}\n"))
    };
    let wrong: String = cases.iter().filter_map(outcome).collect();
    assert!(wrong.is_empty(), "{wrong}");
}

fn refusal(pipeline: &str) -> String {
    compile(&log_type(pipeline), &Plugins::default()).err().unwrap_or_else(|| panic!("{pipeline} is accepted"))
}
