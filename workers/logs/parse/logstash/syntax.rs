//! Reads Logstash's configuration language.

use std::ops::Range;

use super::tree::{
    Attribute, Branch, Comparison, Condition, Junction, Literal, Node, Operand, Pipeline, Place, Plugin,
};
use crate::workers::logs::parse::engine::ConfigError;

const MAX_DEPTH: usize = 64;

/// From the loosest to the tightest.
const JUNCTIONS: [[(&str, Junction); 2]; 2] =
    [[("or", Junction::Or), ("xor", Junction::Xor)], [("and", Junction::And), ("nand", Junction::Nand)]];

const COMPARISONS: [(&str, Comparison); 5] = [
    ("==", Comparison::Equal),
    ("<=", Comparison::LessOrEqual),
    (">=", Comparison::GreaterOrEqual),
    ("<", Comparison::Less),
    (">", Comparison::Greater),
];

type Parsed<T> = Result<T, ConfigError>;

/// Adds the sections of one file to `pipeline`, and gives the bytes inside its `output` sections.
pub(super) fn read(file: &str, text: &str, pipeline: &mut Pipeline) -> Parsed<Vec<Range<usize>>> {
    let (mut reader, mut outputs) = (Reader::new(file, text), Vec::new());
    while !reader.skip().is_empty() {
        if reader.keyword("input") {
            pipeline.inputs.extend(reader.block()?);
        } else if reader.keyword("filter") {
            pipeline.filters.extend(reader.block()?);
        } else if reader.keyword("output") {
            reader.skip();
            let start = reader.at + 1;
            pipeline.outputs.extend(reader.block()?);
            outputs.push(start..reader.at - 1);
        } else {
            return reader.expected("`input`, `filter` or `output`");
        }
    }
    Ok(outputs)
}

/// Whether `text` begins as a pipeline does.
pub(crate) fn is_pipeline(text: &str) -> bool {
    let mut reader = Reader::new("", text);
    ["input", "filter", "output"].iter().any(|section| reader.keyword(section)) && reader.eat("{")
}

/// Whether `text` holds more than white space and comments.
pub(super) fn has_content(text: &str) -> bool {
    !Reader::new("", text).skip().is_empty()
}

struct Reader<'a> {
    file: &'a str,
    text: &'a str,
    at: usize,
    depth: usize,
    /// An offset that has been reached, and its line.
    counted: (usize, usize),
}

impl<'a> Reader<'a> {
    fn new(file: &'a str, text: &'a str) -> Self {
        Self { file, text, at: 0, depth: 0, counted: (0, 1) }
    }

    fn block(&mut self) -> Parsed<Vec<Node>> {
        self.enclosed("{", "}", |reader| {
            let place = reader.place();
            if reader.keyword("if") {
                return reader.branches(place).map(Node::Branches);
            }
            let name = reader.name("a plugin's name, `if` or `}`")?;
            reader.plugin(name, place).map(Node::Plugin)
        })
    }

    fn branches(&mut self, place: Place) -> Parsed<Vec<Branch>> {
        let mut branches = vec![Branch { place, condition: Some(self.condition(0)?), body: self.block()? }];
        // Logstash needs no space in `else if`.
        while branches.last().is_some_and(|last| last.condition.is_some()) && matches!(self.word(), "else" | "elseif") {
            let place = self.place();
            self.eat("else");
            let condition = self.keyword("if").then(|| self.condition(0)).transpose()?;
            branches.push(Branch { place, condition, body: self.block()? });
        }
        Ok(branches)
    }

    fn plugin(&mut self, name: String, place: Place) -> Parsed<Plugin> {
        let attributes = self.enclosed("{", "}", |reader| {
            let (place, start) = (reader.place(), reader.at);
            let (name, value) = reader.pair("an option's name or `}`")?;
            Ok(Attribute { name, place, value, span: start..reader.at })
        })?;
        Ok(Plugin { name, place, attributes })
    }

    fn pair(&mut self, what: &str) -> Parsed<(String, Literal)> {
        let name = self.name(what)?;
        if !self.eat("=>") {
            return self.expected("`=>`");
        }
        let (place, value) = (self.place(), self.literal()?);
        match value.text() {
            Some(plugin) if self.peek("{") => Ok((name, Literal::Plugin(self.plugin(plugin.to_owned(), place)?))),
            _ => Ok((name, value)),
        }
    }

    fn literal(&mut self) -> Parsed<Literal> {
        if self.peek("{") {
            self.enclosed("{", "}", |reader| reader.pair("a key or `}`").inspect(|_| _ = reader.eat(",")))
                .map(Literal::Hash)
        } else if self.peek("[") {
            let item = |reader: &mut Self| {
                let item = reader.literal()?;
                if reader.eat(",") || reader.peek("]") { Ok(item) } else { reader.expected("`,` or `]`") }
            };
            self.enclosed("[", "]", item).map(Literal::List)
        } else if self.peek("\"") || self.peek("'") {
            self.quoted().map(Literal::Quoted)
        } else {
            self.name("a value").map(Literal::Bare)
        }
    }

    /// Conditions joined by the junctions of this level, or of tighter ones.
    fn condition(&mut self, level: usize) -> Parsed<Condition> {
        let Some(junctions) = JUNCTIONS.get(level) else { return self.nested(Self::expression) };
        let (first, mut rest) = (self.condition(level + 1)?, Vec::new());
        while let Some((_, junction)) = junctions.iter().find(|(word, _)| self.keyword(word)) {
            rest.push((*junction, self.condition(level + 1)?));
        }
        Ok(if rest.is_empty() { first } else { Condition::Chain(Box::new(first), rest) })
    }

