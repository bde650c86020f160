//! Fuzz targets for the translator and for the calls into PCRE2.

use std::cell::RefCell;
use std::ffi::{c_int, c_void};

use super::tests::{ASSERTIONS, CHARACTERS, FIELDS, Groups, REPEATS, for_oniguruma};
use super::*;
use crate::workers::logs::fuzz::{run, split};

const SEEDS: [&str; 8] = [
    "^(?<ip>\\d+(?:\\.\\d+){3}) (.*?) \\[([^\\]]+)\\]$\n10.0.0.1 - bo [now]",
    "(?i)[[:alpha:]&&[^é]]+\\b\\h{2,}?\\z\nÉa ff",
    "(?<q>['\"]).*?\\k<q>|\\Qa.\\E\n'a\"b' a.",
    "(?<![0-9.])(?>a|bc)++(?=\\p{Han})\nbca中",
    "(?x) (.*), (.*), (.*), (.*), \\u00e9 # note\na,b,c,d,é",
    "(?m)^\\s*\\x41(?:1:|22:|3+:|:)\\R?\\Z\n\n A22:\r\n",
    "a?b.{2}(?<=\\W)[^\\S\\n]*\nbé: x",
    "(?<!ab)\n",
];

/// `None` if the budget ran out.
fn outcome(regex: &Regex, search: impl FnOnce(&mut Spans) -> Result<bool, MatchError>) -> Option<Groups> {
    let mut spans = Spans::default();
    Some(search(&mut spans).ok()?.then(|| (0..=regex.group_count()).map(|group| spans.get(group)).collect()))
}

/// Any source compiles or is refused, and the optimised programs agree with a plain translation.
#[test]
fn fuzz_regex() {
    run(&SEEDS, |input| {
        let (source, text) = split(input);
        for dialect in [Dialect::Ruby, Dialect::Java] {
            let Ok(regex) = Regex::new(&source, dialect, Mode::Replace) else { continue };
            let Ok(plain) = compile(&syntax::parse(&source, dialect, true).unwrap().0, Target::Unicode) else {
                continue;
            };
            let expected = outcome(&regex, |spans| plain.run(&text, 0, Budget::PerStart(10_000), &mut spans.0));
            let found = outcome(&regex, |spans| regex.find(Subject::new(&text), spans));
            if let Some((found, expected)) = found.zip(expected) {
                assert_eq!(found, expected, "{source:?} on {text:?}");
            }
        }
    });
}

/// The expression that some bytes choose from the syntax on which engines agree.
fn expression(bytes: &mut std::slice::Iter<u8>, depth: usize) -> String {
    let pick = |bytes: &mut std::slice::Iter<u8>, all: &[&'static str]| {
        all[bytes.next().map_or(0, |byte| usize::from(*byte)) % all.len()]
    };
    let mut source = String::new();
    while let Some(byte) = bytes.next() {
        source += &match byte % if depth < 3 { 8 } else { 5 } {
            0 if depth > 0 => break,
            0 | 1 => pick(bytes, CHARACTERS).to_owned(),
            2 => [pick(bytes, CHARACTERS), pick(bytes, REPEATS)].concat(),
            3 => pick(bytes, ASSERTIONS).to_owned(),
            4 => pick(bytes, FIELDS).to_owned(),
            5 => format!("(?:{}|{})", expression(bytes, depth + 1), expression(bytes, depth + 1)),
            6 => format!("{}{})", pick(bytes, &["(", "(?>", "(?="]), expression(bytes, depth + 1)),
            _ => format!("(?:{}{}){}", expression(bytes, depth + 1), pick(bytes, CHARACTERS), pick(bytes, REPEATS)),
        };
    }
    source
}

