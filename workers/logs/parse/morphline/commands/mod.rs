//! Kite's commands.

mod csv;
mod fields;
mod flow;
mod grok;
mod json;
mod lines;
mod stamps;
mod text;
mod uri;

use super::builder::{ANY, Builder, Command};
use super::params::Params;
use crate::workers::logs::parse::engine::{Action, ConfigError, span};

type Built = Result<Action, ConfigError>;

pub(super) const BUILT_IN: &[Command] = &[
    ("addCurrentTime", "field preserveExisting", stamps::add_current_time),
    ("addLocalHost", "field useIP preserveExisting", stamps::add_local_host),
    ("addValues", ANY, fields::add_values),
    ("addValuesIfAbsent", ANY, fields::add_values_if_absent),
    ("contains", ANY, fields::contains),
    (
        "convertTimestamp",
        "field inputFormats inputTimezone inputLocale outputFormat outputTimezone outputLocale",
        stamps::convert_timestamp,
    ),
    ("decodeBase64", "field", text::decode_base64),
    ("dropRecord", "", flow::drop_record),
    ("equals", ANY, fields::equals),
    ("extractJsonPaths", "paths flatten", json::extract_paths),
    ("extractURIComponent", "inputField outputField component failOnInvalidURI", uri::extract_component),
    ("extractURIComponents", "inputField outputFieldPrefix failOnInvalidURI", uri::extract_components),
    (
        "extractURIQueryParameters",
        "parameter inputField outputField failOnInvalidURI maxParameters charset",
        uri::extract_query_parameters,
    ),
    (
        "findReplace",
        "field pattern replacement isRegex replaceFirst dictionaryResources dictionaryFiles dictionaryString",
        text::find_replace,
    ),
    ("generateUUID", "field preserveExisting prefix type", stamps::generate_uuid),
    (
        "grok",
        "expressions extract numRequiredMatches findSubstrings addEmptyStrings dictionaryResources dictionaryFiles dictionaryString",
        grok::grok,
    ),
    ("head", "limit", flow::head),
    ("if", "conditions then else", flow::if_then_else),
    ("loadSolr", "solrLocator boosts", flow::load_solr),
    ("logDebug", "format args", flow::log),
    ("logError", "format args", flow::log),
    ("logInfo", "format args", flow::log),
    ("logTrace", "format args", flow::log),
    ("logWarn", "format args", flow::log),
    ("not", ANY, flow::not),
    ("pipe", "id importCommands commands", flow::pipe),
    ("readBlob", "outputField supportedMimeTypes", lines::read_blob),
    (
        "readCSV",
        "columns separator quoteChar commentPrefix charset ignoreFirstLine trim addEmptyStrings maxCharactersPerRecord \
         onMaxCharactersPerRecord supportedMimeTypes",
        csv::read_csv,
    ),
    ("readClob", "outputField charset supportedMimeTypes", lines::read_clob),
    ("readJson", "outputClass supportedMimeTypes", json::read_json),
    ("readLine", "charset ignoreFirstLine commentPrefix supportedMimeTypes", lines::read_line),
    ("readMultiLine", "regex what negate charset supportedMimeTypes", lines::read_multi_line),
    ("removeFields", "blacklist whitelist", fields::remove_fields),
    (
        "removeValues",
        "nameBlacklist nameWhitelist valueBlacklist valueWhitelist nameCacheCapacity valueCacheCapacity",
        fields::replace_values,
    ),
    (
        "replaceValues",
        "replacement nameBlacklist nameWhitelist valueBlacklist valueWhitelist nameCacheCapacity valueCacheCapacity",
        fields::replace_values,
    ),
    ("sample", "probability seed", flow::sample),
    ("sanitizeUnknownSolrFields", "solrLocator renameToPrefix", fields::sanitize),
    ("setValues", ANY, fields::set_values),
    (
        "split",
        "inputField outputField outputFields separator isRegex limit trim addEmptyStrings dictionaryResources \
         dictionaryFiles dictionaryString",
        text::split,
    ),
    (
        "splitKeyValue",
        "inputField outputFieldPrefix separator isRegex trim addEmptyStrings dictionaryResources dictionaryFiles \
         dictionaryString",
        text::split_key_value,
    ),
    ("toByteArray", "field charset", text::to_byte_array),
    ("toString", "field trim", text::to_string),
    ("translate", "field dictionary fallback", text::translate),
    ("tryRules", "rules copyRecords catchExceptions throwExceptionIfAllRulesFailed", flow::try_rules),
];
