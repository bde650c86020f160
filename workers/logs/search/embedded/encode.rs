//! Writing events as Parquet.

use std::io::Write;
use std::sync::Arc;

use arrow_array::builder::{BooleanBuilder, Float64Builder, Int64Builder, StringBuilder, TimestampMicrosecondBuilder};
use arrow_array::{ArrayRef, RecordBatch};
use arrow_schema::{Field, Schema};
use hashbrown::HashMap;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::basic::{Compression, Encoding, ZstdLevel};
use parquet::errors::ParquetError;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::schema::types::ColumnPath;
use serde_json::{Map, Value};

use super::columns::{self, ARRIVAL, Column, ColumnType, FIXED, OVERFLOW, POSITION, TEXT, TIME};
use crate::workers::logs::event::{Row, Scalar, Table};
use crate::workers::logs::log_type::EXTRA;
use crate::workers::logs::search::words::{joins, readings};

/// Rarer fields share the overflow column, so that a log with ever new keys cannot make a file without end.
const MOST_COLUMNS: usize = 200;
const ROWS_AT_ONCE: usize = 2048;
/// A search decompresses a whole page to show one line.
const PAGE_BYTES: usize = 256 << 10;
const DICTIONARY_BYTES: usize = 4 << 20;
const ZSTD_LEVEL: i32 = 1;

/// Some events of a table, with the number of the commit that brought them.
#[derive(Clone, Copy)]
pub(super) struct Run<'a> {
    pub table: &'a Table,
    pub rows: &'a [Row],
    pub arrival: i64,
}

/// What the values of one field have been.
#[derive(Clone, Default)]
struct FieldSummary {
    path: String,
    kind: Option<ColumnType>,
    count: usize,
    has_huge_long: bool,
    is_beyond_raw: bool,
}

impl FieldSummary {
    fn note(&mut self, value: Scalar, raw: &[impl AsRef<str>]) {
        use ColumnType::*;
        let kind = match value {
            Scalar::Text(text) => {
                self.is_beyond_raw = self.is_beyond_raw || !raw.iter().any(|raw| holds_whole(raw.as_ref(), text));
                Text
            }
            Scalar::Long(number) => {
                self.has_huge_long |= number.unsigned_abs() > 1 << f64::MANTISSA_DIGITS;
                Long
            }
            Scalar::Double(_) => Double,
            Scalar::Boolean(_) => Boolean,
            Scalar::Date(_) => Date,
            Scalar::Json(_) => Json,
        };
        self.count += 1;
        self.kind = Some(match (self.kind.unwrap_or(kind), kind) {
            (known, _) if known == kind => kind,
            (Long | Double | Number, Long | Double) if !self.has_huge_long => Number,
            _ => Json,
        });
    }
}

/// Whether `text` lies in `raw` without cutting a word there.
fn holds_whole(raw: &str, text: &str) -> bool {
    let is_edge = |at: usize| !(raw[..at].ends_with(joins) && raw[at..].starts_with(joins));
    let is_at = |at: usize| is_edge(at) && is_edge(at + text.len());
    // A capture is a slice of the raw text itself.
    let offset = text.as_ptr().addr().wrapping_sub(raw.as_ptr().addr());
    if offset.checked_add(text.len()).is_some_and(|end| end <= raw.len()) && is_at(offset) {
        return true;
    }
    raw.match_indices(text).take(8).any(|(at, _)| is_at(at))
}

/// Chooses the columns, and gives for each run the column of each of its table's fields.
fn plan(runs: &[Run]) -> (Vec<Column>, Vec<Vec<Option<usize>>>) {
    let (mut surveys, mut by_name, mut raw) = (Vec::<FieldSummary>::new(), HashMap::new(), Vec::new());
    let mut survey_run = |run: &Run<'_>| {
        let mut numbers = vec![None; run.table.paths().len()];
        for row in run.rows {
            let text = run.table.raw(row);
            let has_escapes = memchr::memchr(b'\\', text.as_bytes()).is_some();
            raw.clear();
            raw.extend(has_escapes.then(|| readings(text).map(|reading| reading.into_owned())).into_iter().flatten());
            for (field, value) in run.table.values(row) {
                let number = *numbers[field].get_or_insert_with(|| {
                    let path = &run.table.paths()[field];
                    *by_name.entry(crate::workers::logs::search::event_json::dotted(path).into_owned()).or_insert_with(
                        || {
                            surveys.push(FieldSummary { path: path.to_string(), ..FieldSummary::default() });
                            surveys.len() - 1
                        },
                    )
                });
                if has_escapes { surveys[number].note(value, &raw) } else { surveys[number].note(value, &[text]) }
            }
        }
        numbers
    };
    let numbers: Vec<_> = runs.iter().map(&mut survey_run).collect();

    let mut kept: Vec<_> = (0..surveys.len()).filter(|&number| !surveys[number].path.is_empty()).collect();
    kept.sort_by_key(|&number| (surveys[number].path.starts_with(EXTRA), std::cmp::Reverse(surveys[number].count)));
    kept.truncate(MOST_COLUMNS);
    kept.sort_unstable();
    let column = |&number: &usize| {
        let FieldSummary { path, kind, is_beyond_raw, .. } = surveys[number].clone();
        let kind = kind.unwrap_or(ColumnType::Json);
        Column { path, kind, in_raw: kind == ColumnType::Text && !is_beyond_raw }
    };
    let place = |number: Option<usize>| kept.binary_search(&number?).ok();
    (kept.iter().map(column).collect(), numbers.into_iter().map(|run| run.into_iter().map(place).collect()).collect())
}

