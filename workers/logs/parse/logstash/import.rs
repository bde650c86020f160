//! Writes the definitions that do what a whole Logstash configuration does.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use super::custom::CustomFilters;
use super::files;
use super::geoip_databases::GeoipDatabases;
use super::input::{APPLIED_OPTIONS, shape_alike};
use super::options::Options;
use super::pipeline::{Setup, compile};
use super::tree::{Literal, Plugin, plugins};
use crate::workers::logs::log_type::LogType;
use crate::workers::logs::parse::engine::ConfigErrors;
use crate::workers::logs::parse::grok::Dictionary;
use crate::workers::logs::parse::sources::Sources;

/// The options of inputs and outputs that are not carried over, and what takes their place. Spaces separate names.
const ADVICE: [(&str, &str); 7] = [
    (
        "sincedb_path sincedb_write_interval sincedb_clean_after",
        "positions are kept in the task's checkpoint, and Logstash's are not read",
    ),
    (
        "hosts user password api_key cloud_id cloud_auth ssl ssl_enabled cacert ssl_certificate_verification \
         ssl_verification_mode ssl_certificate_authorities",
        "events go to the node's embedded index; for OpenSearch or Elasticsearch, give the node `[opensearch]` settings",
    ),
    (
        "index template template_name template_overwrite manage_template document_type ilm_enabled data_stream",
        "indices are named after the log type, and mapped from its fields",
    ),
    ("document_id action", "each event has an id of its own, so a repeat is never stored twice"),
    ("stat_interval discover_interval close_older max_open_files", "files are looked at several times a second"),
    ("pipeline", "write the ingest pipeline's processors as filters"),
    ("ignore_older", "leave old files out with `from.exclude`, or set `from.start = \"end\"`"),
];

/// Where a task reads or writes: a word for its name, and its lines of TOML.
struct End {
    name: &'static str,
    lines: String,
}

#[derive(Default)]
struct Import {
    /// What is not carried over, and what to do instead.
    notes: Vec<String>,
    /// Lines for the node's settings file.
    settings: Vec<String>,
}

/// The definitions, as TOML, and notes of whatever they leave out. The notes open the TOML too, as comments.
pub(crate) fn import(path: &Path, filters: &CustomFilters) -> Result<(String, Vec<String>), ConfigErrors> {
    let (file, stored, mut import) = (path.to_string_lossy(), BTreeMap::new(), Import::default());
    let mut sources = Sources::on_disk(Path::new(""), &stored);
    let pipeline = files::load(&file, &mut sources)?;
    let (log_type, geoip) = (&LogType::default(), &GeoipDatabases::default());
    let dictionary = Arc::new(Dictionary::logstash());
    let setup = Setup { log_type, dictionary, filters, geoip, nested: true, checks_every_input: true };
    match compile(&file, setup, &mut sources) {
        Ok(program) => import.notes.extend(program.warnings),
        Err(errors) => import
            .notes
            .extend(errors.0.iter().map(|error| format!("{error} (until then, `apply` refuses the log type)"))),
    }
    let inputs: Vec<_> = plugins(&pipeline.inputs).into_iter().map(|(input, _)| input).collect();
    let froms: Vec<_> = inputs.iter().map(|input| import.input(input)).collect();
    let mut outputs = Vec::<End>::new();
    for (output, is_conditional) in plugins(&pipeline.outputs) {
        outputs.extend(
            import.output(output, is_conditional).filter(|new| outputs.iter().all(|old| old.lines != new.lines)),
        );
    }
    if outputs.is_empty() {
        outputs.push(index());
    }
    let stem = name_from(&path.file_stem().unwrap_or_default().to_string_lossy());
    let (mut body, mut tasks) = (String::new(), Vec::new());
    let names = log_types(&stem, &file, &inputs, &mut body);
    for (log_type, from) in names.iter().zip(froms).filter_map(|(log_type, from)| Some((log_type, from?))) {
        for (index, to) in outputs.iter().enumerate() {
            let name =
                unused(if index == 0 { log_type.clone() } else { format!("{log_type}-{}", to.name) }, &mut tasks);
            let to =
                if tasks.len() > outputs.len() && to.name == "file" { &own_file(to, &name, &mut import) } else { to };
            body += &format!("\n[tasks.etl.{name}]\nlogType = {}\n{}{}", quoted(log_type), from.lines, to.lines);
        }
    }
    if tasks.is_empty() {
        import.notes.push("no input became a task; add an etl task that reads your logs as this log type".to_owned());
    }
    Ok((import.heading() + body.trim_start(), import.notes))
}

