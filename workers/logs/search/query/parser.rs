//! The grammar of queries.
//!
//! ```text
//! any   = all {OR all}
//! all   = one {[AND] one}
//! one   = (NOT | -) one | [field ":"] ("(" any ")" | term)
//! term  = "*" | value ["*"] | (">" | ">=" | "<" | "<=") value | ("[" | "{") value TO value ("]" | "}")
//! ```

use std::ops::Bound;

use super::{Field, MAX_BYTES, MAX_DEPTH, MAX_TERMS, Query, QueryError};
use crate::workers::logs::log_type::{EXTRA, FieldType};
use crate::workers::logs::search::mapping::{Mapping, RAW};
use crate::workers::text::nearest;

type Result<T> = std::result::Result<T, QueryError>;

pub(super) fn parse(text: &str, mapping: &Mapping) -> Result<Query> {
    if text.len() > MAX_BYTES {
        return Err(QueryError::TooLong);
    }
    if text.trim().is_empty() {
        return Ok(Query::And(Vec::new()));
    }
    let mut parser = Parser { text, rest: text, mapping, terms: 0 };
    let query = parser.any(&Field { name: RAW.to_owned(), kind: FieldType::Text }, 0)?;
    if parser.rest.is_empty() { Ok(query) } else { Err(parser.expected("a `(` before the `)`")) }
}

struct Parser<'a> {
    text: &'a str,
    rest: &'a str,
    mapping: &'a Mapping,
    terms: usize,
}

/// A value, with its quotes and backslashes resolved.
struct Literal {
    text: String,
    ends_in_star: bool,
}