/// Whether some value has no column, or shares one with another value of its event.
fn overflows(runs: &[Run], places: &[Vec<Option<usize>>], columns: usize) -> bool {
    let (mut last_row, mut number) = (vec![0; columns], 0);
    runs.iter().zip(places).any(|(run, places)| {
        run.rows.iter().any(|row| {
            number += 1;
            let mut is_taken = |column: usize| std::mem::replace(&mut last_row[column], number) == number;
            run.table.values(row).any(|(field, _)| places[field].is_none_or(&mut is_taken))
        })
    })
}

/// Writes one Parquet file, and returns the columns that follow the fixed ones.
pub(super) fn write(runs: &[Run], compress: bool, out: impl Write + Send) -> Result<Vec<Column>, ParquetError> {
    let (mut columns, places) = plan(runs);
    let has_overflow = overflows(runs, &places, columns.len());
    columns.extend(has_overflow.then(|| Column { path: String::new(), kind: ColumnType::Json, in_raw: false }));
    let name = |column: &Column| if column.path.is_empty() { OVERFLOW.to_owned() } else { column.name().into_owned() };
    let fixed = FIXED.iter().map(|(name, kind)| Field::new(*name, kind.arrow(), false));
    let fields = fixed.chain(columns.iter().map(|column| Field::new(name(column), column.kind.arrow(), true)));
    let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));

    let options = ArrowWriterOptions::new().with_properties(properties(compress)?).with_skip_arrow_metadata(true);
    let mut writer = ArrowWriter::try_new_with_options(out, schema.clone(), options)?;
    let kinds = || FIXED.iter().map(|(_, kind)| *kind).chain(columns.iter().map(|column| column.kind));
    let mut rows =
        runs.iter().zip(&places).flat_map(|(run, places)| run.rows.iter().map(move |row| (run, places, row)));
    loop {
        let chunk: Vec<_> = rows.by_ref().take(ROWS_AT_ONCE).collect();
        if chunk.is_empty() {
            break;
        }
        let mut builders: Vec<_> = kinds().map(|kind| Builder::new(kind, chunk.len())).collect();
        builders[TEXT].reserve_text(chunk.len(), chunk.iter().map(|(run, _, row)| run.table.raw(row).len()).sum());
        for (number, (run, places, row)) in chunk.iter().enumerate() {
            push_row(&mut builders, number, run, places, row);
        }
        let arrays = builders.into_iter().map(|builder| builder.finish(chunk.len())).collect();
        writer.write(&RecordBatch::try_new(schema.clone(), arrays)?)?;
    }
    writer.close()?;
    Ok(columns)
}

fn push_row(builders: &mut [Builder], number: usize, run: &Run, places: &[Option<usize>], row: &Row) {
    let (seconds, nanos) = (row.timestamp.as_second(), i64::from(row.timestamp.subsec_nanosecond()));
    let fixed = [
        Scalar::Date(seconds * 1_000_000 + nanos.div_euclid(1000)),
        Scalar::Long(nanos.rem_euclid(1000)),
        Scalar::Text(run.table.raw(row)),
        Scalar::Long(row.id.source.cast_signed()),
        Scalar::Long(row.id.position.cast_signed()),
        Scalar::Long(row.id.ordinal.into()),
        Scalar::Long(run.arrival),
    ];
    builders.iter_mut().zip(fixed).for_each(|(builder, value)| builder.push(number, value));
    let mut overflow = None;
    for (field, value) in run.table.values(row) {
        match places[field].map(|place| &mut builders[FIXED.len() + place]) {
            Some(builder) if builder.rows <= number => builder.push(number, value),
            _ => match (&*run.table.paths()[field], columns::to_json(value), overflow.get_or_insert_with(Map::new)) {
                ("", Value::Object(more), overflow) => {
                    more.into_iter().for_each(|(key, value)| {
                        crate::workers::logs::search::event_json::insert(overflow, &key, value)
                    });
                }
                (path, value, overflow) => crate::workers::logs::search::event_json::insert(overflow, path, value),
            },
        }
    }
    if let Some((overflow, builder)) = overflow.zip(builders.last_mut()) {
        builder.push(number, Scalar::Json(&Value::Object(overflow).to_string()));
    }
}

