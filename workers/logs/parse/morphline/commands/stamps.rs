//! Commands that convert a record's time, or stamp it with a time, an id or a host.

use std::net::ToSocketAddrs;
use std::sync::LazyLock;

use super::{Builder, Built, ConfigError, Params};
use crate::workers::logs::parse::engine::{Context, keep_time, step};
use crate::workers::logs::parse::json::lossy;
use crate::workers::logs::parse::record::Value;
use crate::workers::logs::parse::time::{self, LANGUAGES, TimeFormat, TimeReader};

const DEFAULT_INPUTS: [&str; 5] = [
    "ISO8601",
    "EEE MMM d HH:mm:ss z yyyy",
    "EEE, dd MMM yyyy HH:mm:ss z",
    "EEEE, dd-MMM-yy HH:mm:ss z",
    "EEE MMM d HH:mm:ss yyyy",
];
const DEFAULT_OUTPUT: &str = "yyyy-MM-dd'T'HH:mm:ss.SSS'Z'";

static HOST_NAME: LazyLock<String> = LazyLock::new(|| gethostname::gethostname().to_string_lossy().into_owned());

/// What the host's name resolves to, as Java finds it. A name that does not resolve stands in for the address.
static HOST_ADDRESS: LazyLock<String> = LazyLock::new(|| {
    let addresses = (HOST_NAME.as_str(), 0).to_socket_addrs().into_iter().flatten();
    addresses
        .min_by_key(|address| address.is_ipv6())
        .map_or_else(|| HOST_NAME.clone(), |address| address.ip().to_string())
});

pub(super) fn convert_timestamp(params: Params, builder: &mut Builder) -> Built {
    let field = builder.name(params.text_or("field", "timestamp")?);
    let format = |key, text| TimeFormat::new(text).map_err(|error| params.error(key, error));
    let zone = |key| time::zone(params.text_or(key, "UTC")?).map_err(|error| params.error(key, error));
    let inputs = if params.has("inputFormats") { params.texts("inputFormats")? } else { DEFAULT_INPUTS.to_vec() };
    let formats = inputs.into_iter().map(|text| format("inputFormats", text)).collect::<Result<_, _>>()?;
    let reader = TimeReader { formats, zone: zone("inputTimezone")? };
    let (output, output_zone) =
        (format("outputFormat", params.text_or("outputFormat", DEFAULT_OUTPUT)?)?, zone("outputTimezone")?);
    // The usual output is written without going through its pattern.
    let is_default = params.text_or("outputFormat", DEFAULT_OUTPUT)? == DEFAULT_OUTPUT
        && params.text_or("outputTimezone", "UTC")? == "UTC";
    check_locale(
        params,
        "inputLocale",
        params.has("inputFormats") && reader.formats.iter().any(TimeFormat::has_words),
        &LANGUAGES,
    )?;
    check_locale(params, "outputLocale", output.has_words(), &["en"])?;
    Ok(step(move |run| {
        run.map_values(field, |run, value| {
            Ok(reader.read(run.record.text(value), run.now).map(|time| {
                if is_default && time.subsec_nanosecond() % 1_000_000 == 0 {
                    return keep_time(run.record, time, &mut run.scratch.bytes);
                }
                run.scratch.bytes.clear();
                output.write(&mut run.scratch.bytes, time, &output_zone);
                run.record.keep(&lossy(&run.scratch.bytes), false)
            }))
        })
    }))
}

/// A locale matters only to a format that has words.
fn check_locale(params: Params, key: &str, has_words: bool, languages: &[&str]) -> Result<(), ConfigError> {
    let language = params.text_or(key, "")?.split(['_', '-']).next().unwrap_or_default();
    if has_words && !language.is_empty() && !languages.contains(&language) {
        return Err(params.error(key, format!("names of months are known only in: {}", languages.join(", "))));
    }
    Ok(())
}

/// A command that gives a field a value, unless it has one that is to be preserved.
fn stamp(
    params: Params,
    builder: &mut Builder,
    field: &'static str,
    value: impl Fn(&mut Context) -> Value + Send + Sync + 'static,
) -> Built {
    let (field, preserve) = (builder.output(params.text_or("field", field)?), params.flag("preserveExisting", true)?);
    Ok(step(move |run| {
        if !preserve || run.record.values(field).next().is_none() {
            let value = value(run);
            run.record.clear(field);
            run.record.push(field, value);
        }
        Ok(true)
    }))
}

/// The time is when the event was first read, so that a replay gives the same.
pub(super) fn add_current_time(params: Params, builder: &mut Builder) -> Built {
    stamp(params, builder, "timestamp", |run| {
        run.record.keep(itoa::Buffer::new().format(run.now.as_millisecond()), true)
    })
}

pub(super) fn add_local_host(params: Params, builder: &mut Builder) -> Built {
    let host = if params.flag("useIP", true)? { &HOST_ADDRESS } else { &HOST_NAME };
    stamp(params, builder, "host", move |run| run.record.keep(host, false))
}

pub(super) fn generate_uuid(params: Params, builder: &mut Builder) -> Built {
    let prefix = params.text_or("prefix", "")?.to_owned();
    let secure = params.choice("type", &["secure", "nonSecure"])? == "secure";
    stamp(params, builder, "id", move |run| {
        let quick = || uuid::Builder::from_random_bytes(fastrand::u128(..).to_le_bytes()).into_uuid();
        let id = if secure { uuid::Uuid::new_v4() } else { quick() };
        prefix.clone_into(&mut run.scratch.text);
        run.scratch.text.push_str(id.hyphenated().encode_lower(&mut uuid::Uuid::encode_buffer()));
        run.record.keep(&run.scratch.text, false)
    })
}
