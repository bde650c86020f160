//! What the names of rotated files look like.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

/// The last two cannot be read, but a rotation in either must not be passed over in silence.
const COMPRESSED: [&str; 6] = [".gz", ".zst", ".xz", ".bz2", ".zip", ".lz4"];

/// The fewest that make a date. A shorter number before the extension may be a port, or a worker's.
const DATE_DIGITS: usize = 8;

/// The most that a rotation's counter has.
const COUNTER_DIGITS: usize = 3;

/// The fewest letters and digits, mixed, that are taken for a random word.
const RANDOM_LETTERS: usize = 6;

fn is_separator(c: char) -> bool {
    matches!(c, '.' | '-' | '_')
}

fn digits(text: &str) -> usize {
    text.bytes().filter(u8::is_ascii_digit).count()
}

/// The last part of a path.
pub(super) fn file_name(path: &str) -> &str {
    path.rsplit_once('/').map_or(path, |(_, name)| name)
}

/// `path` without an extension such as `.gz`.
pub(super) fn uncompressed(path: &str) -> &str {
    COMPRESSED.iter().find_map(|extension| path.strip_suffix(extension)).unwrap_or(path)
}

/// `path` without its extension, and the extension with its dot.
pub(super) fn split_extension(path: &str) -> (&str, &str) {
    path.split_at(path.len() - file_name(path).rfind('.').map_or(0, |dot| file_name(path).len() - dot))
}

/// The paths that `path` is a rotation of, if they are followed, shortest first: `app.log` for `app.log.2.gz`,
/// `app.log-20260131`, `app.log.gz` and `app-2026-01-31.log`.
pub(super) fn originals(path: &str) -> impl Iterator<Item = Cow<'_, str>> {
    let plain = uncompressed(path);
    let suffixed = stems(plain).chain((plain.len() < path.len()).then_some(plain));
    let dated = numbered_originals(path)
        .filter(|original| is_date(&split_extension(plain).0[split_extension(original).0.len()..]));
    suffixed.map(Cow::from).chain(dated.map(Cow::from)).filter(|original| !file_name(original).is_empty())
}

/// Whether `text` begins with a date or an epoch time, and so is no address, port or process id.
fn is_date(text: &str) -> bool {
    let numbers: Vec<&str> = text.split(|c: char| !c.is_ascii_digit()).filter(|number| !number.is_empty()).collect();
    let is_year = |number: &str| number.len() == 4 && number.starts_with("20");
    digits(text) >= DATE_DIGITS
        && match numbers[..] {
            [year, month, ..] if is_year(year) => month.len() <= 2,
            [day, month, year, ..] if day.len() == 2 && month.len() == 2 => is_year(year),
            [epoch, ..] if epoch.starts_with('1') => matches!(epoch.len(), 10 | 13),
            [date, ..] => date.len() >= 6 && date.starts_with("20"),
            [] => false,
        }
}

/// The names that `path` shares with the other rotations of its log.
pub(super) fn families(path: &str) -> impl Iterator<Item = String> {
    originals(path).next().map(Cow::into_owned).into_iter().chain(numbered_originals(path).next())
}

/// `path` without the numbers before its extension, then with more and more of them: `app.log` and `app-2.log` for
/// `app-2.1.log`. The name alone does not tell a rotation of these from another program's log.
pub(super) fn numbered_originals(path: &str) -> impl Iterator<Item = String> {
    let (name, extension) = split_extension(uncompressed(path));
    stems(name).filter(move |_| !extension.is_empty()).map(move |stem| format!("{stem}{extension}"))
}

/// Whether `longer` differs from `original` by a number that is no date, as `app-2.log` does from `app.log`.
pub(super) fn is_numbered_sibling(longer: &str, original: &str) -> bool {
    longer.len() > original.len() && digits(longer) < digits(original) + DATE_DIGITS - 2
}

/// What is left of `path` without the numbers at its end, then with more and more of them.
fn stems(path: &str) -> impl Iterator<Item = &str> {
    let bytes = path.as_bytes();
    let is_digit = |at: Option<usize>| at.and_then(|at| bytes.get(at)).is_some_and(u8::is_ascii_digit);
    // A time may be written as in `2026-03-05T10:00:00Z`.
    let in_number = |&at: &usize| match bytes[at] {
        b'T' | b':' => is_digit(at.checked_sub(1)) && is_digit(Some(at + 1)),
        b'Z' => is_digit(at.checked_sub(1)) && at + 1 == bytes.len(),
        byte => byte.is_ascii_digit() || is_separator(byte.into()),
    };
    let suffix = (0..bytes.len()).rev().take_while(in_number).last().unwrap_or(bytes.len());
    path[suffix..].match_indices(is_separator).map(move |(at, _)| &path[..suffix + at])
}

