//! Splits a table into rows of cells, after taking out what a CSV parser would misread.

use anyhow::{Result, anyhow, bail, ensure};

use super::MAX_LINE_BYTES;
use super::address::is_address;

/// A mark and then one word, as in `#ff0000`, may be data.
fn is_comment(line: &str, separator: char) -> bool {
    line.strip_prefix('#').is_some_and(|rest| {
        let cell = rest.split([separator, '\n']).next().unwrap_or_default();
        cell.is_empty() || cell.starts_with('#') || cell.contains([' ', '\t']) || is_address(cell)
    })
}

/// A table without its comments, and without spaces around its quotes. Lines keep their numbers.
#[derive(Default)]
pub struct Cells {
    text: String,
    separator: u8,
    /// How many cells the last row had.
    width: usize,
    pub comments: usize,
    /// The last comment before the first row, without its mark. It may be the header.
    pub last_of_banner: Option<String>,
}

impl Cells {
    /// Stops after `rows`, or at the first fault, which it gives too.
    pub fn tidy(mut text: &str, separator: u8, rows: usize) -> (Self, Result<()>) {
        let (whole, mut cells, mut taken) = (text, Self { separator, ..Self::default() }, 0);
        while !text.is_empty() && taken < rows {
            let line = text.split_inclusive('\n').next().unwrap_or(text);
            let is_comment = is_comment(line, separator.into());
            let is_as_wide =
                cells.width > 1 && line.split(char::from(separator)).count() == cells.width;
            if (is_comment && !is_as_wide) || line.trim().is_empty() {
                let comment = line.trim_start_matches('#').trim();
                cells.comments += usize::from(is_comment);
                if taken == 0 && !comment.is_empty() {
                    cells.last_of_banner = Some(comment.into());
                }
                cells.text.push('\n');
                text = &text[line.len()..];
                continue;
            }
            let (start, kept) = (whole.len() - text.len(), cells.text.len());
            let row = match is_comment {
                true => {
                    Err(anyhow!("may be a comment or a row; remove it, or quote its first cell"))
                }
                false => cells.take_row(&mut text),
            };
            if let Err(why) = row {
                cells.text.truncate(kept);
                let number = whole[..start].matches('\n').count() + 1;
                return (cells, Err(anyhow!("line {number} {why}")));
            }
            taken += 1;
        }
        (cells, Ok(()))
    }

    /// The parser lets a stray quote swallow the rows after it, which would delete them.
    fn take_row(&mut self, text: &mut &str) -> Result<()> {
        let (ends, start) = ([char::from(self.separator), '\n'], text.len());
        self.width = 0;
        loop {
            self.width += 1;
            let padded = text.trim_start_matches(' ');
            if padded.starts_with('"') {
                let length = quoted_length(padded);
                let after = length.map(|length| padded[length..].trim_start_matches(' '));
                let Some((length, after)) = length
                    .zip(after)
                    .filter(|(_, after)| after.is_empty() || after.starts_with(ends))
                else {
                    bail!("opens a quote that does not close at the end of a cell");
                };
                self.text += &padded[..length];
                *text = after;
            }
            let (cell, rest) = text.split_at(text.find(ends).map_or(text.len(), |end| end + 1));
            self.text += cell;
            *text = rest;
            ensure!(
                start - rest.len() <= MAX_LINE_BYTES,
                "starts a row of over {MAX_LINE_BYTES} bytes"
            );
            if rest.is_empty() || cell.ends_with('\n') {
                return Ok(());
            }
        }
    }

    /// Those that are not blank, with the number of the line that each starts on.
    pub fn rows(&self) -> impl Iterator<Item = Result<(u64, Vec<String>)>> {
        let reader = csv::ReaderBuilder::new()
            .delimiter(self.separator)
            .has_headers(false)
            .flexible(true)
            .trim(csv::Trim::All)
            .from_reader(self.text.as_bytes());
        let is_blank = |record: &csv::StringRecord| record.iter().all(|cell| cell.is_empty());
        reader.into_records().filter(move |record| !record.as_ref().is_ok_and(is_blank)).map(
            |record| {
                let record = record?;
                let (number, start) =
                    record.position().map_or((0, 0), |at| (at.line(), at.byte() as usize));
                let blank_lines =
                    self.text[start..].bytes().take_while(|byte| *byte == b'\n').count() as u64;
                Ok((number + blank_lines, record.iter().map(str::to_owned).collect()))
            },
        )
    }
}

/// Up to and with the closing quote. Inside, a quote is written twice.
fn quoted_length(cell: &str) -> Option<usize> {
    let mut end = 1;
    loop {
        end += cell[end..].find('"')? + 1;
        if !cell[end..].starts_with('"') {
            return Some(end);
        }
        end += 1;
    }
}
