//! The `mutate` filter.

use std::borrow::Cow;
use std::convert::Infallible;

use super::{Action, Builder, Context, FieldType, Name, Options, Record, Reject, Status, Value, filter};
use crate::workers::logs::parse::engine::{Outcome, cut, literal_pattern, replace, span};
use crate::workers::logs::parse::logstash::convert::Case;
use crate::workers::logs::parse::logstash::template::{FieldTemplate, RegexTemplate, Template, join, ruby_regex};
use crate::workers::logs::parse::record::check_size;
use crate::workers::logs::parse::regex::{Regex, Replacement, ReplacementPart};

/// Logstash applies the operations in this order, however they are written.
const ORDER: [&str; 14] = [
    "coerce",
    "rename",
    "update",
    "replace",
    "convert",
    "gsub",
    "uppercase",
    "capitalize",
    "lowercase",
    "strip",
    "split",
    "join",
    "merge",
    "copy",
];

enum Operation {
    Coerce(Name, Template),
    Rename(FieldTemplate, FieldTemplate),
    Update(Name, Template),
    Replace(Name, Template),
    Convert(Name, Target),
    Gsub(Name, RegexTemplate, Vec<Piece>),
    ChangeCase(Name, Case),
    Strip(Name),
    /// A single space stands for any white space, which is also dropped from the start.
    Split {
        field: Name,
        separator: Box<Regex>,
        is_space: bool,
    },
    Join(Name, String),
    Merge {
        into: Name,
        from: Name,
    },
    Copy {
        from: Name,
        to: Name,
    },
}

#[derive(Clone, Copy)]
enum Target {
    String,
    Boolean,
    /// `european` numbers have a decimal comma, and points between their thousands.
    Number {
        float: bool,
        european: bool,
    },
}

/// Part of a replacement for `gsub`.
enum Piece {
    Text(Template),
    Group(usize),
    Named(String),
}

pub(super) fn mutate(options: &Options, builder: &mut Builder) -> Option<Action> {
    let mut operations = Vec::new();
    for key in ORDER {
        if key == "gsub" {
            operations.extend(gsubs(options, builder));
        } else if key == "strip" || Case::named(key).is_some() {
            let operation =
                |field| Case::named(key).map_or(Operation::Strip(field), |case| Operation::ChangeCase(field, case));
            operations.extend(options.texts(key).into_iter().map(|field| operation(builder.field(field))));
        } else {
            let pairs = options.text_pairs(key).into_iter();
            operations.extend(pairs.filter_map(|(field, text)| Operation::new(key, field, text, options, builder)));
        }
    }
    filter(options, builder, &["_mutate_error"], move |run| {
        for operation in &operations {
            if !operation.apply(run)? {
                return Ok(Status::Failed);
            }
            run.record.check_room(0, 0)?;
        }
        Ok(Status::Succeeded)
    })
}

fn gsubs(options: &Options, builder: &mut Builder) -> Vec<Operation> {
    let texts = options.texts("gsub");
    let (triples, rest) = texts.as_chunks();
    if !rest.is_empty() {
        options.refuse("gsub", "expected a field, a pattern and a replacement, one or more times");
    }
    let gsub = |[field, pattern, replacement]: &[&str; 3]| {
        let regex = options.check("gsub", RegexTemplate::new(builder.template(options, "gsub", pattern)))?;
        Some(Operation::Gsub(
            builder.field(field),
            regex,
            pieces(replacement, |text| builder.template(options, "gsub", text)),
        ))
    };
    triples.iter().filter_map(gsub).collect()
}

/// Ruby's replacement syntax: `\1`, `\k<name>`, `\0` or `\&` for the whole match, and `\\` for a backslash.
fn pieces(mut text: &str, mut template: impl FnMut(&str) -> Template) -> Vec<Piece> {
    let mut pieces = Vec::new();
    while let Some((before, after)) = text.split_once('\\') {
        let named = after.strip_prefix("k<").and_then(|name| name.split_once('>'));
        let piece;
        (piece, text) = match after.as_bytes().first() {
            Some(digit @ b'0'..=b'9') => (Piece::Group(usize::from(digit - b'0')), &after[1..]),
            Some(b'&') => (Piece::Group(0), &after[1..]),
            _ if let Some((name, rest)) = named => (Piece::Named(name.to_owned()), rest),
            _ => (Piece::Text(Template::plain("\\")), after.strip_prefix('\\').unwrap_or(after)),
        };
        pieces.extend([Piece::Text(template(before)), piece]);
    }
    pieces.push(Piece::Text(template(text)));
    pieces
}

