//! The grammar of queries.
//!
//! ```text
//! any   = all {(OR | "||") all}
//! all   = one {[AND | "&&"] one}
//! one   = (NOT | "-" | "!") one | [field (":" | "=" | "!=")] ("(" any ")" | term) | field comparison
//! term  = pattern | comparison | ("[" | "{") value TO value ("]" | "}")
//! comparison = (">" | ">=" | "<" | "<=") value
//! ```

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;

use super::{Field, MAX_BYTES, MAX_DEPTH, MAX_TERMS, Query, QueryError, Scope};
use crate::workers::logs::log_type::FieldType;
use crate::workers::logs::search::mapping::{LOG_TYPE, Mapping, RAW};
use crate::workers::logs::search::words::fits_wildcard;

type Result<T> = std::result::Result<T, QueryError>;

/// Why terms do not fit a log type, by their place in the query.
type Misfits = BTreeMap<usize, QueryError>;

pub(super) fn parse(text: &str, scope: Scope) -> Result<(Query, Misfits)> {
    if text.len() > MAX_BYTES {
        return Err(QueryError::TooLong);
    }
    if text.trim().is_empty() {
        return Ok((Query::everything(), Misfits::new()));
    }
    let mut parser = Parser::new(text, scope);
    let query = parser.any(&Field::raw(), 0)?;
    if parser.rest.is_empty() { Ok((query, parser.misfits)) } else { Err(parser.expected("a `(` before the `)`")) }
}

/// Whether `OR` stands outside all quotes and parentheses, where a further `AND` would bind to its last part alone.
pub(crate) fn has_outer_or(text: &str) -> bool {
    let (mapping, stored) = (Mapping::undefined(""), BTreeSet::new());
    let mut parser = Parser::new(text, Scope { mapping: &mapping, stored: &stored });
    parser.all(&Field::raw(), 0).is_err() || !parser.rest.is_empty()
}

struct Parser<'a> {
    text: &'a str,
    rest: &'a str,
    scope: Scope<'a>,
    terms: usize,
    misfits: Misfits,
}

impl<'a> Parser<'a> {
    fn new(text: &'a str, scope: Scope<'a>) -> Self {
        Self { text, rest: text, scope, terms: 0, misfits: Misfits::new() }
    }

    /// `field` is the one that a term searches if it names none.
    fn any(&mut self, field: &Field, depth: usize) -> Result<Query> {
        let mut parts = vec![self.all(field, depth)?];
        while self.eat_operator("OR") || self.eat_operator("||") {
            parts.push(self.all(field, depth)?);
        }
        Ok(if parts.len() == 1 { parts.remove(0) } else { Query::Or(parts) })
    }

    fn all(&mut self, field: &Field, depth: usize) -> Result<Query> {
        let mut parts = vec![self.one(field, depth)?];
        let is_done = |parser: &mut Self| {
            parser.is_at("OR") || parser.is_at("||") || parser.rest.is_empty() || parser.rest.starts_with(')')
        };
        while self.eat_operator("AND") || self.eat_operator("&&") || !is_done(self) {
            parts.push(self.one(field, depth)?);
        }
        Ok(if parts.len() == 1 { parts.remove(0) } else { Query::And(parts) })
    }

    fn one(&mut self, field: &Field, depth: usize) -> Result<Query> {
        if depth > MAX_DEPTH {
            return Err(QueryError::TooDeep);
        }
        if self.eat_operator("NOT") || self.eat_sign('-', field) || self.eat_bang() {
            return Ok(Query::Not(Box::new(self.one(field, depth + 1)?)));
        }
        // Lucene's sign for a required term, which every term is. A keyword may begin with a plus.
        if field.name == RAW {
            self.eat_sign('+', field);
        }
        if ["AND", "OR", "&&", "||"].iter().any(|operator| self.is_at(operator)) {
            return Err(self.expected("a term"));
        }
        let Some((name, sign)) = self.field_name() else { return self.operand(field, depth) };
        let (start, named) = (self.rest, self.scope.field(name));
        if sign == "=" && named.is_err() {
            return self.operand(field, depth);
        }
        let named = named.unwrap_or_else(|unknown| {
            self.misfits.insert(self.terms, unknown);
            Field::undeclared(name)
        });
        self.rest = &self.rest[name.len() + sign.len()..];
        match sign {
            "!=" | ":!=" | ":!" => Ok(Query::Not(Box::new(self.operand(&named, depth)?))),
            // Logs are full of `key=value`, so this also means those words.
            "=" if !self.rest.starts_with(['(', '"', '[', '{', '<', '>']) => {
                let (term, by_field) = (self.terms, self.operand(&named, depth)?);
                self.misfits.remove(&term);
                (self.rest, self.terms) = (start, term);
                Ok(Query::Or(vec![by_field, self.term(field)?]))
            }
            _ => self.operand(&named, depth),
        }
    }