    fn expression(&mut self) -> Parsed<Condition> {
        let not = |condition| Condition::Not(Box::new(condition));
        if self.eat("(") {
            let inner = self.condition(0)?;
            return if self.eat(")") { Ok(inner) } else { self.expected("`and`, `or` or `)`") };
        } else if self.eat("!") {
            return self.nested(Self::expression).map(not);
        }
        let left = self.operand()?;
        Ok(if self.eat("=~") {
            Condition::Matches(left, self.regex()?)
        } else if self.eat("!~") {
            not(Condition::Matches(left, self.regex()?))
        } else if self.eat("!=") {
            not(Condition::Compare(left, Comparison::Equal, self.operand()?))
        } else if let Some((_, comparison)) = COMPARISONS.iter().find(|(sign, _)| self.eat(sign)) {
            Condition::Compare(left, *comparison, self.operand()?)
        } else if self.keyword("in") {
            Condition::In(left, self.operand()?)
        } else if !self.keyword("not") {
            Condition::Truthy(left)
        } else if self.keyword("in") {
            not(Condition::In(left, self.operand()?))
        } else {
            return self.expected("`in`");
        })
    }

    fn operand(&mut self) -> Parsed<Operand> {
        let start = self.skip();
        let mut rest = start;
        while let Some(inside) = rest.strip_prefix('[')
            && let Some(end) = inside.find(['[', ']', ',']).filter(|end| *end > 0 && inside[*end..].starts_with(']'))
            // Logstash takes `["a"]` for a field, which nobody means.
            && !inside.trim_start().starts_with(['"', '\''])
        {
            rest = &inside[end + 1..];
        }
        if rest.len() < start.len() {
            self.at += start.len() - rest.len();
            return Ok(Operand::Field(start[..start.len() - rest.len()].to_owned()));
        }
        if !start.starts_with(|first: char| first.is_ascii_digit() || "-[\"'".contains(first)) {
            return self.expected("a field such as `[name]`, a quoted string, a number or a list");
        }
        self.literal().map(Operand::Constant)
    }

    fn regex(&mut self) -> Parsed<String> {
        if self.skip().starts_with(['/', '"', '\'']) { self.quoted() } else { self.expected("a /regular expression/") }
    }

    /// The text up to the next mark like the one here, unless a backslash comes before that.
    fn quoted(&mut self) -> Parsed<String> {
        let (mark, inside) = self.skip().split_at(1);
        let end = inside.match_indices(mark).map(|(at, _)| at).find(|at| !inside[..*at].ends_with('\\'));
        let end = end.ok_or_else(|| self.place().error(format!("this `{mark}` is never closed")))?;
        self.at += end + 2;
        Ok(inside[..end].to_owned())
    }

    fn name(&mut self, what: &str) -> Parsed<String> {
        match self.word() {
            "" if self.skip().starts_with(['"', '\'']) => self.quoted(),
            "" => self.expected(what),
            word => {
                self.at += word.len();
                Ok(word.to_owned())
            }
        }
    }

    /// The items between two brackets.
    fn enclosed<T>(&mut self, open: &str, close: &str, item: impl Fn(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        let (place, mut items) = (self.place(), Vec::new());
        if !self.eat(open) {
            return self.expected(&format!("`{open}`"));
        }
        while !self.eat(close) {
            if self.skip().is_empty() {
                return Err(place.error(format!("this `{open}` is never closed")));
            }
            items.push(self.nested(&item)?);
        }
        Ok(items)
    }

    fn nested<T>(&mut self, read: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<T> {
        if self.depth == MAX_DEPTH {
            return Err(self
                .place()
                .error(format!("blocks, values and conditions are nested more than {MAX_DEPTH} deep")));
        }
        self.depth += 1;
        let outcome = read(self);
        self.depth -= 1;
        outcome
    }

    /// Moves past white space and comments, and gives what is left.
    fn skip(&mut self) -> &'a str {
        let mut rest = self.text[self.at..].trim_start();
        while rest.starts_with('#') {
            rest = rest.split_once('\n').map_or("", |(_, after)| after).trim_start();
        }
        self.at = self.text.len() - rest.len();
        rest
    }

    fn word(&mut self) -> &'a str {
        let rest = self.skip();
        &rest[..rest
            .find(|letter: char| !letter.is_ascii_alphanumeric() && !"_-.".contains(letter))
            .unwrap_or(rest.len())]
    }

    fn keyword(&mut self, word: &str) -> bool {
        self.word() == word && self.eat(word)
    }

    /// Looks ahead without moving, so that a value's span ends with the value.
    fn peek(&mut self, text: &str) -> bool {
        let at = self.at;
        let found = self.skip().starts_with(text);
        self.at = at;
        found
    }

    fn eat(&mut self, text: &str) -> bool {
        let found = self.skip().starts_with(text);
        self.at += if found { text.len() } else { 0 };
        found
    }

    fn place(&mut self) -> Place {
        self.skip();
        let (offset, line) = self.counted;
        self.counted = (self.at, line + self.text[offset..self.at].matches('\n').count());
        Place { file: self.file.to_owned(), line: self.counted.1 }
    }

    fn expected<T>(&mut self, what: &str) -> Parsed<T> {
        let found = match self.skip().lines().next() {
            Some(line) => format!("`{}`", line[..line.floor_char_boundary(30)].trim_end().escape_debug()),
            None => "the end of the file".to_owned(),
        };
        Err(self
            .place()
            .error(format!("expected {what}, but found {}", found.replace("\\\"", "\"").replace("\\'", "'"))))
    }
}
