//! Rewrites that make an expression faster, and change neither what it matches nor what it captures.

use std::cmp::Reverse;

use super::class::{Class, PUNCTUATION, SIMPLE, WORD, bit};
use super::tree::{Anchor, Greed, Node};
use super::{assertions, wildcards};

/// A choice with this many branches is worth a test that can rule them all out.
const BRANCHES_WORTH_A_GUARD: usize = 4;
const LONGEST_GUARD: u32 = 32;

pub(super) fn optimize(tree: Node) -> Node {
    if tree.contains(|node| matches!(node, Node::BackReference { .. })) {
        return prune_backtracking(tree, Next::ANY);
    }
    let start = start_guard(&tree);
    Node::sequence(
        start
            .into_iter()
            .chain([prune_backtracking(wildcards::limit_backtracking(assertions::drop_proven(tree)), Next::ANY)]),
    )
}

/// The same expression, for text known to be printable ASCII and tabs.
pub(super) fn for_simple_text(node: Node) -> Node {
    match node {
        Node::Class(class) if class.ascii & SIMPLE == SIMPLE => Node::Class(Class::any()),
        Node::Class(class) => Node::Class(Class::ascii(class.ascii & SIMPLE)),
        Node::Anchor(Anchor::LineStart) => Node::Anchor(Anchor::TextStart),
        Node::Anchor(Anchor::LineEnd) => Node::Anchor(Anchor::TextEnd),
        other => other.map_children(for_simple_text),
    }
}

/// The two longest strings that every match contains. Text without them is rejected at the speed of a substring search.
pub(super) fn required_literals(tree: &Node) -> Vec<Vec<u8>> {
    fn collect(node: &Node, run: &mut Vec<u8>, runs: &mut Vec<Vec<u8>>) {
        match node {
            Node::Class(class) if let Some(byte) = class.as_byte() => run.push(byte),
            Node::Sequence(_) | Node::Capture(..) | Node::Atomic(_) => {
                node.children().iter().for_each(|child| collect(child, run, runs));
            }
            Node::Anchor(_) | Node::Look { .. } => {}
            _ => runs.push(std::mem::take(run)),
        }
    }
    let (mut run, mut runs) = (Vec::new(), Vec::new());
    collect(tree, &mut run, &mut runs);
    runs.push(run);
    runs.retain(|run| run.len() >= 3);
    runs.sort_by_key(|run| Reverse(run.len()));
    runs.truncate(2);
    runs
}

/// An expression that opens with a run, such as `\S+`, and fails where the run begins, fails inside it too.
fn start_guard(node: &Node) -> Option<Node> {
    match node {
        Node::Sequence(_) | Node::Capture(..) => start_guard(node.children().first()?),
        Node::Repeat { body, max: None, .. } if let Node::Class(class) = &**body => {
            let mut starts = vec![Node::Anchor(Anchor::SearchStart)];
            if !class.is_everything() {
                starts.push(Node::Look { body: body.clone(), behind: true, negated: true });
            }
            Some(Node::choice(starts))
        }
        _ => None,
    }
}

/// What must come next for the rest of an expression to match, unless the text ends there.
#[derive(Clone, Copy)]
struct Next {
    ascii: u128,
    /// Some character beyond ASCII might do.
    wide: bool,
    /// There must be a word boundary too.
    boundary: bool,
}

impl Next {
    const ANY: Self = Self { ascii: u128::MAX, wide: true, boundary: false };
    const END: Self = Self { ascii: 0, wide: false, boundary: false };

    /// What must come next for `node` to match, and then `self`.
    fn before(self, node: &Node) -> Self {
        match node {
            Node::Class(class) => Self { ascii: class.ascii, wide: class.has_wide(), boundary: false },
            Node::Sequence(_) | Node::Capture(..) | Node::Atomic(_) => node.children().iter().rfold(self, Self::before),
            Node::Choice(branches) => {
                branches.iter().map(|branch| self.before(branch)).reduce(Self::or).unwrap_or(self)
            }
            Node::Repeat { body, min: 0, .. } => self.before(body).or(self),
            Node::Repeat { body, .. } => self.before(body),
            Node::Anchor(Anchor::TextEnd) => Self::END,
            Node::Anchor(Anchor::LineEnd) => Self { ascii: bit(b'\n'), ..Self::END },
            Node::Anchor(Anchor::WordBoundary) => Self { boundary: true, ..self },
            Node::Anchor(_) | Node::Look { .. } => self,
            Node::BackReference { .. } => Self::ANY,
        }
    }

    fn or(self, other: Self) -> Self {
        Self {
            ascii: self.ascii | other.ascii,
            wide: self.wide || other.wide,
            boundary: self.boundary && other.boundary,
        }
    }

    /// Whether the rest is sure to fail inside a run of `class`, once `min` characters of it have passed.
    fn fails_within(self, class: &Class, min: u32) -> bool {
        let disjoint = class.ascii & self.ascii == 0 && !(self.wide && class.has_wide());
        disjoint || (self.boundary && min > 0 && class.ascii & !WORD == 0 && !class.has_wide())
    }
}

