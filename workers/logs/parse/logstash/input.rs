//! What an `input` block does to an event before the filters see it: its codec, its type and its tags.

use std::sync::Arc;

use super::builder::Builder;
use super::common::{Common, Status};
use super::event::MESSAGE;
use super::filters::{decode_json, dictionary};
use super::options::Options;
use super::syntax;
use super::tree::{Literal, Node, Pipeline, Plugin};
use crate::workers::logs::log_type::FieldType;
use crate::workers::logs::parse::boundary::{Boundary, Continuation};
use crate::workers::logs::parse::charset::charset;
use crate::workers::logs::parse::engine::{Action, ConfigError, Context, Outcome, control_step, step};
use crate::workers::logs::parse::grok::Pattern;
use crate::workers::logs::parse::json;
use crate::workers::logs::parse::record::Name;
use crate::workers::logs::parse::regex::Mode;

/// The options of an input that shape its events. The others say where it reads, which is a task's business.
pub(super) const APPLIED_OPTIONS: [&str; 9] =
    ["id", "type", "tags", "add_field", "codec", "grok_pattern", "timezone", "locale", "use_labels"];

/// What Logstash's `syslog` input does to each message, in its own language.
const SYSLOG_FILTERS: &str = include_str!("syslog_input.conf");

#[derive(Default)]
struct Codec {
    is_json: bool,
    /// Where a JSON codec puts its fields.
    target: Option<Name>,
    /// The tag for an event of several lines.
    multiline_tag: Option<String>,
}

/// The step that opens a pipeline, for an input or for a file that has none.
pub(super) fn compile(plugin: Option<&Plugin>, builder: &mut Builder) -> Action {
    let Some(plugin) = plugin else { return step(|run| open_record(run).map(|_| true)) };
    let mut options = Options::new(plugin, &builder.log_type.variables, |name| APPLIED_OPTIONS.contains(&name));
    options.plugin = format!("the {} input", plugin.name);
    let usual = Codec { is_json: matches!(&*plugin.name, "redis" | "rabbitmq" | "sqs"), ..Codec::default() };
    let codec = options.all("codec").last().map_or(usual, |codec| Codec::new(codec, &options, builder));
    for option in plugin.attributes.iter().filter(|option| matches!(&*option.name, "delimiter" | "syslog_field")) {
        builder.warn(&options, format!("the input's `{}` is not applied", option.name));
    }
    let kind = options.optional("type").map(|text| (builder.output(None, "type", FieldType::Keyword), text.to_owned()));
    options.attributes.iter_mut().filter(|option| option.name == "tags").for_each(|tags| tags.name = "add_tag".into());
    let common = Common::new(&options, builder, &[]);
    builder.finish(options);
    let decorate = move |run: &mut Context| {
        if let Some((field, text)) = kind.as_ref().filter(|(field, _)| run.record.read_even_null(*field).is_none()) {
            run.record.write_text(*field, text);
        }
        common.finish(run, Status::Succeeded)
    };
    if !codec.is_json {
        return step(move |run| {
            let tag = codec.multiline_tag.as_ref().filter(|_| run.source.text.contains('\n'));
            if !open_record(run)? {
                tag.inspect(|tag| run.record.tag(tag));
            }
            decorate(run)
        });
    }
    control_step(move |run, next| {
        let text = if open_record(run)? { None } else { run.record.read(MESSAGE) };
        let objects = text.and_then(|text| decode_json(run.record, text)).map(|value| run.record.items(value));
        let Some(objects) = objects.filter(|objects| objects.iter().all(|object| run.record.is_object(*object))) else {
            text.inspect(|_| run.record.tag("_jsonparsefailure"));
            return Ok(decorate(run)? && next.run(run)?);
        };
        run.record.delete(MESSAGE);
        // An array of objects gives an event for each.
        for object in objects {
            run.attempt()?;
            run.on_copy(|run| {
                run.record.write_members(codec.target, object);
                Ok(decorate(run)? && next.run(run)?)
            })?;
        }
        Ok(true)
    })
}

