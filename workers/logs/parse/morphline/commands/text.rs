//! Commands that cut and rewrite the text of values.

use std::collections::HashMap;
use std::ops::Range;

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};

use super::{Builder, Built, ConfigError, Params, span};
use crate::workers::logs::parse::charset::charset;
use crate::workers::logs::parse::engine::{cut, literal_pattern, replace, step};
use crate::workers::logs::parse::grok::Pattern;
use crate::workers::logs::parse::record::{Name, check_size};
use crate::workers::logs::parse::regex::{Mode, Regex, Replacement, Subject};
use crate::workers::logs::parse::reject::{Cause, Reject};

/// The parameter `key` as a pattern: grok if the command's `isRegex` is set, and otherwise plain text.
fn search(params: Params, key: &str, text: &str, builder: &mut Builder) -> Result<Regex, ConfigError> {
    if text.is_empty() {
        return Err(params.error(key, "it must not be empty"));
    }
    let source = if params.flag("isRegex", false)? { text.to_owned() } else { literal_pattern(text) };
    let pattern = Pattern::new(&source, &builder.dictionary(params)?, Mode::Replace);
    pattern.map(|pattern| pattern.regex).map_err(|error| params.error(key, error))
}

fn trimmed(text: &str, piece: Range<usize>, trim: bool) -> Range<usize> {
    if trim { span(text, text[piece].trim()) } else { piece }
}

pub(super) fn split(params: Params, builder: &mut Builder) -> Built {
    let input = builder.name(params.text("inputField")?);
    if params.has("outputField") == params.has("outputFields") {
        return Err(params.error("outputField", "give exactly one of `outputField` and `outputFields`"));
    }
    let all = params.optional("outputField")?.map(|field| builder.output(field));
    let columns: Vec<_> =
        params.texts("outputFields")?.iter().map(|name| (!name.is_empty()).then(|| builder.output(name))).collect();
    let separator = search(params, "separator", params.text("separator")?, builder)?;
    let limit = usize::try_from(params.number("limit", -1_i64)?).ok().filter(|limit| *limit > 0).unwrap_or(usize::MAX);
    let (trim, add_empty) = (params.flag("trim", true)?, params.flag("addEmptyStrings", false)?);
    Ok(step(move |run| {
        run.each_value(input, |run, value| {
            let ((text, entries), mut columns) = (run.record.text_and_entries(value), columns.iter());
            cut(&separator, text, limit, &mut run.scratch.spans, |piece| {
                let (field, piece): (Option<Name>, _) = (all.or_else(|| *columns.next()?), trimmed(text, piece, trim));
                entries
                    .extend(field.filter(|_| add_empty || !piece.is_empty()).map(|field| (field, value.part(piece))));
                check_size(entries.len(), 0)
            })?;
            Ok(true)
        })
    }))
}

pub(super) fn split_key_value(params: Params, builder: &mut Builder) -> Built {
    let input = builder.name(params.text("inputField")?);
    let prefix = params.text_or("outputFieldPrefix", "")?.to_owned();
    let separator = search(params, "separator", params.text_or("separator", "=")?, builder)?;
    let (trim, add_empty) = (params.flag("trim", true)?, params.flag("addEmptyStrings", false)?);
    Ok(step(move |run| {
        run.each_value(input, |run, pair| {
            let (text, spans) = (run.record.text(pair), &mut run.scratch.spans);
            let gap = separator
                .find(Subject::new(text), spans)?
                .then(|| spans.get(0))
                .flatten()
                .unwrap_or(text.len()..text.len());
            let (key, value) = (trimmed(text, 0..gap.start, trim), trimmed(text, gap.end..text.len(), trim));
            if add_empty || !value.is_empty() {
                prefix.clone_into(&mut run.scratch.text);
                run.scratch.text.push_str(&text[key]);
                let field = run.record.names.intern(&run.scratch.text);
                run.record.push(field, pair.part(value));
            }
            Ok(true)
        })
    }))
}

pub(super) fn find_replace(params: Params, builder: &mut Builder) -> Built {
    let field = builder.name(params.text("field")?);
    let regex = search(params, "pattern", params.text("pattern")?, builder)?;
    let replacement = params.text("replacement")?;
    let replacement = if params.flag("isRegex", false)? {
        Replacement::new(replacement, &regex).map_err(|error| params.error("replacement", error))?
    } else {
        Replacement::literal(replacement)
    };
    let first_only = params.flag("replaceFirst", false)?;
    Ok(step(move |run| {
        run.map_values(field, |run, value| {
            replace(&regex, &replacement, first_only, value, run.record, run.scratch).map(Some)
        })
    }))
}

pub(super) fn translate(params: Params, builder: &mut Builder) -> Built {
    let field = builder.name(params.text("field")?);
    let dictionary: HashMap<_, _> =
        params.pairs("dictionary")?.into_iter().map(|(key, value)| (key, value.to_constant())).collect();
    let fallback = params.setting.get("fallback").map(|value| value.to_constant());
    Ok(step(move |run| {
        run.map_values(field, |run, value| {
            let translation = dictionary.get(run.record.text(value)).or(fallback.as_ref());
            Ok(translation.map(|constant| constant.keep(run.record)))
        })
    }))
}

pub(super) fn to_string(params: Params, builder: &mut Builder) -> Built {
    let (field, trim) = (builder.name(params.text("field")?), params.flag("trim", false)?);
    Ok(step(move |run| {
        run.map_values(field, |run, value| {
            let text = run.record.text(value);
            Ok(Some(value.part(trimmed(text, 0..text.len(), trim))))
        })
    }))
}

/// A record holds text, and a reader takes text as it is, so there is nothing to encode.
pub(super) fn to_byte_array(params: Params, builder: &mut Builder) -> Built {
    params.optional("charset")?.map(charset).transpose().map_err(|error| params.error("charset", error))?;
    to_string(params, builder)
}

pub(super) fn decode_base64(params: Params, builder: &mut Builder) -> Built {
    let field = builder.name(params.text("field")?);
    Ok(step(move |run| {
        run.map_values(field, |run, value| {
            // As in Kite, either alphabet will do, and line breaks and padding do not matter.
            let digits = run.record.text(value).bytes().filter(|byte| !byte.is_ascii_whitespace() && *byte != b'=');
            let standard = |digit| match digit {
                b'-' => b'+',
                b'_' => b'/',
                digit => digit,
            };
            let bytes = BASE64_STANDARD_NO_PAD.decode(digits.map(standard).collect::<Vec<_>>());
            let text = bytes.ok().and_then(|bytes| String::from_utf8(bytes).ok());
            let text = text.ok_or_else(|| Reject::new(Cause::BadValue, "expected UTF-8 text in Base64"))?;
            Ok(Some(run.record.keep(&text, false)))
        })
    }))
}
