//! Keeps track of the named files that are empty.
//!
//! Such a file holds no log yet. But it may be written and rotated before the next look, so it is noted as a log of no
//! length, apart from the others.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use super::ScanReport;
use super::fingerprint::Fingerprint;
use super::names::{families, originals, uncompressed};
use super::patterns::{Listed, Relevance, neighbours};
use super::progress::LogState;

pub(super) fn empty_files(named: &[Listed]) -> Vec<LogState> {
    let state = |Listed { path, stat, .. }: &Listed| LogState {
        id: stat.key.identity,
        path: path.to_string_lossy().into_owned(),
        seen: Fingerprint::of_empty(stat),
        ..LogState::default()
    };
    let mut met = HashSet::new();
    named.iter().filter(|file| file.stat.size == 0 && met.insert(file.stat.key.identity)).map(state).collect()
}

/// Finds where the files that `were_empty` have been rotated to, and returns their positions in `rotations`.
///
/// One that has made way for another and cannot be found is a loss, unless the last look `is_recent`.
pub(super) fn find_rotated(
    were_empty: &[LogState],
    named: &[Listed],
    rotations: &mut Vec<Listed>,
    is_recent: bool,
    report: &mut ScanReport,
) -> Vec<usize> {
    if were_empty.is_empty() {
        return Vec::new();
    }
    let present: HashSet<u64> = named.iter().map(|file| file.stat.key.identity).collect();
    let mut gone: HashMap<u64, &LogState> = were_empty.iter().map(|state| (state.seen.identity, state)).collect();
    gone.retain(|identity, _| !present.contains(identity));
    if gone.is_empty() {
        return Vec::new();
    }
    let listed: HashSet<u64> = rotations.iter().map(|file| file.stat.key.identity).collect();
    let unlisted = gone.iter().filter(|(identity, _)| !listed.contains(identity));
    let directories: HashSet<&Path> = unlisted.filter_map(|(_, state)| Path::new(&state.path).parent()).collect();
    for file in directories.into_iter().flat_map(neighbours).filter(|file| !listed.contains(&file.stat.key.identity)) {
        rotations
            .extend(gone.get(&file.stat.key.identity).map(|state| Listed { name: Some(state.path.clone()), ..file }));
    }

    // An archive is another file, so only its name and time can tell.
    let by_path: HashMap<&str, &LogState> = gone.values().map(|state| (state.path.as_str(), *state)).collect();
    let archived = |file: &Listed, original: &str| {
        let (path, second) = (file.path.to_string_lossy(), |time: i64| time / 1_000_000_000);
        let is_later = |state: &&LogState| second(file.stat.modified) >= second(state.seen.modified);
        by_path.get(original).copied().filter(|state| uncompressed(&path) != path && is_later(state))
    };
    let (mut positions, mut found) = (Vec::new(), HashSet::new());
    for (index, file) in rotations.iter_mut().enumerate() {
        let renamed = gone.get(&file.stat.key.identity).copied();
        if let Some(state) = renamed.or_else(|| archived(file, file.name.as_deref()?)) {
            file.relevance = Relevance::Rotation;
            positions.push(index);
            found.insert(state.seen.identity);
        }
    }
    for file in named {
        let path = file.path.to_string_lossy();
        found.extend(families(&path).filter_map(|original| archived(file, &original)).map(|state| state.seen.identity));
    }
    let was_live = |state: &LogState| originals(&state.path).next().is_none();
    let missed = gone.values().filter(|state| !is_recent && !found.contains(&state.seen.identity) && was_live(state));
    report.lost.extend(missed.filter(|state| Path::new(&state.path).exists()).map(|state| (state.path.clone(), 0)));
    positions
}
