//! CSV, and its kin with other separators.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail, ensure};

use super::address::is_address;
use super::cells::Cells;
use super::{KEY_NAMES, List, Shape, lines, place_of, plain};

const SEPARATORS: [u8; 4] = *b",;\t|";
/// How many titles may stand above a table's header.
const MAX_TITLE_ROWS: usize = 8;
/// How many rows show which separator a table has.
const ROWS_COMPARED: usize = 100;

struct Layout {
    separator: u8,
    /// The titles and the header.
    rows_above: usize,
    /// Each column's name; without a header, the first row.
    names: Vec<String>,
    key: usize,
}

fn head(text: &str, separator: u8) -> Cells {
    Cells::tidy(text, separator, ROWS_COMPARED).0
}

fn first_row(text: &str, separator: u8) -> Vec<String> {
    head(text, separator).rows().flatten().next().unwrap_or_default().1
}

/// The separators that give each of the first rows one number of cells, and more than one.
fn even_separators(text: &str) -> Vec<u8> {
    let is_even = |separator: &u8| {
        let head = head(text, *separator);
        let widths = BTreeSet::from_iter(head.rows().flatten().map(|(_, cells)| cells.len()));
        widths.len() == 1 && !widths.contains(&1)
    };
    SEPARATORS.into_iter().filter(is_even).collect()
}

impl Shape {
    /// From 0, if `--key` is a number.
    fn numbered_key(&self) -> Option<usize> {
        self.key.as_ref()?.parse::<usize>().ok()?.checked_sub(1)
    }

    /// A row such as `a.example,domain` is data, though one of its cells could name a column.
    fn key_in_header(&self, names: &[String]) -> Option<usize> {
        let is_data = self.key.is_none() && names.iter().any(|name| is_address(name));
        self.key_among(names).filter(|_| !is_data)
    }

    fn header_with(&self, text: &str, separator: u8) -> Option<Layout> {
        let head = head(text, separator);
        let width = head.rows().flatten().next().map(|(_, cells)| cells.len());
        let commented = head.last_of_banner.as_ref().map(|comment| first_row(comment, separator));
        let commented = commented.filter(|names| width.is_none_or(|width| width == names.len()));
        for (place, row) in head.rows().take(MAX_TITLE_ROWS + 1).enumerate() {
            let mut names = row.ok()?.1;
            if names.len() > 1 && names[0].len() > 1 && names[0].starts_with('#') {
                names[0].remove(0);
            }
            let filled = names.iter().filter(|cell| !cell.is_empty()).count();
            // In a single column, a title cannot be told from a key.
            if let Some(key) = self.key_in_header(&names).filter(|_| place == 0 || filled > 1) {
                return Some(Layout { separator, rows_above: place + 1, names, key });
            } else if filled > 1 {
                break;
            }
        }
        let names = commented?;
        Some(Layout { separator, rows_above: 0, key: self.key_in_header(&names)?, names })
    }

    /// Whether a file that might be a plain list has columns.
    pub(super) fn looks_like_a_table(&self, text: &str) -> bool {
        let mut headers =
            SEPARATORS.into_iter().filter_map(|separator| self.header_with(text, separator));
        let rows: Vec<_> =
            lines(text).filter(|(_, line)| !plain::is_comment(line)).take(3).collect();
        let has_columns = |separator: u8| {
            let cells = first_row(text, separator);
            let is_numbered = cells[0].parse::<u64>().is_ok();
            // A URL or an Adblock rule may hold any of these separators.
            let is_key = cells[0].is_empty() || cells[0].contains("://");
            b",;|".contains(&separator) && !is_key && (is_numbered || rows.len() == 3)
        };
        headers.any(|header| header.names.len() > 1)
            || even_separators(text).into_iter().any(has_columns)
    }

    fn layout(&self, text: &str, usual: u8) -> Result<Layout> {
        if !self.no_header {
            let headers =
                SEPARATORS.into_iter().filter_map(|separator| self.header_with(text, separator));
            let header =
                headers.max_by_key(|header| (header.names.len(), header.separator == usual));
            return header.with_context(|| match (&self.key, self.numbered_key()) {
                (_, Some(_)) => {
                    "--key is a number only with --no-header; if there is a header, give the column's name"
                        .into()
                }
                (Some(key), _) => format!("its header has no column named {key}"),
                (None, _) => {
                    "no header names the key's column; name it with --key, or if the first row is \
                    data, pass --no-header and the column's number, as in --key 2"
                        .into()
                }
            });
        }
        let separator = match even_separators(text)[..] {
            [only] => only,
            ref several if several.is_empty() || several.contains(&usual) => usual,
            _ => bail!("its separator cannot be told; give it a header"),
        };
        let names = first_row(text, separator);
        let key = self.key.as_ref().map_or(Some(0), |_| self.numbered_key());
        let key = key.context("without a header, --key is a column's number, from 1")?;
        ensure!(
            key < names.len().max(1),
            "it has {} column(s), and no column {}",
            names.len(),
            key + 1
        );
        Ok(Layout { separator, rows_above: 0, names, key })
    }

    /// `usual` is the separator that the file's name suggests.
    pub(super) fn read_table(&self, text: &str, usual: u8, list: &mut List) -> Result<()> {
        if lines(text).next().is_none() {
            return Ok(());
        }
        let Layout { separator, rows_above, mut names, key } = self.layout(text, usual)?;
        let (cells, tidied) = Cells::tidy(text, separator, usize::MAX);
        tidied?;
        ensure!(!names.is_empty(), "it has nothing but separators and comments");
        while names.len() > key + 1 && !self.no_header && names.last().is_some_and(String::is_empty)
        {
            names.pop();
        }
        // A feed whose header is a comment numbers its rows, and means another column as the key.
        let is_id = !self.no_header && self.key.is_none() && names[key].eq_ignore_ascii_case("id");
        let other =
            KEY_NAMES.into_iter().find(|name| *name != "id" && place_of(name, &names).is_some());
        if let Some(other) = other.filter(|_| is_id && rows_above == 0) {
            bail!("either id or {other} could be its key; name one with --key");
        }
        let (width, key_name) = (names.len(), names.remove(key));
        list.key_source = Some(if self.no_header {
            format!("column {}", key + 1)
        } else {
            format!("`{key_name}`")
        });
        list.comments = cells.comments;
        let names: Vec<_> = names.iter().map(|name| name.to_lowercase()).collect();
        let distinct = BTreeSet::from_iter(&names).len() == names.len();
        ensure!(distinct || self.no_header, "two columns have one name");

        for row in cells.rows().skip(rows_above) {
            let (number, mut cells) = row?;
            if cells.len() < width && cells[0].starts_with('#') {
                list.comments += 1;
                continue;
            }
            ensure!(
                cells.len() >= width && cells.iter().skip(width).all(String::is_empty),
                "line {number} has {} cells, and the first row has {width}; remove a note, or quote a cell that holds the separator",
                cells.len()
            );
            cells.truncate(width);
            let key = cells.remove(key);
            let value = match cells.len() {
                0 | 1 => cells.pop().unwrap_or_default(),
                _ if self.no_header => serde_json::to_string(&cells)?,
                _ => serde_json::to_string(&BTreeMap::from_iter(names.iter().zip(cells)))?,
            };
            list.add(number, key, value)?;
        }
        Ok(())
    }
}