/// Writes one log type for all the inputs that shape their events alike, and gives each input's.
fn log_types(stem: &str, file: &str, inputs: &[&Plugin], out: &mut String) -> Vec<String> {
    let shaping = |input: &&Plugin| Options::new(input, &BTreeMap::new(), |name| APPLIED_OPTIONS.contains(&name));
    let inputs: Vec<_> = inputs.iter().map(shaping).collect();
    if inputs.iter().all(|input| shape_alike(input, &inputs[0])) {
        *out += &format!("\n[logTypes.{stem}]\nlogstash = {}\n", quoted(file));
        return vec![stem.to_owned(); inputs.len()];
    }
    let (mut names, mut taken) = (Vec::<String>::new(), Vec::new());
    for (index, input) in inputs.iter().enumerate() {
        if let Some(alike) = inputs[..index].iter().position(|earlier| shape_alike(earlier, input)) {
            names.push(names[alike].clone());
            continue;
        }
        // A number would pick another input once the file is rearranged.
        let is_first_with =
            |key, text| inputs.iter().position(|other| other.optional(key) == Some(text)) == Some(index);
        let label =
            ["id", "type"].into_iter().find_map(|key| input.optional(key).filter(|text| is_first_with(key, text)));
        let label = label.map_or_else(|| (index + 1).to_string(), str::to_owned);
        let name = unused(format!("{stem}-{}", name_from(&label)), &mut taken);
        *out += &format!("\n[logTypes.{name}]\nlogstash = {}\nlogstashInput = {}\n", quoted(file), quoted(&label));
        names.push(name);
    }
    names
}

impl Import {
    fn input(&mut self, plugin: &Plugin) -> Option<End> {
        let own: &[&str] = match plugin.name.as_str() {
            "file" => &["path", "exclude", "start_position", "mode"],
            "syslog" => &["host", "port"],
            name => {
                return self.refuse(plugin, "input", match name {
                    "stdin" => "pipe the text to `hotseat parse --logstash`, or give an etl task the files to read",
                    "beats" => "read the files with a hotseat node, or point the shipper's Elasticsearch output at `/ingest/STREAM`",
                    "tcp" | "udp" => "send the lines to the node's `[inputs.syslog]`, and read its stream with `from.stream`",
                    "http" => "post the lines to the node's `/ingest/STREAM`, and read that stream with `from.stream`",
                    "rabbitmq" => "publish to a RabbitMQ stream, and read it with `from.stream`",
                    _ => "have the lines written to a file or posted to `/ingest/STREAM`, and give an etl task that to read",
                });
            }
        };
        let options = self.options(plugin, own, &APPLIED_OPTIONS);
        let end = if plugin.name == "file" { self.file_input(&options) } else { self.syslog_input(&options) };
        self.notes.extend(options.errors.take().iter().map(ToString::to_string));
        end
    }

    fn file_input(&mut self, options: &Options) -> Option<End> {
        let (paths, excluded) = (options.texts("path"), options.texts("exclude"));
        options.check("path", paths.first().ok_or("this option is required"))?;
        let mut lines = format!("from.files = {}\n", toml::Value::from(paths));
        if !excluded.is_empty() {
            lines += &format!("from.exclude = {}\n", toml::Value::from(excluded));
        }
        let reads_whole_files = options.choice("mode", &["tail", "read"]) == "read";
        if options.choice("start_position", &["end", "beginning"]) == "end" && !reads_whole_files {
            lines += "from.start = \"end\"\n";
        }
        Some(End { name: "file", lines })
    }

    fn syslog_input(&mut self, options: &Options) -> Option<End> {
        if !self.settings.is_empty() {
            options
                .refuse("port", "a node has one syslog listener; send these messages to the first, or to another node");
            return None;
        }
        let (host, port) = (options.text_or("host", "0.0.0.0"), options.text_or("port", "514"));
        let listen = if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") };
        self.settings =
            vec!["[inputs.syslog]".into(), format!("listen = {}", quoted(&listen)), "stream = \"syslog\"".into()];
        Some(End { name: "syslog", lines: "from.stream = \"syslog\"\n".to_owned() })
    }

