//! What commands print.

use std::{
    fmt,
    io::{self, Write},
};

use serde::Serialize;

use crate::config::Error;

/// Writes `text` to standard output, with no line break added. A closed pipe, as after `head`, is not an error.
pub fn print(text: impl fmt::Display) -> Result<(), Error> {
    let mut output = io::stdout().lock();
    match output.write_all(text.to_string().as_bytes()).and_then(|()| output.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

/// Prints a value as indented JSON.
pub fn print_json(value: &impl Serialize) -> Result<(), Error> {
    print(serde_json::to_string_pretty(value)? + "\n")
}

/// Escapes the control characters in `text`, so that it stays on one line and holds no terminal escape sequence.
pub fn printable(text: &str) -> String {
    let mut printable = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() { printable.extend(character.escape_default()) } else { printable.push(character) }
    }
    printable
}

/// A text table with aligned columns. Its cells are made [printable].
pub struct Table<const COLUMNS: usize>(Vec<[String; COLUMNS]>);

impl<const COLUMNS: usize> Table<COLUMNS> {
    /// Creates a table with these headings.
    pub fn new(headings: [&str; COLUMNS]) -> Self {
        Self(vec![headings.map(str::to_owned)])
    }

    /// Adds a row.
    pub fn row(&mut self, cells: [String; COLUMNS]) {
        self.0.push(cells.map(|cell| printable(&cell)));
    }
}

impl<const COLUMNS: usize> fmt::Display for Table<COLUMNS> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let width = |column: usize| self.0.iter().map(|row| row[column].chars().count()).max().unwrap_or(0).min(200);
        let widths: [usize; COLUMNS] = std::array::from_fn(width);
        for row in &self.0 {
            let padded: Vec<_> = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}")).collect();
            writeln!(formatter, "{}", padded.join("  ").trim_end())?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_line_up_and_control_characters_stay_text() {
        let mut table = Table::new(["TASK", "ERROR"]);
        table.row(["etl/shop".into(), "bad\n\u{1b}[2J".into()]);
        assert_eq!(table.to_string(), "TASK      ERROR\netl/shop  bad\\n\\u{1b}[2J\n");
    }
}
