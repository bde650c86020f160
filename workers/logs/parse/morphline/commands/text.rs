//! Commands that cut and rewrite the text of values.

use std::collections::HashMap;
use std::ops::Range;

use super::{Builder, Built, ConfigError, Params, span};
use crate::workers::logs::parse::Reject;
use crate::workers::logs::parse::engine::step;
use crate::workers::logs::parse::grok::Pattern;
use crate::workers::logs::parse::record::{Name, check_size};
use crate::workers::logs::parse::regex::{Mode, Regex, Replacement, Spans, Subject};

/// The parameter `key` as a pattern: grok if the command's `isRegex` is set, and otherwise plain text.
fn search(params: Params, key: &str, text: &str, builder: &mut Builder) -> Result<Regex, ConfigError> {
    if text.is_empty() {
        return Err(params.error(key, "it must not be empty"));
    }
    let quoted = || text.chars().map(|character| format!(r"\x{{{:x}}}", u32::from(character))).collect();
    let source = if params.flag("isRegex", false)? { text.to_owned() } else { quoted() };
    let pattern = Pattern::new(&source, &builder.dictionary(params)?, Mode::Replace);
    pattern.map(|pattern| pattern.regex).map_err(|error| params.error(key, error))
}

/// Cuts `text` at a separator, into at most `limit` pieces.
fn cut(
    separator: &Regex,
    text: &str,
    limit: usize,
    spans: &mut Spans,
    mut piece: impl FnMut(Range<usize>) -> Result<(), Reject>,
) -> Result<(), Reject> {
    let (subject, mut start, mut pieces) = (Subject::new(text), 0, 1);
    let mut found = separator.find(subject, spans)?;
    while let Some(gap) = spans.get(0).filter(|_| found && pieces < limit) {
        // An empty separator cuts only between characters.
        if !gap.is_empty() || (start < gap.start && gap.end < text.len()) {
            piece(start..gap.start)?;
            (start, pieces) = (gap.end, pieces + 1);
        }
        found = separator.find_next(subject, spans)?;
    }
    piece(start..text.len())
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
            let (text, spans, out) = (run.record.text(value), &mut run.scratch.spans, &mut run.scratch.text);
            let (subject, mut copied) = (Subject::new(text), 0);
            let mut found = regex.find(subject, spans)?;
            out.clear();
            while let Some(whole) = spans.get(0).filter(|_| found) {
                out.push_str(&text[copied..whole.start]);
                for piece in replacement.pieces(text, spans) {
                    out.push_str(piece);
                    run.record.check_room(0, out.len())?;
                }
                copied = whole.end;
                found = !first_only && regex.find_next(subject, spans)?;
            }
            out.push_str(&text[copied..]);
            Ok(Some(run.record.keep(out, false)))
        })
    }))
}

pub(super) fn translate(params: Params, builder: &mut Builder) -> Built {
    let field = builder.name(params.text("field")?);
    let dictionary: HashMap<_, _> =
        params.pairs("dictionary")?.into_iter().map(|(key, value)| (key, value.to_value())).collect();
    let fallback = params.setting.get("fallback").map(|value| value.to_value());
    Ok(step(move |run| {
        run.map_values(field, |run, value| {
            let translation = dictionary.get(run.record.text(value)).or(fallback.as_ref());
            Ok(translation.map(|(text, is_json)| run.record.keep(text, *is_json)))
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
