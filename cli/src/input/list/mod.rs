//! Reads the file that a dataset is to equal: a list of keys, a table, or JSON.

mod address;
mod cells;
mod json;
mod plain;
mod table;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use l1w_dataset::{MAX_DATASET_BYTES, MAX_SLOTS, Refusal};

use super::{naming, open_text};

/// What a key's column or field may be called, in any letter case, without being named.
const KEY_NAMES: [&str; 7] = ["key", "id", "url", "domain", "address", "hash", "name"];

/// Far more than an entry, however it is quoted and padded.
const MAX_LINE_BYTES: usize = 1 << 20;

pub type Rows = BTreeMap<String, String>;

/// What was read of a file.
#[derive(Default)]
pub struct List {
    pub rows: Rows,
    /// The column or field that held the keys.
    pub key_source: Option<String>,
    pub comments: usize,
    bytes: usize,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// A key a line, with comments; or a hosts file, or Adblock rules that block domains
    List,
    /// Each line is a key, as it stands
    Lines,
    Csv,
    /// An array, or an object that holds one
    Json,
    Jsonl,
}

#[derive(clap::Args)]
pub struct Shape {
    /// By default .csv and .tsv are csv, .jsonl and .ndjson are jsonl, and all else is json or a list
    #[arg(long)]
    format: Option<Format>,
    /// The key's column or field, if not key, id, url, domain, address, hash or name; with --no-header, its column's number from 1
    #[arg(long, value_name = "NAME")]
    key: Option<String>,
    /// The table has no header. The key is its first column, unless --key gives another
    #[arg(long)]
    no_header: bool,
    /// The field of a JSON object that holds the list
    #[arg(long, value_name = "NAME")]
    array: Option<String>,
}

impl Shape {
    pub fn read(&self, path: &Path) -> Result<List> {
        let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
        naming(path, || {
            let (text, mut list) = (read_within_limit(path)?, List::default());
            let format = self.format.unwrap_or_else(|| match extension.to_str() {
                Some("csv" | "tsv") => Format::Csv,
                Some("jsonl" | "ndjson") => Format::Jsonl,
                Some("json") => json::format_of(&text).unwrap_or(Format::Json),
                _ if self.no_header => Format::Csv,
                _ => json::format_of(&text).unwrap_or(Format::List),
            });
            self.check_options(format)?;
            let long = lines(&text).find(|(_, line)| line.len() > MAX_LINE_BYTES);
            if let Some((number, _)) = long.filter(|_| format != Format::Json) {
                bail!("line {number} is longer than {MAX_LINE_BYTES} bytes");
            }
            match format {
                Format::Csv => self.read_table(
                    &text,
                    if extension == "tsv" { b'\t' } else { b',' },
                    &mut list,
                )?,
                Format::Json => self.read_document(&text, &mut list)?,
                Format::Jsonl => self.read_records(lines(&text), &mut list)?,
                Format::Lines => lines(&text)
                    .try_for_each(|(number, line)| list.add(number, line.into(), String::new()))?,
                Format::List => {
                    ensure!(
                        self.format.is_some() || !self.looks_like_a_table(&text),
                        "it looks like a table, and its name does not say so; pass --format csv, or to take \
                         each line as it stands, --format lines"
                    );
                    plain::read(&text, &mut list)?
                }
            }
            Ok(list)
        })
    }

    fn check_options(&self, format: Format) -> Result<()> {
        ensure!(
            self.key.is_none() || !matches!(format, Format::List | Format::Lines),
            "it is read as a plain list, which has no columns; pass --format"
        );
        ensure!(!self.no_header || format == Format::Csv, "--no-header is for a table");
        ensure!(self.array.is_none() || format == Format::Json, "--array is for one JSON object");
        Ok(())
    }

    /// The place of the key among these names.
    fn key_among(&self, names: &[impl AsRef<str>]) -> Option<usize> {
        let place = |wanted| place_of(wanted, names);
        self.key.as_deref().map_or_else(|| KEY_NAMES.into_iter().find_map(place), place)
    }
}

fn place_of(wanted: &str, names: &[impl AsRef<str>]) -> Option<usize> {
    names.iter().position(|name| name.as_ref().trim().to_lowercase() == wanted.to_lowercase())
}

fn read_within_limit(path: &Path) -> Result<String> {
    // Quotes and field names make a file larger than its dataset.
    let (limit, mut bytes) = (2 * MAX_DATASET_BYTES, Vec::new());
    ensure!(
        open_text(path)?.take(limit as u64 + 1).read_to_end(&mut bytes)? <= limit,
        Refusal::Full
    );
    ensure!(
        !bytes.starts_with(b"PK\x03\x04") && !bytes.starts_with(b"\x1f\x8b"),
        "it is compressed, or a workbook; unpack it, or save it as CSV"
    );
    // The end-of-file mark of DOS, which some exports still write.
    bytes.pop_if(|last| *last == 0x1a);
    let line_at =
        |bytes: &[u8], end: usize| bytes[..end].iter().filter(|byte| **byte == b'\n').count() + 1;
    if let Some(place) = bytes.iter().position(|byte| *byte == 0) {
        bail!("line {} holds a zero byte; save the file as UTF-8", line_at(&bytes, place));
    }
    let text = String::from_utf8(bytes).map_err(|error| {
        anyhow!(
            "line {} is not UTF-8; save the file as that",
            line_at(error.as_bytes(), error.utf8_error().valid_up_to())
        )
    })?;
    Ok(if text.contains('\r') { text.replace("\r\n", "\n").replace('\r', "\n") } else { text })
}

/// Those that are not blank, trimmed and numbered. A stray space would make a key that nobody asks for.
fn lines(text: &str) -> impl Iterator<Item = (u64, &str)> {
    (1..).zip(text.lines().map(str::trim)).filter(|(_, line)| !line.is_empty())
}

impl List {
    fn add(&mut self, line: u64, key: String, value: String) -> Result<()> {
        Refusal::check_row(&key, &value).with_context(|| format!("line {line}"))?;
        match self.rows.entry(key) {
            Entry::Vacant(row) => self.bytes += row.key().len() + row.insert(value).len(),
            Entry::Occupied(row) => {
                ensure!(
                    *row.get() == value,
                    "line {line} gives an earlier line's key another value"
                )
            }
        }
        ensure!(
            self.rows.len() <= MAX_SLOTS as usize && self.bytes <= MAX_DATASET_BYTES,
            Refusal::Full
        );
        Ok(())
    }
}
