//! Reading the columns of one segment.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Float64Type, Int32Type, Int64Type, TimestampMicrosecondType};
use arrow_array::{Array, BooleanArray, Float64Array, RecordBatch, StringViewArray};
use arrow_buffer::{BooleanBuffer, NullBuffer};
use arrow_schema::{DataType, Field, Schema};
use jiff::Timestamp;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder, RowSelection, RowSelectionPolicy,
};
use parquet::basic::Encoding;
use parquet::file::metadata::{PageIndexPolicy, ParquetMetaData, ParquetMetaDataReader};

use super::checked::CheckedReader;
use super::columns::{ARRIVAL, Column, ColumnType, FIXED, NANOS, ORDINAL, POSITION, SOURCE, TEXT, TIME};
use super::letters::Arrived;
use crate::workers::logs::event::{EventId, Scalar};
use crate::workers::logs::log_type::{EXTRA, is_inside};
use crate::workers::logs::parse::json_values;
use crate::workers::logs::search::SearchError;
use crate::workers::logs::search::mapping::{ERROR, FILE, HOST, TRUNCATED};

const ROWS_AT_ONCE: usize = 4096;
/// If fewer than one row in this many is wanted, the others are skipped rather than decoded.
pub(super) const SPARSE: usize = 16;

/// A column that may hold a field's values.
#[derive(Clone, Debug)]
pub(super) struct Holder {
    pub column: usize,
    /// Where in its JSON the field lies, if it is such a column.
    within: String,
    pub in_raw: bool,
}

/// The columns that may hold the field `name`: declared or not, alone or inside some JSON. With `objects`, also the
/// columns of the fields within it.
pub(super) fn holders(columns: &[Column], name: &str, objects: bool) -> Vec<Holder> {
    if let Some(column) = [TIME, TEXT].into_iter().find(|&column| FIXED[column].0 == name) {
        return vec![Holder { column, within: String::new(), in_raw: false }];
    }
    let mut holders = Vec::new();
    // A log's own `@error` is not hotseat's.
    let extra = Some(format!("{EXTRA}.{name}")).filter(|_| ![ERROR, HOST, FILE, TRUNCATED].contains(&name));
    for path in [name].into_iter().chain(extra.as_deref()) {
        for (column, stored) in (FIXED.len()..).zip(columns) {
            let own = stored.name();
            let within = match stored.kind {
                _ if own == path || (objects && is_inside(&own, path)) => "",
                ColumnType::Json if own.is_empty() => path,
                ColumnType::Json if is_inside(path, &own) => &path[own.len() + 1..],
                _ => continue,
            };
            holders.push(Holder { column, within: within.to_owned(), in_raw: stored.in_raw });
        }
    }
    holders
}

pub(super) struct Segment {
    pub rows: usize,
    pub columns: Vec<Column>,
    reader: CheckedReader,
    metadata: Arc<ParquetMetaData>,
}

impl Segment {
    pub fn open(reader: CheckedReader, columns: Vec<Column>) -> Result<Self, SearchError> {
        let metadata = ParquetMetaDataReader::new().with_offset_index_policy(PageIndexPolicy::Required);
        let metadata = metadata.parse_and_finish(&reader).map_err(|error| read_error(&reader, error))?;
        Ok(Self { rows: metadata.file_metadata().num_rows() as usize, columns, reader, metadata: Arc::new(metadata) })
    }

    pub fn all_rows(&self) -> BooleanBuffer {
        BooleanBuffer::new_set(self.rows)
    }

    fn kind(&self, column: usize) -> ColumnType {
        column.checked_sub(FIXED.len()).map_or_else(|| FIXED[column].1, |own| self.columns[own].kind)
    }

    fn is_dictionary(&self, column: usize) -> bool {
        let encodings = self.metadata.row_group(0).column(column).page_encoding_stats_mask();
        self.kind(column) == ColumnType::Text && encodings.is_some_and(|pages| pages.is_only(Encoding::RLE_DICTIONARY))
    }

