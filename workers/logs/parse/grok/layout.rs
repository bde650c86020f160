//! The JSON that a pattern's captures become, worked out once so that writing it needs no look-ups.

use jiff::Timestamp;

use super::{Capture, GrokError, Pattern};
use crate::workers::logs::event::{NESTED, Span, Table};
use crate::workers::logs::log_type::{dotted, segments};
use crate::workers::logs::parse::Reject;
use crate::workers::logs::parse::regex::Spans;
use crate::workers::logs::parse::typing::{Conversion, Typing};
use crate::workers::logs::parse::{columns, json};

pub(crate) struct Layout {
    members: Vec<Member>,
    time_groups: Vec<usize>,
}

/// A field with the groups that fill it, or an object with members of its own.
#[derive(Default)]
struct Member {
    key: json::Key,
    path: String,
    /// The same, with its keys joined by [`NESTED`].
    keys: String,
    groups: Vec<(usize, Conversion)>,
    members: Vec<Member>,
}

/// One match, on its way to JSON.
struct Match<'a> {
    text: &'a str,
    spans: &'a Spans,
    typing: &'a Typing,
    now: Timestamp,
}

impl Capture<'_> {
    /// A declared type wins over the suffix, unless they agree.
    pub fn conversion_under(&self, typing: &Typing) -> Conversion {
        let name = dotted(self.field);
        match typing.fields.get(&name) {
            _ if let Some(table) = typing.translations.get(&name) => Conversion::Translate(*table),
            Some(declared) if *declared != self.conversion.field_type() => Conversion::To(*declared),
            _ => self.conversion,
        }
    }
}

impl Layout {
    pub fn new(pattern: &Pattern, typing: &Typing) -> Result<Self, GrokError> {
        let (mut root, mut time_groups) = (Member::default(), Vec::new());
        for capture in pattern.captures() {
            if typing.time_field == Some(dotted(capture.field)) {
                time_groups.push(capture.group);
            } else {
                let field = segments(capture.field).into_iter().fold(&mut root, Member::member);
                field.groups.push((capture.group, capture.conversion_under(typing)));
            }
        }
        root.check()?;
        Ok(Self { members: root.members, time_groups })
    }

    /// Appends the fields of a match, each followed by a comma, and gives its time if it has one.
    pub fn write(
        &self,
        out: &mut Vec<u8>,
        text: &str,
        spans: &Spans,
        typing: &Typing,
        now: Timestamp,
    ) -> Result<Option<Timestamp>, Reject> {
        let found = Match { text, spans, typing, now };
        found.write_members(out, &self.members)?;
        self.time(&found)
    }

    /// Pushes the fields of a match on the text that `table` has `kept`, and gives its time if it has one.
    pub fn push(
        &self,
        table: &mut Table,
        (text, kept): (&str, Span),
        spans: &Spans,
        typing: &Typing,
        now: Timestamp,
    ) -> Result<Option<Timestamp>, Reject> {
        let found = Match { text, spans, typing, now };
        found.push_members(table, kept, &self.members)?;
        self.time(&found)
    }

    fn time(&self, found: &Match) -> Result<Option<Timestamp>, Reject> {
        let time = self.time_groups.iter().find_map(|group| found.group(*group));
        time.map(|time| found.typing.time(time, found.now)).transpose()
    }
}

impl Member {
    fn member(&mut self, name: &str) -> &mut Self {
        let key = json::key(name);
        let index = self.members.iter().position(|member| member.key == key).unwrap_or_else(|| {
            let path = if self.path.is_empty() { name.to_owned() } else { format!("{}.{name}", self.path) };
            let keys = if self.keys.is_empty() { name.to_owned() } else { format!("{}{NESTED}{name}", self.keys) };
            self.members.push(Self { key, path, keys, ..Self::default() });
            self.members.len() - 1
        });
        &mut self.members[index]
    }

    fn check(&self) -> Result<(), GrokError> {
        if !self.groups.is_empty() && !self.members.is_empty() {
            return Err(GrokError::Nesting(self.path.clone()));
        }
        self.members.iter().try_for_each(Self::check)
    }
}

impl Match<'_> {
    /// Logstash leaves out a capture that is empty.
    fn group(&self, group: usize) -> Option<&str> {
        self.text.get(self.spans.get(group)?).filter(|text| !text.is_empty())
    }

    fn push_members(&self, table: &mut Table, kept: Span, members: &[Member]) -> Result<(), Reject> {
        for member in members {
            let mut values = member.groups.iter().filter_map(|&(group, conversion)| {
                self.group(group).filter(|text| !conversion.is_absent(text)).map(|text| (group, conversion, text))
            });
            match (values.next(), values.next()) {
                (None, _) => self.push_members(table, kept, &member.members)?,
                (Some((group, conversion, text)), None) => {
                    let field = table.field(&member.keys);
                    match self.spans.get(group) {
                        Some(bytes) if conversion.keeps_text() => table.push_kept(field, kept.part(bytes)),
                        _ => self.typing.value(&member.path, conversion, text, self.now)?.push_to(table, field),
                    }
                }
                _ => columns::push_written(table, &member.keys, &member.key, |out| self.write_field(out, member))?,
            }
        }
        Ok(())
    }

    fn write_members(&self, out: &mut Vec<u8>, members: &[Member]) -> Result<(), Reject> {
        for member in members {
            match member.groups[..] {
                [] => self.write_object(out, member)?,
                [(group, conversion)] => {
                    let Some(bytes) = self.spans.get(group).filter(|bytes| !bytes.is_empty()) else { continue };
                    if conversion.keeps_text() {
                        member.key.write(out);
                        json::write_part(out, self.text, bytes);
                        out.push(b',');
                    } else if !conversion.is_absent(&self.text[bytes.clone()]) {
                        member.key.write(out);
                        self.typing.write(out, &member.path, conversion, &self.text[bytes], self.now)?;
                        out.push(b',');
                    }
                }
                _ => self.write_field(out, member)?,
            }
        }
        Ok(())
    }

    /// Writes a field that several groups may fill.
    #[inline(never)]
    fn write_field(&self, out: &mut Vec<u8>, field: &Member) -> Result<(), Reject> {
        let mut values = field.groups.iter().filter_map(|&(group, conversion)| {
            self.group(group).filter(|text| !conversion.is_absent(text)).map(|text| (conversion, text))
        });
        let write = |out: &mut Vec<u8>, (conversion, text)| {
            self.typing.write(out, &field.path, conversion, text, self.now).map(|()| out.push(b','))
        };
        let Some(first) = values.next() else { return Ok(()) };
        field.key.write(out);
        let Some(second) = values.next() else { return write(out, first) };
        out.push(b'[');
        [first, second].into_iter().chain(values).try_for_each(|value| write(out, value))?;
        json::close(out, b']');
        out.push(b',');
        Ok(())
    }

    fn write_object(&self, out: &mut Vec<u8>, object: &Member) -> Result<(), Reject> {
        let start = out.len();
        object.key.write(out);
        out.push(b'{');
        self.write_members(out, &object.members)?;
        if out.ends_with(b"{") {
            out.truncate(start);
        } else {
            json::close(out, b'}');
            out.push(b',');
        }
        Ok(())
    }
}