/// Removes backtracking that cannot help, given what must come `next`.
fn prune_backtracking(node: Node, mut next: Next) -> Node {
    match node {
        Node::Sequence(nodes) => {
            let mut pruned = Vec::new();
            for node in nodes.into_iter().rev() {
                let after = next;
                next = after.before(&node);
                pruned.push(prune_backtracking(node, after));
            }
            Node::sequence(pruned.into_iter().rev())
        }
        Node::Repeat { ref body, min, max, greed } if let Node::Class(class) = &**body => {
            prune_repeat(class.clone(), min, max, greed, next)
        }
        // These keep their first match whatever follows, so what follows must not steer them.
        Node::Atomic(_) | Node::Repeat { greed: Greed::Possessive, .. } | Node::Look { behind: false, .. } => {
            node.map_children(|body| prune_backtracking(body, Next::ANY))
        }
        Node::Look { .. } => node,
        Node::Repeat { max, .. } => node.map_children(|body| {
            let again = if max == Some(1) { next } else { next.before(&body).or(next) };
            prune_backtracking(body, again)
        }),
        _ => {
            let guard = choice_guard(&node);
            Node::sequence(guard.into_iter().chain([node.map_children(|child| prune_backtracking(child, next))]))
        }
    }
}

fn prune_repeat(class: Class, min: u32, max: Option<u32>, greed: Greed, next: Next) -> Node {
    if next.fails_within(&class, min) {
        return Node::Class(class).repeat(min, max, Greed::Possessive);
    }
    if greed != Greed::Lazy || max.is_some() || next.wide {
        return Node::Class(class).repeat(min, max, greed);
    }
    // `.*?"` need not try the rest at each character, only at each quote: `[^"]*+(?:"[^"]*+)*?"`.
    let stop = Class::ascii(class.ascii & next.ascii);
    let skip = Node::Class(class.clone().intersection(stop.clone().negated())).repeat(0, None, Greed::Possessive);
    let further = Node::sequence([Node::Class(stop), skip.clone()]).repeat(0, None, Greed::Lazy);
    let least = (min > 0).then(|| Node::Class(class).repeat(min, Some(min), Greed::Greedy));
    Node::sequence(least.into_iter().chain([skip, further]))
}

/// Where every branch soon needs the same punctuation mark, one look ahead for it saves trying them all.
fn choice_guard(node: &Node) -> Option<Node> {
    if !matches!(node, Node::Choice(branches) if branches.len() >= BRANCHES_WORTH_A_GUARD) {
        return None;
    }
    let marks = (0..128).map(bit).filter(|mark| mark & PUNCTUATION != 0);
    let leads = marks.filter_map(|mark| Some((mark, Prefix::to(mark, node)?)));
    let (mark, lead) =
        leads.filter(|(_, lead)| lead.arrives && lead.length <= LONGEST_GUARD).min_by_key(|(_, lead)| lead.length)?;
    let run = Node::Class(Class::ascii(lead.ascii)).repeat(0, Some(lead.length), Greed::Possessive);
    let body = Node::sequence([run, Node::Class(Class::ascii(mark))]);
    Some(Node::Look { body: Box::new(body), behind: false, negated: false })
}

/// What a node can match before the first occurrence of some character.
#[derive(Clone, Copy, Default)]
struct Prefix {
    ascii: u128,
    length: u32,
    /// Every match of the node holds that character.
    arrives: bool,
}

impl Prefix {
    fn to(mark: u128, node: &Node) -> Option<Self> {
        match node {
            Node::Class(class) if class.has_wide() => None,
            Node::Class(class) if class.ascii == mark => Some(Self { arrives: true, ..Self::default() }),
            Node::Class(class) => Some(Self { ascii: class.ascii & !mark, length: 1, arrives: false }),
            Node::Sequence(_) | Node::Capture(..) | Node::Atomic(_) => {
                node.children().iter().try_fold(Self::default(), |lead, child| {
                    if lead.arrives {
                        return Some(lead);
                    }
                    let more = Self::to(mark, child)?;
                    Some(Self {
                        ascii: lead.ascii | more.ascii,
                        length: lead.length.saturating_add(more.length),
                        ..more
                    })
                })
            }
            Node::Choice(branches) => {
                branches.iter().try_fold(Self { arrives: true, ..Self::default() }, |lead, branch| {
                    let Self { ascii, length, arrives } = Self::to(mark, branch)?;
                    Some(Self {
                        ascii: lead.ascii | ascii,
                        length: lead.length.max(length),
                        arrives: lead.arrives && arrives,
                    })
                })
            }
            Node::Repeat { body, min, max, .. } => Self::to(mark, body).map(|lead| {
                let times = if lead.arrives { 1 } else { max.unwrap_or(u32::MAX) };
                Self { ascii: lead.ascii, length: lead.length.saturating_mul(times), arrives: lead.arrives && *min > 0 }
            }),
            Node::Anchor(_) | Node::Look { .. } => Some(Self::default()),
            Node::BackReference { .. } => None,
        }
    }
}