impl Operation {
    fn new(key: &str, field: &str, text: &str, options: &Options, builder: &mut Builder) -> Option<Self> {
        Some(match key {
            "coerce" => Self::Coerce(builder.field(field), builder.template(options, key, text)),
            "update" => Self::Update(builder.field(field), builder.template(options, key, text)),
            "replace" => {
                let template = builder.template(options, key, text);
                let field = builder.name(None, field);
                builder.retype(field, FieldType::Keyword);
                Self::Replace(field, template)
            }
            "rename" => {
                let (from, to) =
                    (builder.field_template(options, key, field), builder.field_template(options, key, text));
                if let (&FieldTemplate::Fixed(from), &FieldTemplate::Fixed(to)) = (&from, &to) {
                    builder.field(field);
                    builder.declare_move(from, to);
                }
                Self::Rename(from, to)
            }
            "convert" => {
                let (target, field_type) = options.check(key, Target::named(text))?;
                let field = builder.field(field);
                builder.retype(field, field_type);
                Self::Convert(field, target)
            }
            "split" => {
                let separator = if text == " " { r"\s+".to_owned() } else { literal_pattern(text) };
                let separator = Box::new(options.check(key, ruby_regex(&separator))?);
                Self::Split { field: builder.field(field), separator, is_space: text == " " }
            }
            "join" => Self::Join(builder.field(field), text.to_owned()),
            "merge" => Self::Merge { into: builder.field(field), from: builder.field(text) },
            _ => {
                let (from, to) = (builder.field(field), builder.name(None, text));
                builder.declare_copy(from, to);
                Self::Copy { from, to }
            }
        })
    }

    /// False if the event makes the operation impossible.
    fn apply(&self, run: &mut Context) -> Outcome {
        let record = &mut *run.record;
        let change = match self {
            Self::Coerce(field, default) => {
                let is_null = record.read_even_null(*field).is_some_and(|value| record.is_json(value, "null"));
                is_null.then(|| (*field, default.value(record)))
            }
            Self::Rename(from, to) => {
                let (from, to) = (from.resolve(record), to.resolve(record));
                record.read_even_null(from).inspect(|_| record.delete(from)).map(|value| (to, value))
            }
            Self::Update(field, template) => record.read_even_null(*field).map(|_| (*field, template.value(record))),
            Self::Replace(field, template) => Some((*field, template.value(record))),
            Self::Convert(field, target) => each_item(record, *field, |record, item| target.convert(record, item)),
            Self::Gsub(field, regex, pieces) => return gsub(*field, regex, pieces, run),
            Self::ChangeCase(field, case) => each_item(record, *field, |record, item| {
                if item.is_json { item } else { record.keep(&case.apply(record.text(item)), false) }
            }),
            Self::Strip(field) => each_item(record, *field, |record, item| {
                let text = record.text(item);
                let stripped =
                    text.trim_matches(|letter: char| letter.is_ascii_whitespace() || "\0\x0b".contains(letter));
                if item.is_json { item } else { item.part(span(text, stripped)) }
            }),
            Self::Split { field, separator, is_space } => {
                let Some(value) = record.read(*field).filter(|value| !value.is_json) else { return Ok(true) };
                let mut parts = Vec::new();
                cut(separator, record.text(value), usize::MAX, &mut run.scratch.spans, |piece| {
                    parts.extend((!is_space || !piece.is_empty()).then(|| value.part(piece)));
                    check_size(parts.len(), 0)
                })?;
                while parts.pop_if(|last| last.len() == 0).is_some() {}
                Some((*field, record.keep_array(&parts)))
            }
            Self::Join(field, separator) => record.read(*field).filter(|value| record.is_array(*value)).map(|array| {
                let mut text = String::new();
                join(record, array, separator, &mut text);
                (*field, record.keep(&text, false))
            }),
            Self::Merge { into, from } => merge(record, *into, *from).map(|merged| (*into, merged)),
            Self::Copy { from, to } => record.read(*from).map(|value| (*to, value)),
        };
        change.into_iter().for_each(|(field, value)| record.write(field, value));
        Ok(true)
    }
}

