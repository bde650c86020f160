//! The `csv` filter.

use super::{Action, Builder, Context, FieldType, Name, Options, Reject, Status, Value, filter};
use crate::workers::logs::parse::engine::{CsvDialect, keep_time};
use crate::workers::logs::parse::time::TimeFormat;

struct Csv {
    dialect: CsvDialect,
    /// Each column's heading, and its field.
    columns: Vec<(String, Name)>,
    target: Option<Name>,
    conversions: Vec<(Name, FieldType)>,
    names_other_columns: bool,
    skip_header: bool,
    skip_empty_columns: bool,
    skip_empty_rows: bool,
}

pub(super) fn csv(options: &Options, builder: &mut Builder) -> Option<Action> {
    if options.flag("autodetect_column_names", false) {
        let advice = "list them in `columns`, and set `skip_header => true`";
        options.refuse(
            "autodetect_column_names",
            format!("a task that resumes in a file never sees its header; {advice}"),
        );
    }
    let (source, target) = (builder.field(options.text_or("source", "message")), builder.target(options, "target"));
    let columns = options.texts("columns").into_iter();
    let columns = columns.map(|name| (name.to_owned(), builder.output(target, name, FieldType::Keyword))).collect();
    let mut conversions = Vec::new();
    for (column, name) in options.text_pairs("convert") {
        let field_type = options.check(
            "convert",
            match name {
                "integer" => Ok(FieldType::Long),
                "float" => Ok(FieldType::Double),
                "boolean" => Ok(FieldType::Boolean),
                "date" | "date_time" => Ok(FieldType::Date),
                _ => Err(format!("`{name}` is not one of integer, float, boolean, date and date_time")),
            },
        );
        conversions.extend(field_type.map(|field_type| (builder.output(target, column, field_type), field_type)));
    }
    // Without Logstash's `config.support_escapes`, these two would be taken letter for letter, which nobody means.
    let separator = options.text_or("separator", ",").replace("\\t", "\t");
    let quote = options.text_or("quote_char", "\"");
    let quote = if matches!(quote, "\\x00" | "\\0") {
        Ok('\0')
    } else {
        quote.trim_start_matches('\\').parse().or(quote.parse())
    };
    let quote = options.check("quote_char", quote.map_err(|_| "expected one character"));
    options.check("separator", if separator.is_empty() { Err("it must not be empty") } else { Ok(()) })?;
    let csv = Csv {
        dialect: CsvDialect { separator, quote, trim: false },
        columns,
        target,
        conversions,
        names_other_columns: options.flag("autogenerate_column_names", true),
        skip_header: options.flag("skip_header", false),
        skip_empty_columns: options.flag("skip_empty_columns", false),
        skip_empty_rows: options.flag("skip_empty_rows", false),
    };
    filter(options, builder, &["_csvparsefailure"], move |run| match run.record.read(source) {
        Some(row) if !row.is_json => csv.apply(row, run),
        Some(_) => Ok(Status::Failed),
        None => Ok(Status::Skipped),
    })
}

impl Csv {
    fn apply(&self, row: Value, run: &mut Context) -> Result<Status, Reject> {
        if row.len() == 0 && self.skip_empty_rows {
            run.record.tag("_csvskippedemptyfield");
            return Ok(Status::Skipped);
        }
        let Some(cells) = self.cells(row, run)?.filter(|_| row.len() > 0) else { return Ok(Status::Failed) };
        let headings = self.columns.iter().map(|(heading, _)| heading.as_str());
        if self.skip_header && headings.eq(cells.iter().map(|cell| run.record.text(*cell))) {
            return Ok(Status::Dropped);
        }
        let mut fields = Vec::with_capacity(cells.len());
        for (index, cell) in cells.into_iter().enumerate() {
            let field = match self.columns.get(index) {
                _ if self.skip_empty_columns && (cell.is_json || cell.len() == 0) => continue,
                Some((_, field)) => *field,
                None if self.names_other_columns => {
                    run.record.names.child(self.target, &format!("column{}", index + 1))
                }
                None => break,
            };
            fields.push((field, self.convert(field, cell, run).unwrap_or(cell)));
        }
        run.record.write_all(&fields);
        Ok(Status::Succeeded)
    }

    /// The cells of a row, unless its quotes are wrong. An empty cell is null, unless it is quoted.
    fn cells(&self, row: Value, run: &mut Context) -> Result<Option<Vec<Value>>, Reject> {
        let (mut cells, mut position, cell) = (Vec::new(), 0, &mut run.scratch.text);
        loop {
            let end = self.dialect.read_cell(&run.record.text(row)[position..], cell);
            let Some(end) = end.filter(|end| !end.is_malformed) else { return Ok(None) };
            let is_null = cell.is_empty() && !end.is_quoted;
            cells.push(run.record.keep(if is_null { "null" } else { cell }, is_null));
            run.record.check_room(cells.len(), 0)?;
            position += end.length;
            if end.is_last {
                return Ok(Some(cells));
            }
        }
    }

    /// None if the cell stays as it is.
    fn convert(&self, field: Name, cell: Value, run: &mut Context) -> Option<Value> {
        let record = &mut *run.record;
        match self.conversions.iter().rfind(|(name, _)| *name == field)?.1 {
            FieldType::Long => record.exact_integer(cell),
            FieldType::Double => record.exact_float(cell),
            FieldType::Boolean => Some(record.keep_boolean(record.text(cell).trim().to_lowercase().parse().ok()?)),
            _ => {
                let read = |format: &TimeFormat| format.read(record.text(cell).trim_ascii(), run.zone, run.now);
                let time = [TimeFormat::Iso8601, TimeFormat::Auto(None)].iter().find_map(read)?;
                Some(keep_time(record, time, &mut run.scratch.bytes))
            }
        }
    }
}
