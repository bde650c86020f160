//! The matching engine. Ruby's and Java's regular expressions are read into one tree, optimised, and run by PCRE2's JIT.

mod assertions;
mod class;
mod emit;
mod escape;
#[cfg(test)]
mod fuzz;
mod optimize;
mod pcre;
mod replace;
mod syntax;
#[cfg(test)]
mod tests;
mod tree;
mod wildcards;

use std::ops::Range;

use memchr::memmem::Finder;

use super::bytes::any_byte;
use emit::Target;
pub(super) use pcre::MatchError;
use pcre::{Budget, Program};
pub(super) use replace::{Replacement, ReplacementPart};
pub(super) use syntax::Dialect;
use tree::{Anchor, Node};

/// PCRE2 counts its steps afresh at each starting position, and does not count what it scans. So its own cheap count is
/// trusted only on short text, with this many steps shared between the positions; the rest goes to the metered program.
const QUICK_STEPS: usize = 4_000_000;
const QUICK_BYTES: usize = 4096;

/// The steps that one match may take, and the further steps for each byte of text.
const BUDGET_STEPS: usize = 500_000;
const BUDGET_STEPS_PER_BYTE: usize = 8;

/// Where a word may begin or end for a mask: also between an ASCII word and other letters, as in `卡号4111`, and after an
/// escape or a colour code, as in `%204111`.
const MASK_BOUNDARY: &str =
    r"\b|(?<=\w)(?!\w)|(?<!\w)(?=\w)|(?<=\\[nrt]|\\x\h\h|\\u\h\h\h\h|%\h\h|\[m|[\[;]\dm|[\[;]\d\dm|;\d\d\dm)";

/// Why an expression does not compile.
#[derive(Debug, thiserror::Error)]
pub(super) enum RegexError {
    #[error("{problem}, at `{near}`")]
    Syntax { problem: String, near: String },
    #[error("the pattern is too large for the matcher; split it into several")]
    TooLarge,
    #[error("{0}")]
    Engine(String),
}

/// How an expression is applied.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Mode {
    /// Anywhere in the text, capturing named groups.
    Search,
    /// To the whole text, capturing named groups.
    Whole,
    /// Anywhere in the text, capturing every group under the number that its author gave it.
    Replace,
    /// As `Replace`, but in [`Regex::replace`], `\b` stands for [`MASK_BOUNDARY`].
    Mask,
}

/// Text to match, examined once for any number of expressions.
#[derive(Clone, Copy)]
pub(super) struct Subject<'a> {
    text: &'a str,
    /// Printable ASCII and tabs, as nearly all log text is.
    simple: bool,
}

impl<'a> Subject<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { text, simple: !any_byte(text.as_bytes(), |byte| !matches!(byte, b' '..=b'~') & (byte != b'\t')) }
    }
}

/// Where a match and its groups lie. One value serves many matches.
#[derive(Clone, Default)]
pub(super) struct Spans(Vec<usize>);

impl Spans {
    /// The bytes of a group that took part in the match. Group 0 is the whole match.
    #[inline]
    pub fn get(&self, group: usize) -> Option<Range<usize>> {
        let span = *self.0.get(2 * group)?..*self.0.get(2 * group + 1)?;
        (span.start != pcre::UNSET).then_some(span)
    }
}

/// A compiled expression, shared between threads.
pub(super) struct Regex {
    simple: Program,
    unicode: Program,
    metered: Program,
    required: Vec<Finder<'static>>,
    names: Vec<Option<String>>,
}

impl Regex {
    pub fn new(source: &str, dialect: Dialect, mode: Mode) -> Result<Self, RegexError> {
        let (mut tree, names) = syntax::parse(source, dialect, matches!(mode, Mode::Replace | Mode::Mask))?;
        if mode == Mode::Whole {
            tree = Node::sequence([Node::Anchor(Anchor::TextStart), tree, Node::Anchor(Anchor::TextEnd)]);
        }
        let required = optimize::required_literals(&tree).iter().map(|text| Finder::new(text).into_owned()).collect();
        let simple = optimize::optimize(optimize::for_simple_text(tree.clone()));
        if mode == Mode::Mask {
            tree = with_boundary(tree, &syntax::parse(MASK_BOUNDARY, Dialect::Ruby, false)?.0);
        }
        let tree = optimize::optimize(tree);
        Ok(Self {
            simple: compile(&simple, Target::Simple)?,
            unicode: compile(&tree, Target::Unicode)?,
            metered: compile(&tree, Target::Metered)?,
            required,
            names,
        })
    }

    /// The number and name of each named group, in order. Names can repeat.
    pub fn named_groups(&self) -> impl Iterator<Item = (usize, &str)> {
        (1..).zip(&self.names).filter_map(|(group, name)| Some((group, name.as_deref()?)))
    }

    pub fn group_count(&self) -> usize {
        self.names.len()
    }

    /// Looks for the first match.
    pub fn find(&self, subject: Subject, spans: &mut Spans) -> Result<bool, MatchError> {
        self.find_from(subject, 0, spans)
    }

    /// Looks for the match after the one that `spans` holds.
    pub fn find_next(&self, subject: Subject, spans: &mut Spans) -> Result<bool, MatchError> {
        let Some(last) = spans.get(0) else { return Ok(false) };
        match subject.text[last.end..].chars().next() {
            _ if !last.is_empty() => self.find_from(subject, last.end, spans),
            Some(next) => self.find_from(subject, last.end + next.len_utf8(), spans),
            None => Ok(false),
        }
    }

    fn find_from(&self, subject: Subject, from: usize, spans: &mut Spans) -> Result<bool, MatchError> {
        let Subject { text, simple } = subject;
        if self.required.iter().any(|literal| literal.find(&text.as_bytes()[from..]).is_none()) {
            return Ok(false);
        }
        if text.len() <= QUICK_BYTES {
            let program = if simple { &self.simple } else { &self.unicode };
            match program.run(text, from, Budget::PerStart(QUICK_STEPS / (text.len() + 1)), &mut spans.0) {
                Err(MatchError::Budget) => {}
                outcome => return outcome,
            }
        }
        self.metered.run(text, from, Budget::Total(BUDGET_STEPS + BUDGET_STEPS_PER_BYTE * text.len()), &mut spans.0)
    }
}

fn with_boundary(node: Node, boundary: &Node) -> Node {
    match node {
        Node::Anchor(Anchor::WordBoundary) => boundary.clone(),
        other => other.map_children(|child| with_boundary(child, boundary)),
    }
}

fn compile(tree: &Node, target: Target) -> Result<Program, RegexError> {
    let unicode = target != Target::Simple;
    match Program::new(&emit::inline(tree, target), unicode) {
        Err(RegexError::TooLarge) => Program::new(&emit::with_subroutines(tree, target), unicode),
        outcome => outcome,
    }
}
