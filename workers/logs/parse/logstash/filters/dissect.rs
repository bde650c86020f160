//! The `dissect` filter, which cuts text at the delimiters between the keys of a pattern.

use super::{Action, Builder, FieldType, Name, Options, Record, Status, Value, filter};
use crate::workers::logs::parse::logstash::event::reference;

struct Dissection {
    source: Name,
    /// The text before the first key.
    prefix: String,
    keys: Vec<Key>,
    /// The indices of the keys, in the order that they are stored.
    order: Vec<usize>,
}

struct Key {
    role: Role,
    field: Name,
    /// What follows it. Only the last key may have nothing.
    delimiter: String,
    /// `->`: the delimiter may repeat.
    is_padded: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Role {
    /// `%{}`, `%{?name}`
    Skip,
    Set,
    /// `%{+name}`, `%{+name/2}`
    Append(u32),
    /// `%{&name}`: stored in the field that the value of `name` names.
    Indirect,
}

pub(super) fn dissect(options: &Options, builder: &mut Builder) -> Option<Action> {
    let dissection =
        |(field, pattern)| options.check("mapping", Dissection::new(builder.field(field), pattern, builder));
    let dissections: Vec<_> = options.text_pairs("mapping").into_iter().filter_map(dissection).collect();
    let mut conversions = Vec::new();
    for (field, name) in options.text_pairs("convert_datatype") {
        let field_type = options.check(
            "convert_datatype",
            match name {
                "int" => Ok(FieldType::Long),
                "float" => Ok(FieldType::Double),
                _ => Err(format!("`{name}` is neither int nor float")),
            },
        )?;
        conversions.push((builder.output(None, field, field_type), field_type, format!("{field}_{name}")));
    }
    filter(options, builder, &["_dissectfailure"], move |run| {
        let (record, mut status) = (&mut *run.record, Status::Succeeded);
        for dissection in &dissections {
            match record.read(dissection.source).map(|text| dissection.cut(record, text)) {
                Some(Some(parts)) => dissection.store(record, &parts),
                Some(None) => status = Status::Failed,
                None if status == Status::Succeeded => status = Status::Skipped,
                None => {}
            }
            record.check_room(0, 0)?;
        }
        for (field, field_type, suffix) in conversions.iter().filter(|_| status != Status::Failed) {
            let Some(value) = record.read(*field) else {
                record.tag(&format!("_dataconversionnullvalue_{suffix}"));
                continue;
            };
            match record.exact_float(value) {
                Some(float) if *field_type == FieldType::Double => record.write(*field, float),
                Some(float) => {
                    let whole = record.exact_integer(value).unwrap_or_else(|| record.leading_integer(float));
                    record.write(*field, whole);
                }
                None => record.tag(&format!("_dataconversionuncoercible_{suffix}")),
            }
        }
        Ok(status)
    })
}

impl Dissection {
    fn new(source: Name, pattern: &str, builder: &mut Builder) -> Result<Self, String> {
        let mut pieces = pattern.split("%{");
        let (prefix, mut keys) = (pieces.next().unwrap_or_default().to_owned(), Vec::<Key>::new());
        for piece in pieces {
            let (key, delimiter) = piece.split_once('}').ok_or("a `%{` is never closed")?;
            if keys.last().is_some_and(|last| last.delimiter.is_empty()) {
                return Err(format!("`%{{{key}}}` needs a delimiter between it and the key before it"));
            }
            let (is_padded, name) = (key.contains("->"), key.replace("->", ""));
            let ordered = name.rsplit_once('/').and_then(|(name, order)| Some((name, order.parse().ok()?)));
            let (name, order) = ordered.unwrap_or((&name, 0));
            let (role, name) = match name.split_at_checked(1) {
                _ if name.is_empty() => (Role::Skip, name),
                _ if name.starts_with("+&") || name.starts_with("&+") => {
                    return Err(format!("`%{{{key}}}` cannot both append and be indirect"));
                }
                Some(("?" | "*", name)) => (Role::Skip, name),
                Some(("+", name)) => (Role::Append(order), name),
                Some(("&", name)) => (Role::Indirect, name),
                _ => (Role::Set, name),
            };
            let field = builder.name(None, name);
            if matches!(role, Role::Set | Role::Append(_)) {
                builder.declare(field, Some(FieldType::Keyword));
            }
            keys.push(Key { role, field, delimiter: delimiter.to_owned(), is_padded });
        }
        if keys.is_empty() {
            return Err(format!("`{pattern}` has no key, such as %{{name}}"));
        }
        let mut order: Vec<_> = (0..keys.len()).collect();
        order.sort_by_key(|index| keys[*index].role);
        Ok(Self { source, prefix, keys, order })
    }

    /// The text of each key, if the pattern fits.
    fn cut(&self, record: &Record, value: Value) -> Option<Vec<Value>> {
        let text = record.text(value);
        let mut rest = text.strip_prefix(&self.prefix)?;
        let part = |key: &Key| {
            let start = text.len() - rest.len();
            let length = if key.delimiter.is_empty() { rest.len() } else { rest.find(&key.delimiter)? };
            rest = &rest[length + key.delimiter.len()..];
            rest = if key.is_padded { rest.trim_start_matches(&key.delimiter) } else { rest };
            Some(value.part(start..start + length))
        };
        self.keys.iter().map(part).collect()
    }

    fn store(&self, record: &mut Record, parts: &[Value]) {
        for &index in &self.order {
            let (Key { role, field, .. }, part) = (&self.keys[index], parts[index]);
            match role {
                Role::Skip => {}
                Role::Append(_) if let Some(start) = record.read(*field) => {
                    let before = index.checked_sub(1).map_or(&self.prefix, |before| &self.keys[before].delimiter);
                    let between = if before.is_empty() { " " } else { before };
                    record.write_text(*field, &[record.text(start), between, record.text(part)].concat());
                }
                Role::Set | Role::Append(_) => record.write(*field, part),
                Role::Indirect => {
                    let named = self.keys.iter().position(|key| key.role == Role::Skip && key.field == *field);
                    let name = named.map(|index| parts[index]).or_else(|| record.read(*field));
                    if let Some(name) = name.map(|name| record.text(name).to_owned()).filter(|name| !name.is_empty()) {
                        let field = reference(&mut record.names, None, &name);
                        record.write(field, part);
                    }
                }
            }
            if record.check_room(0, 0).is_err() {
                return;
            }
        }
    }
}
