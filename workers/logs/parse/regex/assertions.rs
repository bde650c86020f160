//! Removes assertions that their neighbours already prove. Dictionary patterns guard their own ends, as `\b\w+\b` and
//! `(?<![0-9.+-])` do, but are mostly used between spaces and brackets.

use super::class::{WORD, bit};
use super::tree::{Anchor, Greed, Node};

pub(super) fn drop_proven(tree: Node) -> Node {
    between(Side::ANY, tree, Side::ANY)
}

/// What can stand on one side of a position, in a match.
#[derive(Clone, Copy)]
struct Side {
    ascii: u128,
    wide: bool,
    /// The start or the end of the text.
    edge: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Direction {
    Behind,
    Ahead,
}

impl Side {
    const ANY: Self = Self { ascii: u128::MAX, wide: true, edge: true };
    const EDGE: Self = Self { ascii: 0, wide: false, edge: true };

    /// What is seen when `node` stands between the position and `self`.
    fn through(self, node: &Node, facing: Direction) -> Self {
        let step = |side: Self, node| side.through(node, facing);
        match (node, facing) {
            (Node::Class(class), _) => Self { ascii: class.ascii, wide: class.has_wide(), edge: false },
            (Node::Choice(branches), _) => {
                branches.iter().map(|branch| step(self, branch)).reduce(Self::or).unwrap_or(self)
            }
            (Node::Repeat { body, min: 0, .. }, _) => step(self, body).or(self),
            (Node::Anchor(Anchor::TextStart), Direction::Behind)
            | (Node::Anchor(Anchor::TextEnd), Direction::Ahead) => Self::EDGE,
            (Node::Anchor(Anchor::LineStart), Direction::Behind)
            | (Node::Anchor(Anchor::LineEnd), Direction::Ahead) => Self { ascii: bit(b'\n'), ..Self::EDGE },
            (Node::Anchor(_) | Node::Look { .. }, _) => self,
            (Node::BackReference { .. }, _) => Self::ANY,
            (_, Direction::Behind) => node.children().iter().fold(self, step),
            (_, Direction::Ahead) => node.children().iter().rfold(self, step),
        }
    }

    fn or(self, other: Self) -> Self {
        Self { ascii: self.ascii | other.ascii, wide: self.wide || other.wide, edge: self.edge || other.edge }
    }

    fn excludes(self, other: Self) -> bool {
        self.ascii & other.ascii == 0 && !(self.wide && other.wide) && !(self.edge && other.edge)
    }

    fn is_word(self) -> bool {
        self.excludes(Self { ascii: !WORD, ..Self::ANY })
    }

    fn is_not_word(self) -> bool {
        self.excludes(Self { ascii: WORD, wide: true, edge: false })
    }
}

fn between(mut behind: Side, node: Node, ahead: Side) -> Node {
    match node {
        _ if is_proven(behind, &node, ahead) => Node::sequence([]),
        Node::Sequence(nodes) => {
            let mut aheads = vec![ahead];
            for node in nodes.iter().skip(1).rev() {
                aheads.push(aheads[aheads.len() - 1].through(node, Direction::Ahead));
            }
            Node::sequence(nodes.into_iter().zip(aheads.into_iter().rev()).map(|(node, ahead)| {
                let after = behind.through(&node, Direction::Behind);
                between(std::mem::replace(&mut behind, after), node, ahead)
            }))
        }
        Node::Look { behind: true, .. } => node,
        // These keep their first match whatever follows, so what follows proves nothing inside them.
        Node::Atomic(_) | Node::Look { .. } => node.map_children(|body| between(behind, body, Side::ANY)),
        Node::Repeat { max, greed, .. } => node.map_children(|body| {
            let ahead = if greed == Greed::Possessive { Side::ANY } else { ahead };
            let again = |side: Side, facing| if max == Some(1) { side } else { side.through(&body, facing).or(side) };
            let (behind, ahead) = (again(behind, Direction::Behind), again(ahead, Direction::Ahead));
            between(behind, body, ahead)
        }),
        _ => node.map_children(|child| between(behind, child, ahead)),
    }
}

fn is_proven(behind: Side, node: &Node, ahead: Side) -> bool {
    match node {
        Node::Anchor(Anchor::WordBoundary) => {
            (behind.is_word() && ahead.is_not_word()) || (behind.is_not_word() && ahead.is_word())
        }
        // Groups are numbered by their place in the pattern, so none may go.
        Node::Look { body, .. } if body.contains(|node| matches!(node, Node::Capture(..))) => false,
        Node::Look { body, behind: true, negated: true } => behind.excludes(Side::ANY.through(body, Direction::Behind)),
        Node::Look { body, behind: false, negated: true } => ahead.excludes(Side::ANY.through(body, Direction::Ahead)),
        _ => false,
    }
}
