//! Speeds up rows of wildcards, such as `%{DATA},%{DATA},%{GREEDYDATA},…`, in which each one multiplies the backtracking.
//!
//! These rewrites hold only for an expression with no back-references.

use super::class::{Class, bit};
use super::tree::{Greed, Node};

/// With fewer greedy wildcards after it, counting separators costs more than it saves.
const ROW_WORTH_COUNTING: usize = 3;

pub(super) fn limit_backtracking(node: Node) -> Node {
    match node {
        Node::Look { behind: true, .. } => node,
        _ => match node.map_children(limit_backtracking) {
            Node::Sequence(nodes) => Node::sequence(make_lazy_atomic(count_separators(nodes))),
            other => other,
        },
    }
}

/// The class and the greed of `x*` or `x*?`, captured or not.
fn wildcard(node: &Node) -> Option<(&Class, Greed)> {
    match node {
        Node::Capture(_, body) => wildcard(body),
        Node::Repeat { body, min: 0, max: None, greed } if let Node::Class(class) = &**body => Some((class, *greed)),
        _ => None,
    }
}

/// In `.*?,.*`, whatever fails after the first comma fails after any later one: `(?>.*?,).*`.
fn make_lazy_atomic(nodes: Vec<Node>) -> Vec<Node> {
    let spans_all = |node: &Node| {
        wildcard(node)
            .filter(|(class, greed)| class.is_everything() && *greed != Greed::Possessive)
            .map(|found| found.1)
    };
    let mut settled: Vec<Node> = Vec::new();
    for node in nodes {
        if spans_all(&node).is_some()
            && let Some(start) = settled.iter().rposition(|earlier| !matches!(earlier, Node::Class(_)))
            && spans_all(&settled[start]) == Some(Greed::Lazy)
        {
            let field = Node::sequence(settled.drain(start..));
            settled.push(Node::Atomic(Box::new(field)));
        }
        settled.push(node);
    }
    settled
}

/// After `.*,` in a row of them, looks ahead for as many commas as the rest of the row needs.
fn count_separators(nodes: Vec<Node>) -> Vec<Node> {
    let (mut needed, mut later) = ([0; 128], [0; 128]);
    let mut reversed = Vec::new();
    let mut nodes = nodes.into_iter().rev().peekable();
    while let Some(node) = nodes.next() {
        if let Node::Class(class) = &node
            && let Some(separator) = class.as_byte()
        {
            let index = usize::from(separator);
            if matches!(nodes.peek().and_then(wildcard), Some((class, Greed::Greedy)) if class.ascii & bit(separator) != 0)
            {
                reversed.extend((later[index] >= ROW_WORTH_COUNTING).then(|| at_least(needed[index], separator)));
                later[index] += 1;
            }
            needed[index] += 1;
        }
        reversed.push(node);
    }
    reversed.reverse();
    reversed
}

fn at_least(count: u32, separator: u8) -> Node {
    let separator = Class::ascii(bit(separator));
    let others = Node::Class(separator.clone().negated()).repeat(0, None, Greed::Possessive);
    let body = Node::sequence([others, Node::Class(separator)]).repeat(count, Some(count), Greed::Greedy);
    Node::Look { body: Box::new(body), behind: false, negated: false }
}
