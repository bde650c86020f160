//! Writing one task's events to the cluster.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use jiff::civil::Date;
use reqwest::StatusCode;
use serde_json::{Map, json};

use super::bulk::{Bulk, Rejection};
use super::document::{self, LETTER_SUFFIX, Misfits, SOURCE};
use super::indices::day_of;
use super::{Cluster, ServerError};
use crate::workers::logs::backend::Outage;
use crate::workers::logs::event::{Batch, DeadLetter, EventId};
use crate::workers::logs::search::reread::LastPositions;
use crate::workers::logs::search::{IndexWriter, Mapping, SearchError};

/// How many fields that no log type declares one batch may add to an index.
const MOST_FURTHER_FIELDS: usize = 100;
/// How long an index that was seen is taken to exist still.
const LISTING_LASTS: Duration = Duration::from_secs(10);

pub(super) struct Writer {
    cluster: Arc<Cluster>,
    mapping: Mapping,
    has_templates: bool,
    /// The indices that existed at the last look, and when that was.
    listing: (Vec<String>, Instant),
    /// The fields that a day's index has with another type than the log type now gives them.
    misfits: BTreeMap<Date, Vec<String>>,
    /// The days whose index was found to await its migration, since the last listing.
    old_days: BTreeSet<Date>,
    last_positions: LastPositions,
}

/// An event, or the searchable copy of a dead letter.
struct Item<'a> {
    id: EventId,
    day: Date,
    json: &'a [u8],
    is_letter: bool,
    /// Whether all of its fields are to go unindexed.
    is_misfit: bool,
}

impl Writer {
    pub fn new(cluster: Arc<Cluster>, mapping: Mapping) -> Self {
        let (listing, (misfits, old_days, last_positions)) = ((Vec::new(), Instant::now()), Default::default());
        Self { cluster, mapping, has_templates: false, listing, misfits, old_days, last_positions }
    }

    /// Leaves out the lines that are events already. An index knows only its own ids, but a line that is read again
    /// by a changed log type may now fall on another day, or no longer parse.
    async fn drop_repeats(&mut self, batch: &mut Batch) -> Result<(), ServerError> {
        let letter_ids = batch.dead_letters.iter().map(|letter| letter.id);
        let mut ids = Vec::from_iter(batch.events.iter().map(|event| event.id).chain(letter_ids));
        let (log_type, sources) = (&self.mapping.log_type, self.last_positions.unknown(ids.iter().copied()));
        let found = self.cluster.last_positions(log_type, &sources, json!({"match_all": {}})).await?;
        self.last_positions.learn(&sources, &found);
        ids.retain(|id| self.last_positions.may_be_stored(*id));
        let stored = self.cluster.stored_ids(log_type, &ids).await?;
        batch.events.retain(|event| !stored.contains(&event.id));
        batch.dead_letters.retain(|letter| !stored.contains(&letter.id));
        Ok(())
    }

    /// The `mappings` task has usually done this. But an index made without its template would stay wrong for good,
    /// so a writer does not count on winning that race.
    async fn ensure_templates(&mut self, indices: &BTreeSet<String>) -> Result<(), ServerError> {
        let mut outage = Outage::new("opensearch");
        loop {
            match self.try_templates(indices).await {
                Err(error) if error.is_outage() => outage.wait(error).await?,
                outcome => return outcome,
            }
        }
    }

    /// Someone may have deleted a template, so it is checked again whenever a write is about to make an index.
    async fn try_templates(&mut self, indices: &BTreeSet<String>) -> Result<(), ServerError> {
        let has_all = |listing: &[String]| indices.iter().all(|index| listing.contains(index));
        if self.listing.1.elapsed() > LISTING_LASTS || !has_all(&self.listing.0) {
            let patterns =
                format!("{},{}", self.cluster.pattern(&self.mapping.log_type), self.cluster.letters_pattern());
            self.listing = (self.cluster.indices(&patterns).await?, Instant::now());
            self.has_templates &= has_all(&self.listing.0);
            self.old_days.clear();
        }
        if !self.has_templates {
            self.cluster.put_templates(&self.mapping).await?;
            self.has_templates = true;
        }
        Ok(())
    }

    fn write_document(&self, out: &mut Vec<u8>, item: &Item) {
        let misfits = self.misfits.get(&item.day).map_or(&[][..], Vec::as_slice);
        let misfits = if item.is_misfit { Misfits::All } else { Misfits::Named(misfits) };
        document::write(out, item.id, item.json, &self.mapping, misfits, self.old_days.contains(&item.day));
    }