    fn output(&mut self, plugin: &Plugin, is_conditional: bool) -> Option<End> {
        let end = match plugin.name.as_str() {
            "elasticsearch" | "opensearch" => {
                self.options(plugin, &[], &["id"]);
                index()
            }
            "file" => self.file_output(plugin)?,
            "stdout" => return self.refuse(plugin, "output", "watch the events with `hotseat search --follow`"),
            _ => {
                return self.refuse(
                    plugin,
                    "output",
                    "write to a stream or a file, and have the other program read that",
                );
            }
        };
        if is_conditional {
            let advice = "its task gets every event, unless a filter drops it";
            self.notes.push(format!("{}: the condition on this output is not carried over; {advice}", plugin.place));
        }
        Some(end)
    }

    fn file_output(&mut self, plugin: &Plugin) -> Option<End> {
        let options = self.options(plugin, &["path", "codec"], &["id"]);
        let codec = options.all("codec").last().map(Literal::to_json);
        if codec.is_some_and(|codec| codec != "json_lines" && codec != "json") {
            options.refuse("codec", "this is not carried over; the file gets lines of JSON");
        }
        let path = options.required("path").map(|path| match path.find("%{") {
            Some(reference) => {
                let fixed =
                    format!("{}events.ndjson", &path[..path[..reference].rfind('/').map_or(0, |slash| slash + 1)]);
                options.refuse("path", format!("a task writes one file, here {fixed}; rotate it with logrotate"));
                fixed
            }
            None => path.to_owned(),
        });
        self.notes.extend(options.errors.take().iter().map(ToString::to_string));
        path.map(|path| End { name: "file", lines: format!("to.file = {}\n", quoted(&path)) })
    }

    /// A plugin's `own` options. Any that are neither those nor `silent` are noted, by name alone: one may be a password.
    fn options(&mut self, plugin: &Plugin, own: &[&str], silent: &[&str]) -> Options {
        let mut by_advice = BTreeMap::<_, Vec<_>>::new();
        for name in plugin.attributes.iter().map(|option| option.name.as_str()) {
            let advice = ADVICE.iter().find(|(names, _)| names.split(' ').any(|known| known == name));
            if !own.contains(&name) && !silent.contains(&name) {
                by_advice
                    .entry(advice.map_or("hotseat has no such setting", |(_, advice)| advice))
                    .or_default()
                    .push(format!("`{name}`"));
            }
        }
        for (advice, names) in by_advice {
            self.notes.push(format!(
                "{}: not carried over from {}: {}; {advice}",
                plugin.place,
                plugin.name,
                names.join(", ")
            ));
        }
        Options::new(plugin, &BTreeMap::new(), |name| own.contains(&name))
    }

    fn refuse(&mut self, plugin: &Plugin, section: &str, advice: &str) -> Option<End> {
        self.notes.push(format!("{}: the {section} `{}` is not carried over; {advice}", plugin.place, plugin.name));
        None
    }

    fn heading(&self) -> String {
        let comment = |line: &String| format!("#   {}\n", line.replace(char::is_control, " "));
        let parts = [
            ("# To do, or to know:\n", &self.notes),
            ("# Add to the settings file of each node that listens:\n", &self.settings),
        ];
        let parts = parts.iter().filter(|(_, lines)| !lines.is_empty());
        parts.map(|(title, lines)| format!("{title}{}\n", lines.iter().map(comment).collect::<String>())).collect()
    }
}

fn index() -> End {
    End { name: "index", lines: "to.index = true\n".to_owned() }
}

/// A task mends the last line of its file when it starts, so each after the first gets a file beside it.
fn own_file(shared: &End, task: &str, import: &mut Import) -> End {
    import.notes.push(format!("the task {task} writes a file of its own, since tasks should not share one"));
    let (path, quote) = shared.lines.trim_end().split_at(shared.lines.trim_end().trim_end_matches(['"', '\'']).len());
    End { name: shared.name, lines: format!("{path}.{task}{quote}\n") }
}

fn quoted(text: &str) -> String {
    toml::Value::from(text).to_string()
}

/// A name that is valid for a log type or a task.
fn name_from(text: &str) -> String {
    let words: Vec<_> =
        text.split(|letter: char| !letter.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
    let name = words.join("-").to_lowercase();
    if name.is_empty() { "logstash".to_owned() } else { name[..name.len().min(24)].trim_end_matches('-').to_owned() }
}

/// `wanted`, with a number after it if it is `taken`.
fn unused(wanted: String, taken: &mut Vec<String>) -> String {
    let mut names = std::iter::once(wanted.clone()).chain((2..).map(|number| format!("{wanted}-{number}")));
    let name = names.find(|name| !taken.contains(name)).unwrap_or_default();
    taken.push(name.clone());
    name
}