/// What a field becomes when its value, or each item of it, is changed. An object stays as it is.
fn each_item(record: &mut Record, field: Name, change: impl Fn(&mut Record, Value) -> Value) -> Option<(Name, Value)> {
    let value = record.read(field).filter(|value| !record.is_object(*value))?;
    let Ok(changed) = record.map_items(value, |record, item| Ok::<_, Infallible>(change(record, item)));
    Some((field, changed))
}

fn gsub(field: Name, regex: &RegexTemplate, pieces: &[Piece], run: &mut Context) -> Outcome {
    let (Some(value), mut slot) = (run.record.read(field), None) else { return Ok(true) };
    let Some(regex) = regex.resolve(run.record, &mut slot) else { return Ok(false) };
    let insert = |piece: &Piece| match piece {
        Piece::Text(template) => Some(ReplacementPart::Text(template.render(run.record).into_owned())),
        Piece::Group(group) => Some(ReplacementPart::Group(*group)),
        Piece::Named(name) => {
            regex.named_groups().find(|(_, known)| known == name).map(|(group, _)| ReplacementPart::Group(group))
        }
    };
    let Some(replacement) = pieces.iter().map(insert).collect::<Option<_>>().map(Replacement) else { return Ok(false) };
    let scratch = &mut *run.scratch;
    let changed = run.record.map_items(value, |record, item| -> Result<_, Reject> {
        if item.is_json { Ok(item) } else { replace(regex, &replacement, false, item, record, scratch) }
    })?;
    run.record.write(field, changed);
    Ok(true)
}

/// The array of the values of two fields. Two objects are merged in place, and an object merges with nothing else.
fn merge(record: &mut Record, into: Name, from: Name) -> Option<Value> {
    let values = [record.read(into), record.read(from)];
    match values.map(|value| value.filter(|value| record.is_object(*value))) {
        [None, None] => {
            let items: Vec<_> = values.into_iter().flatten().flat_map(|value| record.items(value)).collect();
            return Some(record.keep_array(&items));
        }
        [Some(_), Some(added)] => record.write_members(Some(into), added),
        _ => {}
    }
    None
}

impl Target {
    fn named(name: &str) -> Result<(Self, FieldType), String> {
        let european = name.ends_with("_eu");
        Ok(match name {
            "string" => (Self::String, FieldType::Keyword),
            "boolean" => (Self::Boolean, FieldType::Boolean),
            "integer" | "integer_eu" => (Self::Number { float: false, european }, FieldType::Long),
            "float" | "float_eu" => (Self::Number { float: true, european }, FieldType::Double),
            _ => {
                return Err(format!("`{name}` is not one of string, boolean, integer, integer_eu, float and float_eu"));
            }
        })
    }

    fn convert(self, record: &mut Record, value: Value) -> Value {
        let text = record.text(value);
        if value.is_json && text.starts_with(['n', '[', '{']) {
            return value;
        }
        let is_any = |words: &[&str]| words.iter().any(|word| word.eq_ignore_ascii_case(text));
        match self {
            Self::String => value.part(0..text.len()),
            Self::Boolean if is_any(&["true", "t", "yes", "y", "1", "1.0"]) => record.keep_boolean(true),
            Self::Boolean if is_any(&["false", "f", "no", "n", "0", "0.0", ""]) => record.keep_boolean(false),
            Self::Boolean => value,
            Self::Number { float, european } => {
                let plain: Cow<str> = match text {
                    "true" if value.is_json => "1".into(),
                    _ if value.is_json => text.into(),
                    _ if european => text.replace('.', "").replace(',', ".").into(),
                    _ if text.bytes().any(|byte| byte == b',') => text.replace(',', "").into(),
                    _ => text.into(),
                };
                let changed = (plain != text).then(|| plain.into_owned());
                let value = changed.map_or(value, |plain| record.keep(&plain, false));
                if float { record.leading_float(value) } else { record.leading_integer(value) }
            }
        }
    }
}
