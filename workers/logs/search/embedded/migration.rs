//! The format of the index's directory, and the step from the first one: a tantivy index of JSON documents.
//!
//! Events are copied through ordinary commits, which ignore a repeat, and the old files go only after the format has
//! changed. So an interrupted migration is simply run again.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use rusqlite::Connection;
use tantivy::schema::{IndexRecordOption, Value};
use tantivy::{DocSet, Index, SegmentReader, TERMINATED, TantivyDocument};

use super::directory::IndexDirectory;
use super::{SEGMENT_BYTES, catalog, letters};
use crate::workers::logs::event::{Event, EventId, Table};
use crate::workers::logs::parse::push_json_event;
use crate::workers::logs::search::{Mapping, SearchError};

const FORMAT: &str = "2";
pub(super) const FORMAT_FILE: &str = "hotseat-format";
const OLD_LETTERS: &str = "dead-letters.sqlite";
const OLD_META: &str = "meta.json";
/// The term of a document's log type is these bytes, then the name.
const LOG_TYPE_TERM: [u8; 2] = [0, b'k'];

/// Whether the directory has the current format. A later one is an error.
pub(super) fn is_current(directory: &Path) -> Result<bool, SearchError> {
    let path = directory.join(FORMAT_FILE);
    match fs::read_to_string(&path) {
        Ok(found) if ["1", FORMAT].contains(&found.trim()) => Ok(found.trim() == FORMAT),
        Ok(found) => Err(SearchError::Newer { path: directory.to_owned(), found: found.trim().to_owned() }),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
        Err(source) => Err(SearchError::Io { path, source }),
    }
}

/// Opens a directory to write, and makes or migrates it if need be.
pub(super) fn open(directory: &Path) -> Result<IndexDirectory, SearchError> {
    let failed = |source| SearchError::Io { path: directory.to_owned(), source };
    let is_current = is_current(directory)?;
    if is_current && directory.join("events").exists() && !directory.join(catalog::FILE).exists() {
        let advice = "its catalogue is missing; restore it from a backup, or move the directory away to start afresh";
        return Err(failed(io::Error::other(advice)));
    }
    fs::create_dir_all(directory).map_err(failed)?;
    let store = IndexDirectory::open(directory, true)?;
    store.recover()?;
    if !is_current {
        copy_events(&store)?;
        copy_letters(&store)?;
        write_format(directory).map_err(failed)?;
    }
    remove_old_files(directory).map_err(failed)?;
    Ok(store)
}

pub(super) fn write_format(directory: &Path) -> io::Result<()> {
    let mut file = tempfile::NamedTempFile::new_in(directory)?;
    file.write_all(FORMAT.as_bytes())?;
    file.as_file().sync_all()?;
    file.persist(directory.join(FORMAT_FILE))?;
    File::open(directory)?.sync_all()
}

fn remove_old_files(directory: &Path) -> io::Result<()> {
    const EXTENSIONS: [&str; 8] = ["store", "fast", "pos", "idx", "term", "fieldnorm", "del", "lock"];
    for entry in fs::read_dir(directory)? {
        let path = entry?.path();
        let name = path.file_name().and_then(|name| name.to_str()).unwrap_or_default();
        let has_old_extension = name.rsplit_once('.').is_some_and(|(_, extension)| EXTENSIONS.contains(&extension));
        if has_old_extension || name.starts_with(OLD_LETTERS) || [OLD_META, ".managed.json"].contains(&name) {
            fs::remove_file(&path)?;
        }
    }
    Ok(())
}

/// The events that wait for a commit, by log type.
#[derive(Default)]
struct Pending {
    tables: HashMap<String, Table>,
    bytes: usize,
}

impl Pending {
    fn commit(&mut self, store: &IndexDirectory) -> Result<(), SearchError> {
        self.bytes = 0;
        self.tables
            .drain()
            .try_for_each(|(name, table)| store.commit(&Mapping::undefined(&name), vec![table], Vec::new()))
    }
}