    /// Sends the items with these numbers, and returns those that were rejected.
    async fn send(&self, items: &[Item<'_>], numbers: &[usize]) -> Result<Vec<(usize, Rejection)>, ServerError> {
        let (mut bulk, mut indices) = (Bulk::default(), BTreeMap::new());
        bulk.lines.reserve(numbers.iter().map(|&number| items[number].json.len() + 160).sum());
        for item in numbers.iter().map(|&number| &items[number]) {
            let index = indices.entry(item.day).or_insert_with(|| self.cluster.index(&self.mapping.log_type, item.day));
            // A letter replaces its earlier copy, whose reason may have been another.
            let (verb, suffix) = if item.is_letter { ("index", LETTER_SUFFIX) } else { ("create", "") };
            writeln!(bulk.lines, r#"{{"{verb}":{{"_index":"{index}","_id":"{}{suffix}"}}}}"#, item.id)
                .expect("a Vec takes every write");
            self.write_document(&mut bulk.lines, item);
            bulk.end_item();
        }
        let rejected = bulk.send(&self.cluster.client, false).await?;
        Ok(rejected.into_iter().map(|(place, why)| (numbers[place], why)).collect())
    }

    /// Writes the items. Those that did not fit their index get a second try, once that has gained the fields which it
    /// lacked, and it is known which it has with another type. At the third, none of their fields is indexed.
    async fn write(&mut self, items: &mut [Item<'_>]) -> Result<Vec<(usize, Rejection)>, ServerError> {
        let days = BTreeSet::from_iter(items.iter().map(|item| item.day));
        self.ensure_templates(&days.into_iter().map(|day| self.cluster.index(&self.mapping.log_type, day)).collect())
            .await?;
        let mut rejected = self.send(items, &Vec::from_iter(0..items.len())).await?;
        let kinds = ["strict_dynamic_mapping_exception", "mapper_parsing_exception", "document_parsing_exception"];
        for is_last_try in [false, true] {
            let again = Vec::from_iter(
                rejected.extract_if(.., |(_, why)| kinds.contains(&&*why.kind)).map(|(number, _)| number),
            );
            again.iter().for_each(|&number| items[number].is_misfit = is_last_try);
            for day in again.iter().map(|&number| items[number].day).collect::<BTreeSet<_>>() {
                self.adapt(day, again.iter().map(|&number| &items[number]).filter(|item| item.day == day).collect())
                    .await?;
            }
            rejected.extend(self.send(items, &again).await?);
        }
        Ok(rejected)
    }

    async fn adapt(&mut self, day: Date, items: Vec<&Item<'_>>) -> Result<(), ServerError> {
        let index = self.cluster.index(&self.mapping.log_type, day);
        let types = self.cluster.stored_types(&format!("{index}*")).await?;
        self.old_days.extend((!types.has(SOURCE)).then_some(day));
        let misfits = self.mapping.fields.iter().filter(|(name, kind)| !types.agree_with(name, **kind));
        self.misfits.insert(day, misfits.map(|(name, _)| name.clone()).collect());
        let (mut further, mut document) = (Map::new(), Vec::new());
        for item in items {
            document.clear();
            self.write_document(&mut document, item);
            let room = MOST_FURTHER_FIELDS.saturating_sub(further.len());
            further.extend(document::further_properties(&document, &self.mapping).into_iter().take(room));
        }
        match self.cluster.put_fields(&self.mapping, &index, further).await {
            Err(error) if error.status() == Some(StatusCode::BAD_REQUEST) => {
                tracing::warn!(%error, index, "the index cannot take a field of its log type");
                Ok(())
            }
            outcome => outcome,
        }
    }

    /// A letter's searchable copy is in the index of the day when it was read. A later date would make a second copy.
    async fn keep_first_dates(&self, letters: &mut [DeadLetter]) -> Result<(), SearchError> {
        let ids = letters.iter().map(|letter| letter.id).filter(|id| self.last_positions.may_be_stored(*id));
        let stored = self.cluster.letters_with(&self.mapping.log_type, &Vec::from_iter(ids)).await?;
        let dates = BTreeMap::from_iter(stored.iter().map(|letter| (letter.id, letter.read_at)));
        for letter in letters {
            letter.read_at = dates.get(&letter.id).copied().unwrap_or(letter.read_at);
        }
        Ok(())
    }

    /// The searchable copy goes first: a letter that is stored counts as having one.
    async fn write_letters(&mut self, letters: &[DeadLetter]) -> Result<(), ServerError> {
        let documents: Vec<_> = letters.iter().map(|letter| document::of_letter(letter, &self.mapping)).collect();
        let item = |(letter, json): (&DeadLetter, _)| Item {
            id: letter.id,
            day: day_of(letter.read_at),
            json,
            is_letter: true,
            is_misfit: false,
        };
        let mut items: Vec<_> = letters.iter().zip(documents.iter().map(Vec::as_slice)).map(item).collect();
        if let Some((_, why)) = self.write(&mut items).await?.first() {
            tracing::warn!(%why, "a dead letter is kept, but search will not find it");
        }
        self.ensure_templates(&[self.cluster.letters_index()].into()).await?;
        self.cluster.put_letters(&self.mapping.log_type, letters).await
    }
}

#[async_trait]
impl IndexWriter for Writer {
    async fn add(&mut self, mut batch: Batch) -> Result<Vec<DeadLetter>, SearchError> {
        self.drop_repeats(&mut batch).await?;
        let (mut letters, mut rejected) = (std::mem::take(&mut batch.dead_letters), Vec::new());
        let items = batch.events.iter().map(|event| Item {
            id: event.id,
            day: day_of(event.timestamp),
            json: &batch.json[event.json.clone()],
            is_letter: false,
            is_misfit: false,
        });
        let mut items: Vec<_> = items.collect();
        if !items.is_empty() {
            let refusals = self.write(&mut items).await?;
            let letter = |(number, why): (usize, Rejection)| {
                DeadLetter::rejected(&batch.events[number], items[number].json, &why.to_string())
            };
            rejected.extend(refusals.into_iter().map(letter));
        }
        letters.extend_from_slice(&rejected);
        if !letters.is_empty() {
            self.keep_first_dates(&mut letters).await?;
            self.write_letters(&letters).await?;
        }
        Ok(rejected)
    }

    /// The server syncs its log before it answers a bulk request, so nothing is left to do.
    async fn flush(&mut self) -> Result<(), SearchError> {
        Ok(())
    }
}
