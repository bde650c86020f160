//! The words in dates: months, days and zone abbreviations.

use std::sync::LazyLock;

use jiff::Timestamp;
use jiff::tz::{Offset, TimeZone};

/// The languages whose month names are read.
pub(crate) const LANGUAGES: [&str; 7] = ["en", "de", "es", "fr", "it", "nl", "pt"];

/// English first. No abbreviation in use begins the names of two different months.
pub(super) const MONTHS: [&[&str]; 12] = [
    &["January", "jänner", "enero", "janvier", "gennaio", "januari", "janeiro"],
    &["February", "febrero", "février", "febbraio", "februari", "fevereiro"],
    &["March", "märz", "mrz", "marzo", "mars", "maart", "mrt", "março"],
    &["April", "abril", "avril", "aprile"],
    &["May", "mayo", "maggio", "mei", "maio"],
    &["June", "junio", "juin", "giugno", "junho"],
    &["July", "julio", "juillet", "luglio", "julho"],
    &["August", "agosto", "août", "augustus"],
    &["September", "septiembre", "septembre", "settembre", "setembro"],
    &["October", "oktober", "octubre", "octobre", "ottobre", "outubro"],
    &["November", "noviembre", "novembre", "novembro"],
    &["December", "dezember", "diciembre", "décembre", "dicembre", "dezembro"],
];

/// Further names that Java's loggers write: in Chinese, Czech, Finnish, Polish, Russian, Turkish and Scandinavian.
const MORE_MONTHS: [&[&str]; 12] = [
    &["tammikuuta", "января", "sty", "oca", "led", "一月"],
    &["helmikuuta", "февраля", "lut", "Şub", "úno", "二月"],
    &["maaliskuuta", "марта", "bře", "三月"],
    &["huhtikuuta", "апреля", "kwi", "nis", "dub", "四月"],
    &["maj", "toukokuuta", "мая", "май", "kvě", "五月"],
    &["kesäkuuta", "июня", "cze", "haz", "čvn", "六月"],
    &["heinäkuuta", "июля", "lip", "tem", "čvc", "七月"],
    &["elokuuta", "августа", "sie", "Ağu", "srp", "八月"],
    &["syyskuuta", "сентября", "wrz", "eyl", "zář", "九月"],
    &["lokakuuta", "октября", "paź", "eki", "říj", "十月"],
    &["marraskuuta", "ноября", "lis", "kas", "十一月"],
    &["des", "joulukuuta", "декабря", "gru", "ara", "pro", "十二月"],
];

/// The morning and the afternoon, in the languages of Java's loggers.
const HALF_DAYS: [[&str; 2]; 14] = [
    ["AM", "PM"],
    ["A.M.", "P.M."],
    ["A. M.", "P. M."],
    ["A.\u{a0}M.", "P.\u{a0}M."],
    ["A.\u{202f}M.", "P.\u{202f}M."],
    ["上午", "下午"],
    ["午前", "午後"],
    ["오전", "오후"],
    ["FM", "EM"],
    ["ÖÖ", "ÖS"],
    ["ДП", "ПП"],
    ["AP.", "IP."],
    ["DOP.", "ODP."],
    ["VORM.", "NACHM."],
];

pub(super) const DAYS: [&str; 7] = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"];

/// The zones that settle what an abbreviation means, in order of precedence.
const REGIONS: [&str; 22] = [
    "America/New_York",
    "America/Chicago",
    "America/Denver",
    "America/Los_Angeles",
    "America/Anchorage",
    "America/Halifax",
    "America/St_Johns",
    "Pacific/Honolulu",
    "Europe/London",
    "Europe/Lisbon",
    "Europe/Paris",
    "Europe/Athens",
    "Europe/Moscow",
    "Africa/Johannesburg",
    "Asia/Kolkata",
    "Asia/Hong_Kong",
    "Asia/Tokyo",
    "Asia/Seoul",
    "Australia/Perth",
    "Australia/Adelaide",
    "Australia/Sydney",
    "Pacific/Auckland",
];

/// Each of these names several zones.
pub(crate) const AMBIGUOUS_ABBREVIATIONS: &str = "AST|BST|CDT|CST|IST|PST";

/// What Java means by an abbreviation in Arabia and in Bangladesh, where the zone database has only a number.
const LOCAL: [(&str, i8); 2] = [("AST", 3), ("BST", 6)];