fn copy_events(store: &IndexDirectory) -> Result<(), SearchError> {
    if !store.directory.join(OLD_META).exists() {
        return Ok(());
    }
    let mut segments = Index::open_in_dir(&store.directory)?.searchable_segments()?;
    let first_time = |segment: &_| Some(SegmentReader::open(segment).ok()?.fast_fields().i64("time").ok()?.min_value());
    segments.sort_by_cached_key(first_time);
    let total: u64 = segments.iter().map(|segment| u64::from(segment.meta().num_docs())).sum();
    tracing::info!(events = total, "migrating the index to its new format; this may be interrupted");
    let (mut pending, mut done, mut reported) = (Pending::default(), 0, Instant::now());
    for segment in &segments {
        copy_segment(store, &SegmentReader::open(segment)?, &mut pending)?;
        done += u64::from(segment.meta().num_docs());
        if reported.elapsed() >= Duration::from_secs(2) {
            tracing::info!("migrating the index: {done} of {total} events ({}%)", done * 100 / total.max(1));
            reported = Instant::now();
        }
    }
    pending.commit(store)?;
    tracing::info!(events = total, "migrated the index");
    Ok(())
}

fn copy_segment(store: &IndexDirectory, segment: &SegmentReader, pending: &mut Pending) -> Result<(), SearchError> {
    let failed = |source| SearchError::Io { path: store.directory.clone(), source };
    let (exact, json) = (segment.schema().get_field("exact")?, segment.schema().get_field("json")?);
    let column = |name| segment.fast_fields().column_first_or_default::<u64>(name);
    let (sources, positions, ordinals) = (column("source")?, column("position")?, column("ordinal")?);
    let times = segment.fast_fields().column_first_or_default::<i64>("time")?;
    let (documents, index) = (segment.get_store_reader(1).map_err(failed)?, segment.inverted_index(exact)?);
    let mut terms = index.terms().range().ge(LOG_TYPE_TERM).lt([0, b'l']).into_stream().map_err(failed)?;
    while let Some((term, info)) = terms.next() {
        let log_type = String::from_utf8_lossy(&term[LOG_TYPE_TERM.len()..]).into_owned();
        let mut postings = index.read_postings_from_terminfo(info, IndexRecordOption::Basic).map_err(failed)?;
        let docs = std::iter::successors(Some(postings.doc()), |_| Some(postings.advance()));
        for doc in docs.take_while(|doc| *doc != TERMINATED).filter(|doc| !segment.is_deleted(*doc)) {
            let document: TantivyDocument = documents.get(doc)?;
            let json = document.get_first(json).and_then(|json| json.as_bytes()).unwrap_or_default();
            let id = EventId {
                source: sources.get_val(doc),
                position: positions.get_val(doc),
                ordinal: ordinals.get_val(doc) as u32,
            };
            let timestamp =
                exact_time(json).or_else(|| Timestamp::from_millisecond(times.get_val(doc)).ok()).unwrap_or_default();
            let table = pending.tables.entry(log_type.clone()).or_default();
            push_json_event(table, &Event { id, timestamp, json: 0..0 }, json, &|_| false)
                .ok_or_else(|| SearchError::Damaged(format!("event {id} of {log_type} is not a JSON object")))?;
            pending.bytes += json.len();
            if pending.bytes >= SEGMENT_BYTES {
                pending.commit(store)?;
            }
        }
    }
    Ok(())
}

/// The index kept only milliseconds, but the document has the rest.
fn exact_time(json: &[u8]) -> Option<Timestamp> {
    #[derive(serde::Deserialize)]
    struct Dated {
        #[serde(rename = "@timestamp")]
        timestamp: Timestamp,
    }
    serde_json::from_slice(json).ok().map(|Dated { timestamp }| timestamp)
}

fn copy_letters(store: &IndexDirectory) -> Result<(), SearchError> {
    let path = store.directory.join(OLD_LETTERS);
    if !path.exists() {
        return Ok(());
    }
    let failed = |source| SearchError::Catalog { path: path.clone(), source };
    let old = Connection::open(&path).map_err(failed)?;
    for log_type in catalog::list::<String>(&old, "SELECT DISTINCT log_type FROM letters", []).map_err(failed)? {
        let mut select = old.prepare("SELECT * FROM letters WHERE log_type = ? ORDER BY cursor").map_err(failed)?;
        let (mapping, mut batch, mut bytes) = (Mapping::undefined(&log_type), Vec::new(), 0);
        for letter in select.query_map([&log_type], letters::plain_letter).map_err(failed)? {
            bytes += batch.push_mut(letter.map_err(failed)?).raw.len() + super::letters::LETTER_BYTES;
            if bytes >= SEGMENT_BYTES / 4 {
                store.commit(&mapping, Vec::new(), std::mem::take(&mut batch))?;
                bytes = 0;
            }
        }
        store.commit(&mapping, Vec::new(), batch)?;
    }
    Ok(())
}