    /// Reads one column, or all of them. `each` is given a batch, and the wanted rows with their places in it.
    fn scan(
        &self,
        only: Option<usize>,
        rows: &BooleanBuffer,
        mut each: impl FnMut(&RecordBatch, &[(u32, u32)]),
    ) -> Result<(), SearchError> {
        let wanted = rows.count_set_bits();
        if wanted == 0 {
            return Ok(());
        }
        let failed = |error| read_error(&self.reader, error);
        let schema = self.metadata.file_metadata().schema_descr();
        let field = |column: usize| {
            let data_type = match self.kind(column).arrow() {
                _ if only == Some(column) && self.is_dictionary(column) => {
                    DataType::Dictionary(DataType::Int32.into(), DataType::Utf8.into())
                }
                DataType::Utf8 => DataType::Utf8View,
                other => other,
            };
            Field::new(schema.column(column).name(), data_type, column >= FIXED.len())
        };
        let fields: Vec<_> = (0..schema.num_columns()).map(field).collect();
        let options = ArrowReaderOptions::new().with_schema(Arc::new(Schema::new(fields)));
        let metadata = ArrowReaderMetadata::try_new(self.metadata.clone(), options).map_err(failed)?;
        let mut builder = ParquetRecordBatchReaderBuilder::new_with_metadata(self.reader.clone(), metadata)
            .with_projection(only.map_or_else(ProjectionMask::all, |column| ProjectionMask::leaves(schema, [column])))
            .with_batch_size(ROWS_AT_ONCE);
        // Rows that lie together, as a page of results does, are few among all but dense among themselves.
        let is_sparse = wanted * SPARSE < self.rows || only.is_none();
        if is_sparse {
            let ranges = rows.set_slices().map(|(start, end)| start..end);
            builder = builder
                .with_row_selection(RowSelection::from_consecutive_ranges(ranges, self.rows))
                .with_row_selection_policy(RowSelectionPolicy::Selectors);
        }
        let (mut rest, mut start, mut places) = (rows.set_indices_u32(), 0, Vec::with_capacity(ROWS_AT_ONCE));
        for batch in builder.build().map_err(failed)? {
            let batch = batch.map_err(|error| failed(error.into()))?;
            places.clear();
            if is_sparse || wanted == self.rows {
                places.extend((0..batch.num_rows() as u32).zip(&mut rest));
            } else {
                places.extend(
                    rows.slice(start, batch.num_rows()).set_indices_u32().map(|place| (place, start as u32 + place)),
                );
            }
            start += batch.num_rows();
            each(&batch, &places);
        }
        Ok(())
    }

    /// Calls `each` with the row and the `convert`ed form of every value in these rows. A text that repeats is
    /// converted once.
    pub fn values<T: Copy>(
        &self,
        holder: &Holder,
        rows: &BooleanBuffer,
        objects: bool,
        mut convert: impl FnMut(Scalar) -> T,
        mut each: impl FnMut(usize, T),
    ) -> Result<(), SearchError> {
        let (kind, mut converted, mut dictionary_at) = (self.kind(holder.column), Vec::new(), None);
        self.scan(Some(holder.column), rows, |batch, places| {
            let array = batch.column(0);
            let places = places.iter().map(|&(place, row)| (place as usize, row as usize));
            let nulls = array.nulls();
            let places = places.filter(|(place, _)| nulls.is_none_or(|nulls| nulls.is_valid(*place)));
            if let Some(array) = array.as_dictionary_opt::<Int32Type>() {
                let (keys, texts) = (array.keys().values(), array.values().as_string::<i32>());
                // The batches of a column share one dictionary. Holding on to it keeps its address from being reused.
                if !dictionary_at.as_ref().is_some_and(|known: &arrow_buffer::Buffer| known.ptr_eq(texts.values()))
                    || converted.len() != texts.len()
                {
                    (converted, dictionary_at) = (vec![None; texts.len()], Some(texts.values().clone()));
                }
                return places.for_each(|(place, row)| {
                    let key = keys[place] as usize;
                    each(row, *converted[key].get_or_insert_with(|| convert(Scalar::Text(texts.value(key)))));
                });
            }
            match Cells::of(array, kind) {
                Cells::Long(numbers) => {
                    places.for_each(|(place, row)| each(row, convert(Scalar::Long(numbers[place]))))
                }
                Cells::Json(json) => places.for_each(|(place, row)| {
                    json_values(json.value(place), &holder.within, objects, &mut |value| each(row, convert(value)));
                }),
                cells => places.for_each(|(place, row)| each(row, convert(cells.get(place)))),
            }
        })
    }

