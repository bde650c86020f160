//! Finds the few logs that an unknown file could be related to, so that it need not be compared with thousands.

use std::collections::HashMap;

use super::fingerprint::{Beginning, WINDOW};
use super::identify::UnidentifiedFile;
use super::names::{families, file_name, split_extension};
use super::progress::LogState;

/// How many logs that merely begin like a file it is compared with. Files that share a header can be very many.
const MOST_LOOKALIKES: usize = 16;

#[derive(PartialEq, Eq, Hash)]
enum Key {
    /// Logs that begin so.
    Begins(Beginning),
    /// Logs that begin so, and are too short to have a longer beginning.
    Short(Beginning),
    Text(u64),
    /// Logs whose name is this, is this with an extension, or is a rotation of this.
    Name(String),
}

/// Positions in a list of logs.
#[derive(Default)]
pub(super) struct Candidates(HashMap<Key, Vec<usize>>);

impl Candidates {
    pub fn add(&mut self, index: usize, LogState { path, seen, .. }: &LogState) {
        let name = file_name(path);
        let names = [name, split_extension(name).0].map(str::to_owned).into_iter().chain(families(name));
        let ends = [Key::Short(seen.beginning()), Key::Text(seen.text_hash())];
        for key in seen.beginnings().map(Key::Begins).chain(ends).chain(names.map(Key::Name)) {
            self.0.entry(key).or_default().push(index);
        }
    }

    /// Every log that begins like the file and that the file is named after, and some that only hold the same text.
    pub fn related(&self, UnidentifiedFile { path, name: original, seen, .. }: &UnidentifiedFile) -> Vec<usize> {
        let get = |key| self.0.get(&key).map_or(&[][..], Vec::as_slice);
        let name = file_name(path);
        let prefixes = name.match_indices(|c: char| !c.is_alphanumeric()).map(|(at, _)| &name[..at]).chain([name]);
        let prefixes = prefixes.chain(original.as_deref().map(file_name));
        let by_name: Vec<_> = prefixes.map(str::to_owned).chain(families(name)).map(Key::Name).map(get).collect();
        let longer = get(Key::Begins(seen.beginning()));
        let by_beginning: Vec<_> = seen.beginnings().map(Key::Short).map(get).chain([longer]).collect();
        // Either list holds all that are in both.
        let count = |lists: &Vec<&[usize]>| lists.iter().map(|list| list.len()).sum::<usize>();
        let mut found = std::cmp::min_by_key(by_name, by_beginning, count).concat();
        // A long text proves by itself which log it is, whatever its name.
        let most = if seen.length > WINDOW { MOST_LOOKALIKES * MOST_LOOKALIKES } else { MOST_LOOKALIKES };
        found.extend([get(Key::Text(seen.text_hash())), longer].iter().flat_map(|list| list.iter().take(most)));
        found.sort_unstable();
        found.dedup();
        found
    }
}
