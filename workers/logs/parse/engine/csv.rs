//! Cuts rows of CSV into cells. The `csv` crate cannot: a separator may be any text, and a quote any character.

#[derive(Clone)]
pub(crate) struct CsvDialect {
    /// Never empty.
    pub separator: String,
    pub quote: Option<char>,
    /// Spaces may come before a cell's opening quote.
    pub trim: bool,
}

/// What was learnt in reading one cell.
pub(crate) struct CellEnd {
    /// The bytes that it took, with the separator or the line break after it.
    pub length: usize,
    pub is_last: bool,
    pub is_quoted: bool,
    /// It has a quote, and text outside its quotes.
    pub is_malformed: bool,
}

impl CsvDialect {
    /// Reads the cell that `text` begins with into `cell`, unless it opens a quote that is never closed.
    pub fn read_cell(&self, text: &str, cell: &mut String) -> Option<CellEnd> {
        cell.clear();
        let mut rest = text;
        let padded = if self.trim && self.separator != " " { text.trim_start_matches(' ') } else { text };
        let quote = self.quote.filter(|quote| padded.starts_with(*quote));
        if let Some(quote) = quote {
            rest = padded;
            // A doubled quote closes one stretch and opens another.
            while let Some(inside) = rest.strip_prefix(quote) {
                cell.extend((rest.len() < padded.len()).then_some(quote));
                let stretch;
                (stretch, rest) = inside.split_once(quote)?;
                cell.push_str(stretch);
            }
        }
        let is_separator = |at: usize| rest.as_bytes()[at..].starts_with(self.separator.as_bytes());
        let mut stops = memchr::memchr2_iter(*self.separator.as_bytes().first()?, b'\n', rest.as_bytes());
        let end = stops.find(|at| rest.as_bytes()[*at] == b'\n' || is_separator(*at)).unwrap_or(rest.len());
        let is_last = !is_separator(end);
        let unquoted = if is_last { rest[..end].trim_end_matches('\r') } else { &rest[..end] };
        cell.push_str(unquoted);
        Some(CellEnd {
            length: text.len() - rest.len() + end + if is_last { 1 } else { self.separator.len() },
            is_last,
            is_quoted: quote.is_some(),
            is_malformed: !unquoted.is_empty()
                && self.quote.is_some_and(|mark| quote.is_some() || unquoted.contains(mark)),
        })
    }
}
