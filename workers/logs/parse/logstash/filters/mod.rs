//! Logstash's filters.

mod csv;
mod date;
mod dissect;
mod fingerprint;
mod flow;
mod geoip;
mod grok;
mod kv;
mod mutate;
mod network;
mod prune;
mod text;
mod translate;
mod useragent;

pub(super) use grok::dictionary;
pub(super) use text::decode_json;

use super::builder::Builder;
use super::common::{Common, Status, filter};
use super::custom::Build;
use super::options::Options;
use crate::workers::logs::log_type::FieldType;
use crate::workers::logs::parse::engine::{Action, Context};
use crate::workers::logs::parse::record::{Name, Record, Value};
use crate::workers::logs::parse::reject::Reject;

/// Each filter's name, its options beside the common ones, and what compiles it.
pub(super) const BUILT_IN: &[(&str, &str, Build)] = &[
    ("cidr", "address address_field network network_path separator refresh_interval", network::cidr),
    (
        "csv",
        "source target columns separator quote_char convert autogenerate_column_names autodetect_column_names \
         skip_header skip_empty_columns skip_empty_rows",
        csv::csv,
    ),
    ("date", "match target timezone locale tag_on_failure", date::date),
    ("dissect", "mapping convert_datatype tag_on_failure", dissect::dissect),
    ("drop", "percentage", flow::drop),
    (
        "fingerprint",
        "source target method key base64encode concatenate_sources concatenate_all_fields",
        fingerprint::fingerprint,
    ),
    ("geoip", "source target fields database default_database_type cache_size tag_on_failure", geoip::geoip),
    (
        "grok",
        "match overwrite target break_on_match keep_empty_captures named_captures_only patterns_dir \
         patterns_files_glob pattern_definitions tag_on_failure tag_on_timeout timeout_millis timeout_scope",
        grok::grok,
    ),
    ("json", "source target skip_on_invalid_json tag_on_failure", text::json),
    (
        "kv",
        "source target prefix field_split field_split_pattern value_split value_split_pattern whitespace \
         include_brackets recursive trim_key trim_value remove_char_key remove_char_value transform_key \
         transform_value include_keys exclude_keys default_keys allow_duplicate_values allow_empty_values \
         tag_on_failure tag_on_timeout timeout_millis",
        kv::kv,
    ),
    (
        "mutate",
        "coerce rename update replace convert gsub uppercase capitalize lowercase strip split join merge copy \
         tag_on_failure",
        mutate::mutate,
    ),
    ("prune", "whitelist_names blacklist_names whitelist_values blacklist_values interpolate", prune::prune),
    ("split", "field target terminator", flow::split),
    (
        "syslog_pri",
        "syslog_pri_field_name use_labels facility_labels severity_labels tag_on_failure",
        network::syslog_pri,
    ),
    (
        "translate",
        "source field target destination dictionary dictionary_path exact regex fallback override iterate_on \
         refresh_interval refresh_behaviour yaml_dictionary_code_point_limit yaml_load_strategy",
        translate::translate,
    ),
    ("urldecode", "field all_fields charset tag_on_failure", text::urldecode),
    ("useragent", "source target prefix lru_cache_size regexes", useragent::useragent),
];

/// The option `key`, or its older spelling.
fn either<'a>(options: &'a Options, key: &str, older: &str) -> Option<&'a str> {
    if options.has(key) && options.has(older) {
        options.refuse(older, format!("it is the old name of `{key}`; give only one of them"));
    }
    options.optional(key).or(options.optional(older))
}