impl Parser<'_> {
    /// `field` is the one that a term searches if it names none.
    fn any(&mut self, field: &Field, depth: usize) -> Result<Query> {
        let mut parts = vec![self.all(field, depth)?];
        while self.eat_operator("OR") {
            parts.push(self.all(field, depth)?);
        }
        Ok(if parts.len() == 1 { parts.remove(0) } else { Query::Or(parts) })
    }

    fn all(&mut self, field: &Field, depth: usize) -> Result<Query> {
        let mut parts = vec![self.one(field, depth)?];
        while self.eat_operator("AND") || !(self.rest.is_empty() || self.rest.starts_with(')') || self.is_at("OR")) {
            parts.push(self.one(field, depth)?);
        }
        Ok(if parts.len() == 1 { parts.remove(0) } else { Query::And(parts) })
    }

    fn one(&mut self, field: &Field, depth: usize) -> Result<Query> {
        if depth > MAX_DEPTH {
            return Err(QueryError::TooDeep);
        }
        if self.eat_operator("NOT") || self.eat_minus(field) {
            return Ok(Query::Not(Box::new(self.one(field, depth + 1)?)));
        }
        if self.is_at("AND") || self.is_at("OR") {
            return Err(self.expected("a term"));
        }
        let named = self.field_name()?;
        let field = named.as_ref().unwrap_or(field);
        if !self.eat("(") {
            return self.term(field);
        }
        let group = self.any(field, depth + 1)?;
        if self.eat(")") { Ok(group) } else { Err(self.expected("a `)`")) }
    }

    fn field_name(&mut self) -> Result<Option<Field>> {
        let is_name = |name: &str| {
            name.starts_with(|c: char| c.is_alphabetic() || "@_".contains(c))
                && name.chars().all(|c| c.is_alphanumeric() || "@_.-".contains(c))
        };
        let Some((name, rest)) = self.rest.split_once(':').filter(|(name, _)| is_name(name)) else { return Ok(None) };
        // The scheme of a URL.
        if rest.starts_with("//") && !self.mapping.fields.contains_key(name) {
            return Ok(None);
        }
        self.rest = rest;
        resolve(name, self.mapping).map(Some)
    }

    fn term(&mut self, field: &Field) -> Result<Query> {
        self.terms += 1;
        if self.terms > MAX_TERMS {
            return Err(QueryError::TooManyTerms);
        }
        // Raw text has no ranges, and is full of brackets.
        if field.name != RAW
            && let Some((lower, upper)) = self.range()?
        {
            return field.within(lower, upper);
        }
        match self.literal("()")? {
            Literal { text, ends_in_star: false } => field.equals(&text),
            Literal { text, .. } if !text.is_empty() => field.starts_with(&text),
            _ => Ok(Query::Exists(field.clone())),
        }
    }

    fn range(&mut self) -> Result<Option<(Bound<String>, Bound<String>)>> {
        let bound = |end: Option<String>, is_inclusive| match end {
            Some(end) if is_inclusive => Bound::Included(end),
            Some(end) => Bound::Excluded(end),
            None => Bound::Unbounded,
        };
        let Some(sign) = [">=", "<=", ">", "<", "[", "{"].into_iter().find(|sign| self.eat(sign)) else {
            return Ok(None);
        };
        let first = bound(self.range_end()?, matches!(sign, ">=" | "<=" | "["));
        match sign {
            ">=" | ">" => return Ok(Some((first, Bound::Unbounded))),
            "<=" | "<" => return Ok(Some((Bound::Unbounded, first))),
            _ if !self.eat_operator("TO") => return Err(self.expected("`TO`")),
            _ => {}
        }
        let second = self.range_end()?;
        let closing = ["]", "}"].into_iter().find(|sign| self.eat(sign)).ok_or_else(|| self.expected("a `]`"))?;
        Ok(Some((first, bound(second, closing == "]"))))
    }

    /// `None` is the open end, `*`.
    fn range_end(&mut self) -> Result<Option<String>> {
        match self.literal("()]}")? {
            Literal { text, ends_in_star: false } => Ok(Some(text)),
            Literal { text, .. } if text.is_empty() => Ok(None),
            _ => Err(self.expected("a range's end with no `*`")),
        }
    }

    /// A quoted value, or a bare one that runs to a space or to one of `stops`.
    fn literal(&mut self, stops: &str) -> Result<Literal> {
        let is_quoted = self.eat("\"");
        let ends = |c: char| if is_quoted { c == '"' } else { c.is_whitespace() || stops.contains(c) || c == '*' };
        let mut text = String::new();
        while let Some(mut c) = self.rest.chars().next().filter(|&c| !ends(c)) {
            if c == '\\' {
                self.rest = &self.rest[1..];
                c = self.rest.chars().next().ok_or_else(|| self.expected("a character after the `\\`"))?;
            }
            text.push(c);
            self.rest = &self.rest[c.len_utf8()..];
        }
        if is_quoted && !self.eat_here("\"") {
            return Err(self.expected("a closing `\"`"));
        }
        let ends_in_star = self.eat_here("*");
        if ends_in_star && self.rest.starts_with(|c: char| !c.is_whitespace() && !stops.contains(c)) {
            return Err(self.expected("the term to end after its `*`, which can only make a prefix,"));
        }
        if text.is_empty() && !is_quoted && !ends_in_star {
            return Err(self.expected("a value"));
        }
        Ok(Literal { text, ends_in_star })
    }

    fn eat(&mut self, sign: &str) -> bool {
        self.rest = self.rest.trim_start();
        self.eat_here(sign)
    }

    fn eat_here(&mut self, sign: &str) -> bool {
        self.rest.strip_prefix(sign).inspect(|rest| self.rest = rest).is_some()
    }

    /// `-debug` is `NOT debug`. `-5` is a number, except in text, whose words have no sign.
    fn eat_minus(&mut self, field: &Field) -> bool {
        let is_text = field.kind == FieldType::Text;
        let begins_term =
            |c: char| c.is_alphabetic() || "@_(\"/[".contains(c) || (is_text && (c.is_numeric() || c == '.'));
        self.rest.strip_prefix('-').is_some_and(|rest| rest.starts_with(begins_term)) && self.eat_here("-")
    }

    fn is_at(&mut self, operator: &str) -> bool {
        self.rest = self.rest.trim_start();
        let word = self.rest.split(|c: char| c.is_whitespace() || "()\"".contains(c)).next();
        word.is_some_and(|word| word.eq_ignore_ascii_case(operator))
    }

    fn eat_operator(&mut self, operator: &str) -> bool {
        let is_at = self.is_at(operator);
        if is_at {
            self.rest = &self.rest[operator.len()..];
        }
        is_at
    }

    fn expected(&self, expected: &'static str) -> QueryError {
        QueryError::Expected { expected, at: self.text[..self.text.len() - self.rest.len()].chars().count() + 1 }
    }
}

fn resolve(name: &str, mapping: &Mapping) -> Result<Field> {
    if let Some(&kind) = mapping.fields.get(name) {
        return Ok(Field { name: name.to_owned(), kind });
    }
    if mapping.open {
        let name = name.strip_prefix(EXTRA).and_then(|name| name.strip_prefix('.')).unwrap_or(name);
        return Ok(Field { name: format!("{EXTRA}.{name}"), kind: FieldType::Keyword });
    }
    let known: Vec<_> = mapping.fields.keys().map(String::as_str).collect();
    let advice = match nearest(name, known.iter().copied()) {
        Some(nearest) => format!("did you mean `{nearest}`?"),
        None => format!("put text with a colon in double quotes, or name one of: {}", known.join(", ")),
    };
    Err(QueryError::UnknownField { name: name.to_owned(), advice })
}