/// If the text is a whole record, replaces the message with its fields and says so.
fn open_record(run: &mut Context) -> Outcome {
    if run.source.is_record {
        let object = run.record.keep(json::object(run.source.text)?, true);
        run.record.delete(MESSAGE);
        run.record.write_members(None, object);
    }
    Ok(run.source.is_record)
}

impl Codec {
    fn new(literal: &Literal, input: &Options, builder: &mut Builder) -> Self {
        let plugin = match literal {
            Literal::Plugin(plugin) => plugin.clone(),
            other => Plugin {
                name: other.text().unwrap_or_default().to_owned(),
                place: input.place.clone(),
                attributes: Vec::new(),
            },
        };
        let (options, mut codec) = (Options::new(&plugin, &builder.log_type.variables, |_| true), Self::default());
        let own = match plugin.name.as_str() {
            "plain" | "line" => "",
            "json" | "json_lines" => {
                (codec.is_json, codec.target) = (true, builder.target(&options, "target"));
                "target"
            }
            "multiline" => {
                builder.program.input_options.boundary = boundary(&options, builder);
                codec.multiline_tag =
                    Some(options.text_or("multiline_tag", "multiline").to_owned()).filter(|tag| !tag.is_empty());
                "pattern what negate patterns_dir multiline_tag auto_flush_interval max_lines max_bytes"
            }
            name => {
                input.refuse(
                    "codec",
                    format!("`{name}` is not supported; the codecs are plain, line, json, json_lines and multiline"),
                );
                return codec;
            }
        };
        options.refuse_others(&format!("{own} charset id enable_metric ecs_compatibility"));
        builder.program.input_options.charset =
            options.optional("charset").and_then(|name| options.check("charset", charset(name)));
        builder.finish(options);
        codec
    }
}

fn boundary(options: &Options, builder: &mut Builder) -> Option<Boundary> {
    let (with_next, negate) = (options.choice("what", &["previous", "next"]) == "next", options.flag("negate", false));
    let (dictionary, missing) = dictionary(options, builder);
    let pattern = Pattern::new(options.required("pattern")?, &dictionary, Mode::Search);
    let pattern = options.check("pattern", pattern.map_err(|error| format!("{error}{missing}")))?;
    Some(Boundary::continuing(Continuation { regex: Arc::new(pattern.regex), negate, with_next }))
}

/// The filters that an input runs itself.
pub(super) fn own_filters(plugin: &Plugin) -> Result<Vec<Node>, ConfigError> {
    let mut pipeline = Pipeline::default();
    if plugin.name == "syslog" {
        syntax::read("", SYSLOG_FILTERS, &mut pipeline)?;
    }
    for node in &mut pipeline.filters {
        let Node::Plugin(filter) = node else { continue };
        filter.place = plugin.place.clone();
        filter.attributes.iter_mut().for_each(|option| option.place = plugin.place.clone());
        for mut option in plugin.attributes.iter().cloned() {
            match (filter.name.as_str(), option.name.as_str()) {
                ("date", "timezone" | "locale") | ("syslog_pri", "use_labels") => filter.attributes.push(option),
                ("grok", "grok_pattern") => {
                    (option.name, option.value) =
                        ("match".into(), Literal::Hash(vec![("message".into(), option.value)]));
                    filter.attributes[0] = option;
                }
                _ => {}
            }
        }
    }
    Ok(pipeline.filters)
}

/// Whether two inputs, of whose options these are the applied ones, make the same events of the same text.
pub(super) fn shape_alike(one: &Options, other: &Options) -> bool {
    let shape = |input: &Options| {
        let options = input.attributes.iter().filter(|option| option.name != "id");
        (
            input.plugin == "syslog",
            options.map(|option| (option.name.clone(), option.value.to_json())).collect::<Vec<_>>(),
        )
    };
    shape(one) == shape(other)
}