    fn operand(&mut self, field: &Field, depth: usize) -> Result<Query> {
        if !self.eat("(") {
            return self.term(field);
        }
        let group = self.any(field, depth + 1)?;
        if self.eat(")") { Ok(group) } else { Err(self.expected("a `)`")) }
    }

    /// The name of a field that is next, and the sign after it. That of a comparison is left for the term.
    fn field_name(&self) -> Option<(&'a str, &'static str)> {
        let end = self.rest.find(|c: char| !c.is_alphanumeric() && !"@_.-".contains(c))?;
        let (name, rest) = self.rest.split_at(end);
        let is_comparison = rest.starts_with(['<', '>'])
            && rest[1..].trim_start_matches('=').starts_with(|c: char| c.is_ascii_digit() || "-.\"n".contains(c));
        let sign = [":!=", ":!", ":=", ":", "!=", "==", "="].into_iter().find(|sign| rest.starts_with(sign));
        let sign = sign.or(is_comparison.then_some(""))?;
        let is_url = rest.starts_with("://") && !self.scope.mapping.fields.contains_key(name);
        // `key=` with nothing after it, and `List<name>`, are text.
        let is_text = (sign == "=" && !rest[1..].starts_with(|c: char| !c.is_whitespace() && c != ')'))
            || (sign.is_empty() && rest[1..].starts_with('n') && !rest[1..].starts_with("now"));
        (name.starts_with(|c: char| c.is_alphabetic() || "@_".contains(c)) && !is_url && !is_text)
            .then_some((name, sign))
    }

    fn term(&mut self, field: &Field) -> Result<Query> {
        self.terms += 1;
        if self.terms > MAX_TERMS {
            return Err(QueryError::TooManyTerms);
        }
        // Raw text has no ranges, and is full of brackets. A log type is known before any event is looked at.
        let typed = if field.name != RAW
            && field.name != LOG_TYPE
            && let Some((lower, upper)) = self.range()?
        {
            field.within(lower, upper)
        } else {
            match &self.pattern("()")?[..] {
                parts if field.name == LOG_TYPE => Ok(match fits_wildcard(&self.scope.mapping.log_type, parts) {
                    true => Query::everything(),
                    false => Query::Or(Vec::new()),
                }),
                [text] => field.equals(text),
                parts if parts.iter().all(String::is_empty) => Ok(Query::Exists(field.clone())),
                parts => field.fits(parts),
            }
        };
        Ok(typed.unwrap_or_else(|misfit| {
            self.misfits.entry(self.terms - 1).or_insert(misfit);
            Query::Or(Vec::new())
        }))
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
        match &self.pattern("()]}")?[..] {
            [text] => Ok(Some(text.clone())),
            parts if parts.iter().all(String::is_empty) => Ok(None),
            _ => Err(self.expected("a range's end with no `*`")),
        }
    }

    /// A quoted value, or a bare one that runs to a space or to one of `stops`, in the parts that its wildcards leave.
    fn pattern(&mut self, stops: &str) -> Result<Vec<String>> {
        let is_starred = self.rest.trim_start().starts_with("*\"") && self.eat("*");
        let mut parts = vec![String::new(); usize::from(is_starred)];
        let is_quoted = self.eat("\"");
        let ends = |c: char| if is_quoted { c == '"' } else { c.is_whitespace() || stops.contains(c) };
        let mut text = String::new();
        while let Some(mut c) = self.rest.chars().next().filter(|&c| !ends(c)) {
            if c == '*' && !is_quoted {
                parts.push(std::mem::take(&mut text));
            } else {
                if c == '\\' {
                    self.rest = &self.rest[1..];
                    c = self.rest.chars().next().ok_or_else(|| self.expected("a character after the `\\`"))?;
                }
                text.push(c);
            }
            self.rest = &self.rest[c.len_utf8()..];
        }
        if is_quoted && !self.eat_here("\"") {
            return Err(self.expected("a closing `\"`"));
        }
        if text.is_empty() && !is_quoted && parts.is_empty() {
            return Err(self.expected("a value"));
        }
        parts.push(text);
        parts.extend((is_quoted && self.eat_here("*")).then(String::new));
        Ok(parts)
    }

    fn eat_bang(&mut self) -> bool {
        !self.rest.starts_with("!=") && self.eat_here("!")
    }

    fn eat(&mut self, sign: &str) -> bool {
        self.rest = self.rest.trim_start();
        self.eat_here(sign)
    }

    fn eat_here(&mut self, sign: &str) -> bool {
        self.rest.strip_prefix(sign).inspect(|rest| self.rest = rest).is_some()
    }

    /// `-debug` is `NOT debug`. `-5` is a number, except in text, whose words have no sign.
    fn eat_sign(&mut self, sign: char, field: &Field) -> bool {
        let is_text = field.kind == FieldType::Text;
        let begins_term =
            |c: char| c.is_alphabetic() || "@_(\"/[".contains(c) || (is_text && (c.is_numeric() || c == '.'));
        self.rest.strip_prefix(sign).filter(|rest| rest.starts_with(begins_term)).map(|rest| self.rest = rest).is_some()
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