fn properties(compress: bool) -> Result<WriterProperties, ParquetError> {
    let column = |number: usize| ColumnPath::from(FIXED[number].0);
    let zstd = Compression::ZSTD(ZstdLevel::try_new(ZSTD_LEVEL)?);
    let mut properties = WriterProperties::builder()
        .set_compression(if compress { zstd } else { Compression::UNCOMPRESSED })
        .set_dictionary_enabled(compress)
        .set_dictionary_page_size_limit(DICTIONARY_BYTES)
        .set_data_page_size_limit(PAGE_BYTES)
        .set_write_batch_size(256)
        .set_max_row_group_row_count(None)
        // Statistics of text are costly to gather, and rule nothing out.
        .set_statistics_enabled(EnabledStatistics::None)
        .set_column_statistics_enabled(column(TIME), EnabledStatistics::Chunk)
        .set_column_dictionary_enabled(column(TEXT), false)
        .set_column_dictionary_enabled(column(TIME), false);
    for rising in [POSITION, ARRIVAL] {
        properties = properties
            .set_column_dictionary_enabled(column(rising), false)
            .set_column_encoding(column(rising), Encoding::DELTA_BINARY_PACKED);
    }
    Ok(properties.build())
}

struct Builder {
    array: Array,
    rows: usize,
}

enum Array {
    Text(StringBuilder),
    Json(StringBuilder),
    Long(Int64Builder),
    Double(Float64Builder),
    Boolean(BooleanBuilder),
    Date(TimestampMicrosecondBuilder),
}

impl Builder {
    fn new(kind: ColumnType, rows: usize) -> Self {
        let array = match kind {
            ColumnType::Text => Array::Text(StringBuilder::with_capacity(rows, rows * 16)),
            ColumnType::Json => Array::Json(StringBuilder::with_capacity(rows, rows * 16)),
            ColumnType::Long => Array::Long(Int64Builder::with_capacity(rows)),
            ColumnType::Double | ColumnType::Number => Array::Double(Float64Builder::with_capacity(rows)),
            ColumnType::Boolean => Array::Boolean(BooleanBuilder::with_capacity(rows)),
            ColumnType::Date => Array::Date(TimestampMicrosecondBuilder::with_capacity(rows).with_timezone("UTC")),
        };
        Self { array, rows: 0 }
    }

    fn reserve_text(&mut self, rows: usize, bytes: usize) {
        self.array = Array::Text(StringBuilder::with_capacity(rows, bytes));
    }

    fn pad(&mut self, rows: usize) {
        let missing = rows - std::mem::replace(&mut self.rows, rows);
        match &mut self.array {
            _ if missing == 0 => {}
            Array::Text(array) | Array::Json(array) => array.append_nulls(missing),
            Array::Long(array) => array.append_nulls(missing),
            Array::Double(array) => array.append_nulls(missing),
            Array::Boolean(array) => array.append_nulls(missing),
            Array::Date(array) => array.append_nulls(missing),
        }
    }

    #[inline]
    fn push(&mut self, row: usize, value: Scalar) {
        if self.rows < row {
            self.pad(row);
        }
        self.rows += 1;
        match (&mut self.array, value) {
            (Array::Text(array), Scalar::Text(text)) | (Array::Json(array), Scalar::Json(text)) => {
                array.append_value(text)
            }
            (Array::Json(array), value) => array.append_value(columns::to_json(value).to_string()),
            (Array::Long(array), Scalar::Long(number)) => array.append_value(number),
            (Array::Double(array), Scalar::Long(number)) => array.append_value(number as f64),
            (Array::Double(array), Scalar::Double(number)) => array.append_value(number),
            (Array::Boolean(array), Scalar::Boolean(truth)) => array.append_value(truth),
            (Array::Date(array), Scalar::Date(time)) => array.append_value(time),
            _ => unreachable!("a column's type was chosen to hold all of its values"),
        }
    }

    fn finish(mut self, rows: usize) -> ArrayRef {
        self.pad(rows);
        match self.array {
            Array::Text(mut array) | Array::Json(mut array) => Arc::new(array.finish()),
            Array::Long(mut array) => Arc::new(array.finish()),
            Array::Double(mut array) => Arc::new(array.finish()),
            Array::Boolean(mut array) => Arc::new(array.finish()),
            Array::Date(mut array) => Arc::new(array.finish()),
        }
    }
}