/// What the names of a series of dated files share: `app-#-#-#.log` for `app-2026-01-31.log`.
pub(super) fn series(path: &str) -> Option<String> {
    let path = uncompressed(path);
    let begins_date = |&at: &usize| path[at..].starts_with("20") && digits(&path[at..]) >= DATE_DIGITS;
    let mut numbers = number_starts(path).filter(|&at| at >= path.len() - file_name(path).len());
    let (before, date) = path.split_at(numbers.find(begins_date)?);
    Some(before.to_owned() + &mask(date, usize::MAX))
}

fn number_starts(text: &str) -> impl Iterator<Item = usize> {
    let is_digit = |at: usize| text.as_bytes()[at].is_ascii_digit();
    (0..text.len()).filter(move |&at| is_digit(at) && (at == 0 || !is_digit(at - 1)))
}

/// `text` with `#` for each number of up to `counter` digits, and `0` for each digit of a longer one.
fn mask(text: &str, counter: usize) -> String {
    let runs = text.as_bytes().chunk_by(|one, other| one.is_ascii_digit() == other.is_ascii_digit());
    let masked = runs.map(|run| match run.len() {
        _ if !run[0].is_ascii_digit() => String::from_utf8_lossy(run),
        length if length <= counter => "#".into(),
        length => "0".repeat(length).into(),
    });
    masked.collect()
}

/// The same, and also with `@` for the name of a day or a month, and `?` for each character of a random word.
fn mask_words(text: &str) -> String {
    const NAMES: &str = "monday tuesday wednesday thursday friday saturday sunday january february march april may june \
        july august september october november december";
    let is_name = |word: &str| word.len() >= 3 && NAMES.split(' ').any(|name| name.starts_with(&word.to_lowercase()));
    let runs = text.as_bytes().chunk_by(|one, other| one.is_ascii_alphanumeric() == other.is_ascii_alphanumeric());
    let masked = runs.map(String::from_utf8_lossy).map(|run| match run.len() {
        _ if is_name(&run) => "@".to_owned(),
        length @ RANDOM_LETTERS.. if run.contains(|c: char| c.is_ascii_alphabetic()) && digits(&run) > 0 => {
            "?".repeat(length)
        }
        _ => mask(&run, COUNTER_DIGITS),
    });
    masked.collect()
}

/// A way of naming rotations, learnt from one that was seen to happen. For `app.log` and `app.1.log`, nothing comes
/// before `app`, and `.#.log` comes after it in place of `.log`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Naming {
    before: String,
    after: String,
    extension: String,
    /// Whether rotations are copies, so that the original stays in place.
    pub copied: bool,
}

impl Naming {
    /// `None` if there is nothing to learn: the name is a well-known kind, or could as well be another log's.
    pub fn of(rotation: &str, original: &str, copied: bool) -> Option<Self> {
        let (rotation, original) = (uncompressed(file_name(rotation)), file_name(original));
        let (stem, extension) = split_extension(original);
        let (before, after) = rotation.split_once(stem)?;
        let [before, after] = [before, after].map(mask_words);
        // A word before the extension, as in `app-error.log`, makes another log's name.
        let varies = [&before, &after].iter().any(|text| text.contains(['#', '0', '@', '?']));
        let is_suffixed = rotation.len() > original.len() && rotation.starts_with(original);
        let is_new = (varies || is_suffixed) && !originals(rotation).any(|known| known == original);
        is_new.then(|| Self { before, after, extension: extension.to_owned(), copied })
    }

    /// The path that `path` is a rotation of, if it is named in this way.
    pub fn original_of(&self, path: &str) -> Option<String> {
        let (directory, name) = path.split_at(path.len() - file_name(path).len());
        let name = uncompressed(name);
        let start = masked_length(self.before.bytes(), name.bytes())?;
        let end = name.len() - masked_length(self.after.bytes().rev(), name.bytes().rev())?;
        let stem = name.get(start..end).filter(|stem| !stem.is_empty())?;
        // Any word has the length of a day's name, so the words are checked apart.
        let has_names = |text: &str, mask: &str| mask_words(text).matches('@').count() >= mask.matches('@').count();
        let fits = has_names(&name[..start], &self.before) && has_names(&name[end..], &self.after);
        fits.then(|| format!("{directory}{stem}{}", self.extension))
    }
}

/// How many bytes of `text` the mask stands for, if `text` begins with what it masks.
fn masked_length(mask: impl Iterator<Item = u8>, text: impl Iterator<Item = u8>) -> Option<usize> {
    let (mut text, mut length) = (text.peekable(), 0);
    type Class = fn(&u8) -> bool;
    for wanted in mask {
        let (most, class): (_, Option<Class>) = match wanted {
            b'#' => (COUNTER_DIGITS, Some(u8::is_ascii_digit)),
            b'0' => (1, Some(u8::is_ascii_digit)),
            b'@' => (usize::MAX, Some(u8::is_ascii_alphabetic)),
            b'?' => (1, Some(u8::is_ascii_alphanumeric)),
            _ => (1, None),
        };
        let fits = |byte: &u8| class.map_or(*byte == wanted, |class| class(byte));
        length += Some(std::iter::from_fn(|| text.next_if(fits)).take(most).count()).filter(|&count| count > 0)?;
    }
    Some(length)
}