#[test]
fn fuzz_oniguruma() {
    run(&[b"\x00\x01\x02\x03\x04\x05\x06\x07\x08\x09\x0a\x0b\x06\x00\x02\x0b\x01\x00\x04\x03"], |input| {
        let Some((text, choices)) = input[..input.len().min(60)].split_at_checked(12) else { return };
        let letters = ["a", "b", "c", "A", "1", " ", ":", "_", "\t", "", "", "é", "É", "中", "\n"];
        let text: String = text.iter().map(|byte| letters[usize::from(*byte) % letters.len()]).collect();
        let source = expression(&mut choices.iter(), 0);
        let ours = Regex::new(&source, Dialect::Ruby, Mode::Replace).unwrap();
        let Some(found) = outcome(&ours, |spans| ours.find(Subject::new(&text), spans)) else { return };
        let (mut groups, options) = (onig::Region::new(), onig::SearchOptions::SEARCH_OPTION_NONE);
        let (theirs, limits) = (for_oniguruma(&source), onig::MatchParam::default());
        // Oniguruma gives up on some expressions that backtrack a lot.
        let Ok(start) = theirs.search_with_param(&*text, 0, text.len(), options, Some(&mut groups), limits) else {
            return;
        };
        let expected: Groups =
            start.map(|_| (0..groups.len()).map(|group| groups.pos(group).map(|(start, end)| start..end)).collect());
        assert_eq!(found, expected, "{source:?} on {text:?}");
    });
}

const PAGES: usize = 64 << 10;

/// Memory with nothing readable on either side, so that a stray read crashes.
fn guarded_memory() -> &'static mut [u8] {
    unsafe extern "C" {
        fn valloc(bytes: usize) -> *mut c_void;
        fn mprotect(start: *mut c_void, bytes: usize, access: c_int) -> c_int;
    }
    // SAFETY: the three runs of pages are ours, and are never freed. The middle one is filled before it is lent.
    unsafe {
        let start = valloc(3 * PAGES);
        assert!(!start.is_null() && mprotect(start, PAGES, 0) == 0 && mprotect(start.add(2 * PAGES), PAGES, 0) == 0);
        start.add(PAGES).cast::<u8>().write_bytes(0, PAGES);
        std::slice::from_raw_parts_mut(start.add(PAGES).cast(), PAGES)
    }
}

/// No program reads outside its text or gives offsets that cut a character, and the JIT finds what the interpreter does.
#[test]
fn fuzz_pcre() {
    thread_local!(static MEMORY: RefCell<&'static mut [u8]> = RefCell::new(guarded_memory()));
    run(&SEEDS, |input| {
        let (source, text) = split(&input[..input.len().min(PAGES / 3)]);
        let Ok(Regex { simple, unicode, metered, .. }) = Regex::new(&source, Dialect::Ruby, Mode::Replace) else {
            return;
        };
        let programs = [unicode, metered].into_iter().chain(Subject::new(&text).simple.then_some(simple));
        for mut program in programs {
            let from = text.floor_char_boundary(input.len() % 3);
            let search = |program: &Program, start: usize| {
                MEMORY.with_borrow_mut(|memory| {
                    let (copy, mut spans) = (&mut memory[start..start + text.len()], Spans::default());
                    copy.copy_from_slice(text.as_bytes());
                    let is_found =
                        program.run(str::from_utf8(copy).unwrap(), from, Budget::Total(10_000), &mut spans.0).ok()?;
                    let mut groups = (0..spans.0.len() / 2).filter_map(|group| spans.get(group));
                    assert!(groups.all(|bytes| text.get(bytes).is_some()), "{source:?} on {text:?}");
                    Some(spans.get(0).filter(|_| is_found))
                })
            };
            let found = search(&program, 0);
            assert_eq!(search(&program, PAGES - text.len()), found, "{source:?} on {text:?}");
            program.use_interpreter();
            if let Some((found, expected)) = found.zip(search(&program, 0)) {
                assert_eq!(found, expected, "{source:?} on {text:?} from {from}");
            }
        }
    });
}