    /// The values of one of the fixed columns of numbers, in these rows.
    pub fn numbers(&self, column: usize, rows: &BooleanBuffer) -> Result<Vec<i64>, SearchError> {
        let mut numbers = Vec::with_capacity(rows.count_set_bits());
        self.scan(Some(column), rows, |batch, places| {
            if let Cells::Long(values) | Cells::Date(values) = Cells::of(batch.column(0), self.kind(column)) {
                numbers.extend(places.iter().map(|(place, _)| values[*place as usize]));
            }
        })?;
        Ok(numbers)
    }

    pub fn ids(&self, rows: &BooleanBuffer) -> Result<Vec<EventId>, SearchError> {
        let [sources, positions, ordinals] = [SOURCE, POSITION, ORDINAL].map(|column| self.numbers(column, rows));
        let parts = sources?.into_iter().zip(positions?).zip(ordinals?);
        Ok(parts.map(|((source, position), ordinal)| id(source, position, ordinal)).collect())
    }

    /// These rows, whole.
    pub fn events(&self, rows: &BooleanBuffer) -> Result<Arrived, SearchError> {
        let mut events = Arrived::default();
        let fields: Vec<_> = self.columns.iter().map(|column| events.table.field(&column.path)).collect();
        self.scan(None, rows, |batch, places| {
            let columns = batch.columns().iter().enumerate();
            let columns: Vec<(_, Option<&NullBuffer>)> =
                columns.map(|(column, array)| (Cells::of(array, self.kind(column)), array.nulls())).collect();
            for place in places.iter().map(|(place, _)| *place as usize) {
                for (&field, (cells, nulls)) in fields.iter().zip(&columns[FIXED.len()..]) {
                    if nulls.is_none_or(|nulls| nulls.is_valid(place)) {
                        events.table.push(field, cells.get(place));
                    }
                }
                let number = |column: usize| {
                    if let Cells::Long(all) | Cells::Date(all) = columns[column].0 { all[place] } else { 0 }
                };
                let time = Timestamp::from_nanosecond(i128::from(number(TIME)) * 1000 + i128::from(number(NANOS)));
                let raw = events.table.keep(batch.column(TEXT).as_string_view().value(place));
                events.table.end_row(
                    id(number(SOURCE), number(POSITION), number(ORDINAL)),
                    time.unwrap_or_default(),
                    raw,
                );
                events.arrivals.push(number(ARRIVAL));
            }
        })?;
        Ok(events)
    }
}

fn id(source: i64, position: i64, ordinal: i64) -> EventId {
    EventId { source: source.cast_unsigned(), position: position.cast_unsigned(), ordinal: ordinal as u32 }
}

fn read_error(reader: &CheckedReader, error: parquet::errors::ParquetError) -> SearchError {
    reader.damage().map_or_else(|| error.into(), |why| SearchError::Damaged(why.to_owned()))
}

/// An array that is not a dictionary.
#[derive(Clone, Copy)]
enum Cells<'a> {
    Text(&'a StringViewArray),
    Json(&'a StringViewArray),
    Long(&'a [i64]),
    Date(&'a [i64]),
    Double(&'a Float64Array),
    Number(&'a Float64Array),
    Boolean(&'a BooleanArray),
}

impl<'a> Cells<'a> {
    fn of(array: &'a dyn Array, kind: ColumnType) -> Self {
        match kind {
            ColumnType::Text => Self::Text(array.as_string_view()),
            ColumnType::Json => Self::Json(array.as_string_view()),
            ColumnType::Long => Self::Long(array.as_primitive::<Int64Type>().values()),
            ColumnType::Date => Self::Date(array.as_primitive::<TimestampMicrosecondType>().values()),
            ColumnType::Double => Self::Double(array.as_primitive::<Float64Type>()),
            ColumnType::Number => Self::Number(array.as_primitive::<Float64Type>()),
            ColumnType::Boolean => Self::Boolean(array.as_boolean()),
        }
    }

    #[inline]
    fn get(self, place: usize) -> Scalar<'a> {
        match self {
            Self::Text(texts) => Scalar::Text(texts.value(place)),
            Self::Json(texts) => Scalar::Json(texts.value(place)),
            Self::Long(numbers) => Scalar::Long(numbers[place]),
            Self::Date(times) => Scalar::Date(times[place]),
            Self::Number(numbers)
                if let number = numbers.value(place)
                    && number.fract() == 0.0
                    && number.abs() < 1e16 =>
            {
                Scalar::Long(number as i64)
            }
            Self::Double(numbers) | Self::Number(numbers) => Scalar::Double(numbers.value(place)),
            Self::Boolean(truths) => Scalar::Boolean(truths.value(place)),
        }
    }
}
