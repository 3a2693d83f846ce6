//! Rows end in a marker, which compresses better than a length. No marker occurs in UTF-8.

use crate::Malformed;

pub(crate) const END: u8 = 0xF9;
pub(crate) const VALUE: u8 = 0xFA;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Row {
    pub key: String,
    pub value: String,
}

pub(crate) fn put(out: &mut Vec<u8>, key: &str, value: Option<&str>) {
    out.extend(key.as_bytes());
    if let Some(value) = value {
        out.push(VALUE);
        out.extend(value.as_bytes());
    }
    out.push(END);
}

impl Row {
    /// The bytes that it takes in a page.
    pub fn size(key: &str, value: &str) -> usize {
        key.len() + usize::from(!value.is_empty()) + value.len() + 1
    }

    pub(crate) fn put(&self, out: &mut Vec<u8>) {
        put(out, &self.key, Some(&*self.value).filter(|value| !value.is_empty()));
    }
}

/// A key, which may be empty, and a value if one is given.
pub(crate) fn take<'a>(input: &mut &'a [u8]) -> Result<(&'a str, Option<&'a str>), Malformed> {
    let (key, marker) = take_text(input)?;
    match marker {
        END => Ok((key, None)),
        VALUE => match take_text(input)? {
            (value, END) => Ok((key, Some(value))),
            _ => Err(Malformed("a value is not UTF-8")),
        },
        _ => Err(Malformed("a key is not UTF-8")),
    }
}

/// The longest run of UTF-8, and the byte that ends it.
fn take_text<'a>(input: &mut &'a [u8]) -> Result<(&'a str, u8), Malformed> {
    let text = input.utf8_chunks().next().map_or("", |chunk| chunk.valid());
    let (marker, rest) =
        input[text.len()..].split_first().ok_or(Malformed("a row is cut short"))?;
    *input = rest;
    Ok((text, *marker))
}