/// Whether a copy of the file at `original` could be expected to have the name of `path`, in whatever directory.
pub(super) fn named_after(path: &str, original: &str) -> bool {
    let (name, original) = (file_name(path), file_name(original));
    let suffixed = name.strip_prefix(original).is_some_and(|suffix| suffix.starts_with(|c: char| !c.is_alphanumeric()));
    let numbered = original
        .rsplit_once('.')
        .and_then(|(stem, _)| name.strip_prefix(stem)?.strip_prefix(is_separator))
        .is_some_and(|rest| name.len() > original.len() && rest.starts_with(|c: char| c.is_ascii_digit()));
    let is_sibling = || {
        originals(name).next() == originals(original).next()
            || families(name).any(|family| families(original).any(|other| other == family))
    };
    suffixed || numbered || (uncompressed(name) != name && is_sibling())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rotation_names_its_original() {
        for suffix in
            [".1", ".12.gz", "-20260131", ".2026-01-31", ".gz", ".1.zst", ".2.xz", ".3.bz2", ".20260305-100000"]
        {
            assert_eq!(originals(&format!("/l/app.log{suffix}")).next().as_deref(), Some("/l/app.log"), "{suffix}");
        }
        assert!(originals("/l/web-1.2").eq(["/l/web", "/l/web-1"]));
        for infix in
            ["-20260131", ".2026-01-31.0", "_2026-01-31-7", "-2026-03-05T10-00-00.000", "-2026-03-05T10:00:00Z"]
        {
            assert!(originals(&format!("/l/web1{infix}.log.gz")).any(|original| original == "/l/web1.log"), "{infix}");
        }
        for path in ["/l/app.log", "/l/app.log.old", "/l/app2", "/l/.1", "/l-1/2", "/l/app-8080.log", "/l-20260131.d/a"]
        {
            assert_eq!(originals(path).next(), None, "{path}");
        }
    }

    #[test]
    fn a_naming_that_was_seen_once_finds_its_like_and_nothing_else() {
        for (seen, alike, unlike) in [
            ("app.1.log", "/l/app.12.log.gz", "/l/app-2.log"),
            ("app-1.log.xz", "/l/app-2.log", "/l/app-8080.log"),
            ("2026-03-05-app.log", "/l/2026-03-06-app.log", "/l/2-app.log"),
            ("app.log.Mon", "/l/app.log.Tue", "/l/app.log.lck"),
            ("app-March-31.log", "/l/app-April-1.log", "/l/app-error-1.log"),
            ("app.log.old", "/l/app.log.old", "/l/app.log.pos"),
            ("app.log-3fa9c1d2", "/l/app.log-abcdefab", "/l/app.log-position2"),
            ("app.log.1.log", "/l/app.log.2.log", "/l/app.2.log"),
        ] {
            let naming = Naming::of(seen, "/l/app.log", false).unwrap();
            assert_eq!(naming.original_of(alike).as_deref(), Some("/l/app.log"), "{seen}");
            assert_ne!(naming.original_of(unlike).as_deref(), Some("/l/app.log"), "{seen}");
        }
        for plain in ["app.log.1", "app-error.log", "backup1"] {
            assert_eq!(Naming::of(plain, "app.log", false), None);
        }
    }

    #[test]
    fn dated_files_are_of_one_series_only_if_the_rest_of_their_names_is_the_same() {
        assert_eq!(series("/l/app-2-20260305.log").as_deref(), Some("/l/app-2-#.log"));
        assert_eq!(series("/l/app-2-20260305.log"), series("/l/app-2-20260306.log.gz"));
        assert_eq!(series("/20260305/app-2.log"), None);
    }

    #[test]
    fn copies_are_named_after_their_originals_and_siblings_are_not() {
        for copy in ["app.log.1", "old/app.log-20260131", "app.log.bak", "app.log~", "app.1.log", "app-2026-01-31.log"]
        {
            assert!(named_after(copy, "/l/app.log"), "{copy}");
        }
        assert!(named_after("app.log.2.gz", "app.log.1") && named_after("app.2.log.zst", "app.1.log"));
        for (other, original) in [("app.log", "app.log.1"), ("web2.log", "web1.log"), ("app-error.log", "app.log")] {
            assert!(!named_after(other, original), "{other}");
        }
        assert!(!named_after("a/app.log", "b/app.log") && !named_after("log10", "log1"));
    }
}
