//! Checks a morphline file or a Logstash pipeline on its own, with no log type.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use super::engine::ConfigErrors;
use super::grok::Dictionary;
use super::logstash::{self, Setup};
use super::morphline;
use super::plugins::Plugins;
use super::sources::Sources;
use crate::read_text;
use crate::workers::logs::log_type::LogType;

/// Says that the file is valid, and gives any warnings. How it begins tells which language it is in.
pub(crate) fn check_file(file: &Path, plugins: &Plugins) -> Result<(String, Vec<String>), ConfigErrors> {
    let (name, stored) = (file.to_string_lossy(), BTreeMap::new());
    let mut sources = Sources::on_disk(Path::new(""), &stored);
    if file.is_dir() || read_text(file).is_ok_and(|text| logstash::is_pipeline(&text)) {
        let (log_type, dictionary) = (&LogType::default(), Arc::new(Dictionary::logstash()));
        let Plugins { filters, geoip, .. } = plugins;
        let setup = Setup { log_type, dictionary, filters, geoip, nested: true, checks_every_input: true };
        let warnings = logstash::compile(&name, setup, &mut sources)?.warnings;
        return Ok((format!("{name}: the Logstash pipeline is valid"), warnings));
    }
    sources.environment = true;
    let verdict = match morphline::check(&name, &plugins.commands, &mut sources)? {
        1 => format!("{name}: the morphline is valid"),
        count => format!("{name}: all {count} morphlines are valid"),
    };
    Ok((verdict, Vec::new()))
}
