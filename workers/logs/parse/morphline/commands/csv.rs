//! The `readCSV` command.

use super::lines::{Attachment, next_line};
use super::{Builder, Built, Params};
use crate::workers::logs::parse::boundary::Boundary;
use crate::workers::logs::parse::engine::{Context, CsvDialect, control_step};
use crate::workers::logs::parse::record::{Name, Value};
use crate::workers::logs::parse::reject::{Cause, Reject};

/// A quote that is never closed must not swallow the rest of the log.
const MAX_ROW_LINES: usize = 200;

#[derive(Clone)]
struct Csv {
    /// A column with no name is skipped.
    columns: Vec<Option<Name>>,
    dialect: CsvDialect,
    add_empty_strings: bool,
}

pub(super) fn read_csv(params: Params, builder: &mut Builder) -> Built {
    let attachment = Attachment::new(params, builder)?;
    let separator =
        params.character("separator", ",")?.ok_or_else(|| params.error("separator", "expected one character"))?;
    let quote = params.character("quoteChar", "")?;
    let csv = Csv {
        columns: params.texts("columns")?.iter().map(|name| (!name.is_empty()).then(|| builder.output(name))).collect(),
        dialect: CsvDialect { separator: separator.into(), quote, trim: params.flag("trim", true)? },
        add_empty_strings: params.flag("addEmptyStrings", true)?,
    };
    if quote == Some(separator) {
        return Err(params.error("quoteChar", "it must differ from the separator"));
    }
    if let Some(quote) = quote.filter(|_| attachment.is_log) {
        let csv = csv.clone();
        builder.program.input_options.boundary =
            Some(Boundary::joining(move |row, line| csv.continues(row, line, quote)));
    }
    let comment = params.character("commentPrefix", "")?;
    let longest = params.number("maxCharactersPerRecord", 1_000_000)?;
    let ignore_long = params.choice("onMaxCharactersPerRecord", &["throwException", "ignoreRecord"])? == "ignoreRecord";
    Ok(control_step(move |run, next| {
        attachment.read(run, next, |run, body, records| {
            let mut position = attachment.after_header(run, body);
            while let Some(line) = next_line(run.record.text(body), &mut position.clone()) {
                let text = run.record.text(body.part(line.clone()));
                if text.trim_ascii().is_empty() || comment.is_some_and(|comment| text.starts_with(comment)) {
                    next_line(run.record.text(body), &mut position);
                    continue;
                }
                let row = csv.cut_row(run, body, &mut position);
                let too_long = run.record.text(body)[line.start..]
                    .char_indices()
                    .take_while(|(at, _)| line.start + at + 1 < position);
                let too_long = position - line.start > longest && too_long.count() > longest;
                match row {
                    Ok(()) if too_long && ignore_long => {}
                    Ok(()) if too_long => records
                        .send(run, |_| Err(Reject::new(Cause::TooLarge, "the row is over maxCharactersPerRecord")))?,
                    row => records.send(run, |run| row.and_then(|()| csv.fill(run)))?,
                }
            }
            Ok(())
        })
    }))
}

impl Csv {
    /// Whether `row` ends inside a quoted cell that `line` carries on.
    fn continues(&self, mut row: &str, line: &str, quote: char) -> bool {
        if row.matches(quote).count().is_multiple_of(2) || row.split('\n').count() >= MAX_ROW_LINES {
            return false;
        }
        let mut cell = String::new();
        while let Some(end) = self.dialect.read_cell(row, &mut cell) {
            if end.is_last {
                return false;
            }
            row = &row[end.length..];
        }
        // A quote that ends no cell opens one, so the row was cut short and this line is the next.
        let undoubled = line.replace(&format!("{quote}{quote}"), "");
        let after = undoubled.split_once(quote).map_or("", |(_, after)| after);
        after.split(&self.dialect.separator).next().is_none_or(|rest| rest.trim_ascii().is_empty())
    }

    /// Leaves the cells of the row at `position` among the scratch values, and moves past it.
    fn cut_row(&self, run: &mut Context, body: Value, position: &mut usize) -> Result<(), Reject> {
        run.scratch.values.clear();
        loop {
            let (rest, cell) = (&run.record.text(body)[*position..], &mut run.scratch.text);
            let Some(end) = self.dialect.read_cell(rest, cell) else {
                next_line(run.record.text(body), position);
                return Err(Reject::new(Cause::BadValue, "a quoted cell is never closed"));
            };
            *position += end.length;
            // A row of too many cells is still read to its end, where the next row begins.
            if run.record.check_room(run.scratch.values.len(), 0).is_ok() {
                run.scratch
                    .values
                    .push(run.record.keep(if self.dialect.trim { cell.trim_ascii() } else { cell }, false));
            }
            if end.is_last {
                return Ok(());
            }
        }
    }

    fn fill(&self, run: &mut Context) -> Result<(), Reject> {
        run.record.check_room(run.scratch.values.len(), 0)?;
        run.record.entries.retain(|(name, _)| !self.columns.contains(&Some(*name)));
        for (index, &cell) in run.scratch.values.iter().enumerate() {
            let column = self.columns.get(index).copied();
            let column = column.unwrap_or_else(|| Some(run.record.names.intern(&format!("column{index}"))));
            if let Some(name) = column.filter(|_| self.add_empty_strings || !run.record.text(cell).is_empty()) {
                run.record.push(name, cell);
            }
        }
        Ok(())
    }
}