/// Further abbreviations of the zone database and of Java, with their hours east of UTC.
const FIXED: [(&str, i8); 23] = [
    ("ART", -3),
    ("BRT", -3),
    ("CAT", 2),
    ("ChST", 10),
    ("COT", -5),
    ("EAT", 3),
    ("GST", 4),
    ("HDT", -9),
    ("ICT", 7),
    ("IDT", 3),
    ("MEST", 2),
    ("MET", 1),
    ("MYT", 8),
    ("PET", -5),
    ("PHT", 8),
    ("PKT", 5),
    ("SGT", 8),
    ("SST", -11),
    ("TRT", 3),
    ("WAT", 1),
    ("WIB", 7),
    ("WIT", 9),
    ("WITA", 8),
];

/// A January and a July, which between them show a zone's standard and summer time.
const SEASONS: [Timestamp; 2] = [Timestamp::constant(1_705_276_800, 0), Timestamp::constant(1_721_001_600, 0)];

/// The month, from 1, whose name begins with `word`.
#[inline]
pub(super) fn month(word: &[u8]) -> Option<i32> {
    english_month(word).or_else(|| Some(month_in_any_language(word)? as i32 + 1))
}

/// The same, for the English abbreviation that nearly every log has.
#[inline]
pub(super) fn english_month(word: &[u8]) -> Option<i32> {
    let (names, _) = b"JanFebMarAprMayJunJulAugSepOctNovDec".as_chunks::<3>();
    let word = <[u8; 3]>::try_from(word).ok()?;
    Some(names.iter().position(|name| *name == word)? as i32 + 1)
}

fn month_in_any_language(word: &[u8]) -> Option<usize> {
    let begins = |name: &&str| name.as_bytes().get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word));
    let among = |months: [&[&str]; 12]| months.iter().position(|names| word.len() >= 3 && names.iter().any(begins));
    among(MONTHS).or_else(|| among(MORE_MONTHS))
}

/// The length of the half of the day that `text` begins with, and whether it is the afternoon.
pub(super) fn half_day(text: &[u8]) -> Option<(usize, bool)> {
    let begins = |word: &str| text.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word.as_bytes()));
    let mut words = HALF_DAYS.iter().flat_map(|[morning, afternoon]| [(morning, false), (afternoon, true)]);
    words.find(|(word, _)| begins(word)).map(|(word, afternoon)| (word.len(), afternoon))
}

/// What an abbreviation such as `CST` means: in `home` if it is used there, else where it is best known.
pub(super) fn abbreviation(word: &str, home: &TimeZone) -> Option<Offset> {
    local_meaning(word, home).or_else(|| best_known_meaning(word))
}

/// What an ambiguous abbreviation is taken to mean, unless `home` settles that.
pub(crate) fn guessed_offset(word: &str, home: &TimeZone) -> Option<Offset> {
    local_meaning(word, home).is_none().then(|| best_known_meaning(word))?
}

fn local_meaning(word: &str, home: &TimeZone) -> Option<Offset> {
    let java = LOCAL.iter().find(|(name, _)| *name == word).map(|(_, hours)| Offset::constant(*hours));
    let is_numbered = |offset: &Offset| offset_called(&format!("{:+03}", offset.seconds() / 3600), home).is_some();
    offset_called(word, home).or(java.filter(is_numbered))
}

fn best_known_meaning(word: &str) -> Option<Offset> {
    static MEANINGS: LazyLock<Vec<(String, Offset)>> = LazyLock::new(|| {
        let mut meanings = Vec::from(FIXED.map(|(name, hours)| (name.to_owned(), Offset::constant(hours))));
        for zone in REGIONS.iter().filter_map(|name| TimeZone::get(name).ok()) {
            let seasons = SEASONS.map(|season| zone.to_offset_info(season));
            meanings.extend(seasons.iter().map(|info| (info.abbreviation().to_owned(), info.offset())));
        }
        meanings
    });
    MEANINGS.iter().find(|(name, _)| name.eq_ignore_ascii_case(word)).map(|(_, offset)| *offset)
}

/// The best-known zone that uses this abbreviation.
pub(super) fn region(word: &str) -> Option<TimeZone> {
    REGIONS.iter().filter_map(|name| TimeZone::get(name).ok()).find(|zone| offset_called(word, zone).is_some())
}

fn offset_called(word: &str, zone: &TimeZone) -> Option<Offset> {
    let mut seasons = SEASONS.into_iter().map(|season| zone.to_offset_info(season));
    seasons.find(|info| info.abbreviation().eq_ignore_ascii_case(word)).map(|info| info.offset())
}
