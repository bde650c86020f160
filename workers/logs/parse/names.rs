//! The names of a record's fields, as numbers that are quick to compare.

use std::collections::HashMap;
use std::sync::Arc;

/// About what a name takes beside its text.
const BYTES_PER_NAME: usize = 200;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Name(pub usize);

/// A name can lie inside another, as Logstash's `[a][b]` does. Its text is then `a.b`, but it is not the name `a.b`.
#[derive(Clone, Default)]
pub(crate) struct Names {
    outermost: HashMap<Arc<str>, Name>,
    pub texts: Vec<Arc<str>>,
    nesting: Vec<Nesting>,
    /// About how much memory they take.
    pub bytes: usize,
}

#[derive(Clone)]
struct Nesting {
    parent: Option<Name>,
    /// The outermost name of the same text.
    dotted: Name,
    children: HashMap<Arc<str>, Name>,
}

impl Names {
    pub fn get(&self, text: &str) -> Option<Name> {
        self.outermost.get(text).copied()
    }

    pub fn intern(&mut self, text: &str) -> Name {
        self.get(text).unwrap_or_else(|| {
            let name = self.add(text.into(), None, Name(self.texts.len()));
            self.outermost.insert(Arc::clone(&self.texts[name.0]), name);
            name
        })
    }

    /// The name `key` inside `parent`, or an outermost one if there is no parent.
    pub fn child(&mut self, parent: Option<Name>, key: &str) -> Name {
        let Some(parent) = parent else { return self.intern(key) };
        self.nesting[parent.0].children.get(key).copied().unwrap_or_else(|| {
            let dotted = self.intern(&format!("{}.{key}", self.texts[parent.0]));
            let name = self.add(Arc::clone(&self.texts[dotted.0]), Some(parent), dotted);
            self.nesting[parent.0].children.insert(key.into(), name);
            name
        })
    }

    pub fn parent(&self, name: Name) -> Option<Name> {
        self.nesting[name.0].parent
    }

    /// The names that this one lies inside, from the nearest.
    pub fn ancestors(&self, name: Name) -> impl Iterator<Item = Name> {
        std::iter::successors(self.parent(name), |name| self.parent(*name))
    }

    /// Whether `name` is `outer`, or lies inside it.
    #[inline]
    pub fn is_within(&self, name: Name, outer: Name) -> bool {
        name == outer || self.ancestors(name).any(|ancestor| ancestor == outer)
    }

    pub fn has_children(&self, name: Name) -> bool {
        !self.nesting[name.0].children.is_empty()
    }

    /// The text of a name from below `outer` on.
    pub fn below(&self, outer: Option<Name>, name: Name) -> &str {
        &self.texts[name.0][outer.map_or(0, |outer| self.texts[outer.0].len() + 1)..]
    }

    /// The keys that lead from `outer` to a name within it.
    pub fn keys_below(&self, outer: Name, name: Name) -> Vec<String> {
        let path = std::iter::once(name).chain(self.ancestors(name)).take_while(|name| *name != outer);
        let mut keys: Vec<_> = path.map(|name| self.below(self.parent(name), name).to_owned()).collect();
        keys.reverse();
        keys
    }

    /// The outermost name that has the same text.
    pub fn dotted(&self, name: Name) -> Name {
        self.nesting[name.0].dotted
    }

    fn add(&mut self, text: Arc<str>, parent: Option<Name>, dotted: Name) -> Name {
        self.bytes += BYTES_PER_NAME + text.len();
        self.texts.push(text);
        self.nesting.push(Nesting { parent, dotted, children: HashMap::new() });
        Name(self.texts.len() - 1)
    }
}
