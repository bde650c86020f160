//! The tree that a Logstash configuration is read into.

use std::ops::Range;

use crate::workers::logs::parse::engine::ConfigError;

/// The sections of a pipeline. Several of one kind follow one another.
#[derive(Default)]
pub(super) struct Pipeline {
    pub inputs: Vec<Node>,
    pub filters: Vec<Node>,
    pub outputs: Vec<Node>,
}

pub(super) enum Node {
    Plugin(Plugin),
    /// An `if`, and any `else if` and `else` after it.
    Branches(Vec<Branch>),
}

pub(super) struct Branch {
    pub place: Place,
    pub condition: Option<Condition>,
    pub body: Vec<Node>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Place {
    pub file: String,
    pub line: usize,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Plugin {
    pub name: String,
    pub place: Place,
    pub attributes: Vec<Attribute>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Attribute {
    pub name: String,
    pub place: Place,
    pub value: Literal,
    /// Its bytes in its file.
    pub span: Range<usize>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Literal {
    /// What stood between quotes. As in Logstash, a backslash stays in it.
    Quoted(String),
    /// A number or a word.
    Bare(String),
    List(Vec<Literal>),
    Hash(Vec<(String, Literal)>),
    Plugin(Plugin),
}

pub(super) enum Condition {
    /// Conditions that are joined from left to right.
    Chain(Box<Condition>, Vec<(Junction, Condition)>),
    Not(Box<Condition>),
    Truthy(Operand),
    Compare(Operand, Comparison, Operand),
    In(Operand, Operand),
    Matches(Operand, String),
}

#[derive(Clone, Copy)]
pub(super) enum Junction {
    And,
    Nand,
    Or,
    Xor,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Comparison {
    Equal,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

pub(super) enum Operand {
    Field(String),
    Constant(Literal),
}

impl Place {
    pub fn error(&self, message: impl std::fmt::Display) -> ConfigError {
        ConfigError { place: self.to_string(), message: message.to_string() }
    }
}

impl std::fmt::Display for Place {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{}:{}", self.file, self.line)
    }
}

impl Literal {
    pub fn text(&self) -> Option<&str> {
        if let Self::Quoted(text) | Self::Bare(text) = self { Some(text) } else { None }
    }

    /// Its items, or itself if it is no list.
    pub fn items(&self) -> &[Self] {
        if let Self::List(items) = self { items } else { std::slice::from_ref(self) }
    }

    pub fn to_json(&self) -> serde_json::Value {
        match self {
            Self::Bare(text) if let Ok(value) = text.parse() => value,
            Self::Quoted(text) | Self::Bare(text) | Self::Plugin(Plugin { name: text, .. }) => text.as_str().into(),
            Self::List(items) => items.iter().map(Self::to_json).collect(),
            Self::Hash(pairs) => pairs.iter().map(|(key, value)| (key.as_str(), value.to_json())).collect(),
        }
    }
}

/// Every plugin among `nodes`, and whether a condition stands over it.
pub(super) fn plugins(nodes: &[Node]) -> Vec<(&Plugin, bool)> {
    let mut found = Vec::new();
    for node in nodes {
        match node {
            Node::Plugin(plugin) => found.push((plugin, false)),
            Node::Branches(branches) => {
                found
                    .extend(branches.iter().flat_map(|branch| plugins(&branch.body)).map(|(plugin, _)| (plugin, true)));
            }
        }
    }
    found
}
