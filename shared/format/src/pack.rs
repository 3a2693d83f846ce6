//! Chooses how many payloads fit a transaction, and the codec that makes them cheapest.

use std::{cmp, thread};

use crate::body::{prefixed, terminated};
use crate::codec::{
    brotli,
    ppmd::{self, Primer},
};
use crate::context::{Context, Place};
use crate::stream::{BROTLI, NONE, PPMD, PRIMED_PPMD, Stream};
use crate::{DataPrice, Entry, FormatError, MAX_BODY_BYTES, MAX_ENTRIES, varint};

/// Records with long repeated fields favour the first, and those full of numbers the second.
const PPMD_ORDERS: [u8; 2] = [32, 8];
/// The longest length, and the range coder's closing bytes.
const CLOSING_BYTES: usize = 12;
/// A batch may end within this fraction of its room, if its next entry, compressed so many times worse than
/// the others, would not fit.
const LAST_CRUMB: usize = 64;
const SURPRISE: usize = 3;
const BROTLI_TRIAL_QUALITY: i32 = 5;
const BROTLI_QUALITY: i32 = 10;
const BROTLI_SAMPLE_BYTES: usize = 48 << 10;
const WORTH_A_THREAD_BYTES: usize = 16 << 10;

#[derive(Clone, Copy)]
pub struct Packing<'a> {
    /// In bytes. The first entry is taken whatever its size.
    pub capacity: usize,
    pub context: Option<&'a Context>,
    /// The PPMd order that did best of late; None tries each.
    pub order: Option<u8>,
    pub price: DataPrice,
}

impl Default for Packing<'_> {
    fn default() -> Self {
        Self { capacity: usize::MAX, context: None, order: None, price: DataPrice::PRAGUE }
    }
}

/// The first `count` entries of those offered, encoded.
#[derive(Clone)]
pub struct Packed {
    pub count: usize,
    pub stream: Vec<u8>,
    /// The cheapest stream that needs no context, if `stream` needs one.
    pub alone: Option<Vec<u8>>,
    pub order: u8,
    /// Where the model stood after the context, so that reading `stream` back need not encode that again.
    primer: Option<Primer>,
    /// A stream that was decoded while other codecs were tried, and what it gave.
    decoded: Option<(Vec<u8>, Vec<Entry>)>,
}

impl Packed {
    fn standalone(count: usize, stream: Vec<u8>, order: u8) -> Self {
        Self { count, stream, alone: None, order, primer: None, decoded: None }
    }

    pub fn without_context(&self) -> &[u8] {
        self.alone.as_ref().unwrap_or(&self.stream)
    }

    /// Decodes what became of `stream` on its way through frames.
    pub fn read_back(&self, stream: &[u8]) -> Result<Vec<Entry>, FormatError> {
        match &self.decoded {
            Some((same, entries)) if same == stream => Ok(entries.clone()),
            _ if stream.is_empty() => Ok(Vec::new()),
            _ => Stream::parse(stream)?.entries(self.primer.clone()),
        }
    }
}

/// Encodes as many leading entries as fit, with the codec that costs least.
pub fn pack(entries: &[Entry], packing: Packing) -> Result<Packed, FormatError> {
    Draft::new(entries, packing)?.cheapest()
}

/// The first half of [`pack`]: as many entries as fit, in the likeliest codec. It shows whether a batch is full.
pub struct Draft {
    entries: Vec<Entry>,
    likeliest: Packed,
    /// None if no other codec could do better.
    contest: Option<Contest>,
}

/// How streams are compared.
#[derive(Clone, Copy)]
struct Contest {
    capacity: usize,
    rule: DataPrice,
}

impl Contest {
    /// Zeros may be cheap but still take room, so fitting comes before price.
    fn price(self, stream: &[u8]) -> (usize, u64) {
        (stream.len().div_ceil(self.capacity.max(1)), self.rule.weight(stream))
    }
}

impl Draft {
    pub fn new(
        entries: &[Entry],
        Packing { capacity, context, order, price: rule }: Packing,
    ) -> Result<Self, FormatError> {
        if entries.is_empty() || entries.iter().any(|entry| entry.data.is_empty()) {
            return Err(FormatError::Damaged("an empty payload"));
        }
        let first_order = order.unwrap_or(PPMD_ORDERS[0]);
        if let Some((count, stream)) = incompressible_stream(entries, capacity)? {
            let likeliest = Packed::standalone(count, stream, first_order);
            return Ok(Self { entries: entries[..count].into(), likeliest, contest: None });
        }
        let contest = Contest { capacity, rule };
        let mut likeliest = ppmd_stream(entries, capacity, context, first_order)?;
        let entries = &entries[..likeliest.count];
        if order.is_none() {
            let other = ppmd_stream(entries, usize::MAX, context, PPMD_ORDERS[1])?;
            likeliest = cmp::min_by_key(likeliest, other, |it| contest.price(&it.stream));
        }
        Ok(Self { entries: entries.into(), likeliest, contest: Some(contest) })
    }

    /// No stream at all, for a batch that holds only anchors.
    pub fn empty() -> Self {
        let likeliest = Packed::standalone(0, Vec::new(), PPMD_ORDERS[0]);
        Self { entries: Vec::new(), likeliest, contest: None }
    }

    pub fn count(&self) -> usize {
        self.likeliest.count
    }

    /// The cheapest stream is about as long, or shorter.
    pub fn bytes(&self) -> usize {
        self.likeliest.stream.len()
    }

    pub fn cheapest(&self) -> Result<Packed, FormatError> {
        let Self { entries, likeliest, contest } = self;
        let Some(contest @ Contest { rule, .. }) = *contest else { return Ok(likeliest.clone()) };
        let body = prefixed::write(entries);
        let trial = brotli_stream(&body, BROTLI_TRIAL_QUALITY)?;
        let mut streams = vec![[&[NONE], &body[..]].concat()];
        let best = rule.weight(&likeliest.stream).min(rule.weight(&streams[0]));
        if strong_brotli_could_beat(best, &body, &trial, rule)? {
            streams.push(brotli_stream(&body, BROTLI_QUALITY)?);
        }
        streams.push(trial);
        streams.push(match likeliest.primer {
            Some(_) => ppmd_stream(entries, usize::MAX, None, likeliest.order)?.stream,
            None => likeliest.stream.clone(),
        });
        let alone = streams.into_iter().min_by_key(|it| contest.price(it)).unwrap_or_default();
        Ok(match contest.price(&likeliest.stream) < contest.price(&alone) {
            true => Packed { alone: Some(alone), ..likeliest.clone() },
            false => Packed::standalone(likeliest.count, alone, likeliest.order),
        })
    }

    /// As `cheapest`, for a stream that will be read back. A second core decodes the likely winner meanwhile.
    pub fn cheapest_to_read_back(&self) -> Result<Packed, FormatError> {
        let size: usize = self.entries.iter().map(|entry| entry.data.len()).sum();
        if size < WORTH_A_THREAD_BYTES || self.bytes() > size / 2 {
            return self.cheapest();
        }
        thread::scope(|scope| {
            let decoding = scope.spawn(|| self.likeliest.read_back(&self.likeliest.stream));
            let packed = self.cheapest();
            let entries = decoding.join().ok().and_then(Result::ok);
            let decoded = entries.map(|entries| (self.likeliest.stream.clone(), entries));
            Ok(Packed { decoded, ..packed? })
        })
    }
}

/// PPMd is at its slowest on random bytes, so a quick pass over what fits uncompressed rules them out.
fn incompressible_stream(
    entries: &[Entry],
    capacity: usize,
) -> Result<Option<(usize, Vec<u8>)>, FormatError> {
    let mut size = 1;
    let fitting = entries.iter().take(MAX_ENTRIES).take_while(|entry| {
        size += entry.data.len() + prefixed::MAX_PREFIX_BYTES;
        size <= capacity.min(MAX_BODY_BYTES)
    });
    let count = fitting.count().max(1);
    let body = prefixed::write(&entries[..count]);
    let shrinks = |bytes: &[u8]| {
        Ok(brotli::compress(bytes, BROTLI_TRIAL_QUALITY)?.len() < bytes.len() - bytes.len() / 200)
    };
    if !(BROTLI_SAMPLE_BYTES..MAX_BODY_BYTES).contains(&body.len())
        || shrinks(&body[..BROTLI_SAMPLE_BYTES])?
        || shrinks(&body)?
    {
        return Ok(None);
    }
    // Brotli's quick pass misses a pattern in which no run of bytes repeats, as in samples of a signal.
    let sample = Entry::plain(body[..BROTLI_SAMPLE_BYTES / 4].to_vec());
    let modelled =
        ppmd_stream(std::slice::from_ref(&sample), usize::MAX, None, PPMD_ORDERS[1])?.stream;
    Ok((modelled.len() >= sample.data.len()).then(|| (count, [&[NONE], &body[..]].concat())))
}

/// Brotli at full strength runs at about two megabytes a second, so its quick pass and a sample
/// say first whether it stands a chance.
fn strong_brotli_could_beat(
    best: u64,
    body: &[u8],
    trial: &[u8],
    rule: DataPrice,
) -> Result<bool, FormatError> {
    let quick = rule.weight(trial);
    if quick * 6 / 10 >= best || body.len() <= 2 * BROTLI_SAMPLE_BYTES {
        return Ok(quick * 6 / 10 < best);
    }
    let sample =
        |quality| brotli::compress(&body[body.len() / 2..][..BROTLI_SAMPLE_BYTES], quality);
    let expected =
        quick * rule.weight(&sample(BROTLI_QUALITY)?) / rule.weight(&sample(BROTLI_TRIAL_QUALITY)?);
    Ok(expected * 88 / 100 < best)
}

fn ppmd_stream(
    entries: &[Entry],
    capacity: usize,
    context: Option<&Context>,
    order: u8,
) -> Result<Packed, FormatError> {
    let size: usize = entries.iter().map(|entry| entry.data.len()).sum();
    let model = ppmd::Model::for_input(order, size + context.map_or(0, Context::size));
    let mut stream = vec![if context.is_some() { PRIMED_PPMD } else { PPMD }];
    context.inspect(|context| Place::put_list(&mut stream, &context.references));
    model.put(&mut stream);
    let mut encoder =
        context.map_or_else(|| ppmd::Encoder::new(model), |context| context.prime(model))?;
    let (primed, primer) = (encoder.written(), context.map(|_| encoder.primer()));

    let (mut count, mut length, mut laid_out) = (0, 0, Vec::new());
    let room = capacity.saturating_sub(stream.len() + CLOSING_BYTES);
    for entry in entries.iter().take(MAX_ENTRIES) {
        laid_out.clear();
        terminated::append(&mut laid_out, entry);
        let (used, is_first) = (encoder.written() - primed, count == 0);
        if length + laid_out.len() > MAX_BODY_BYTES {
            match is_first {
                true => return Err(FormatError::TooLarge("size")),
                false => break,
            }
        }
        // The model cannot take an entry back, so leaving the last crumb of room spares encoding all again.
        let may_need = (used * laid_out.len() / length.max(1) + 1) * SURPRISE;
        if !is_first && used + may_need > room && used >= room - room / LAST_CRUMB {
            break;
        }
        encoder.write(&laid_out)?;
        if !is_first && encoder.written() - primed > room {
            drop(encoder);
            return ppmd_stream(&entries[..count], usize::MAX, context, order);
        }
        (count, length) = (count + 1, length + laid_out.len());
    }
    varint::put(&mut stream, length);
    stream.extend(&encoder.finish()?[primed..]);
    Ok(Packed { primer, ..Packed::standalone(count, stream, order) })
}

fn brotli_stream(body: &[u8], quality: i32) -> Result<Vec<u8>, FormatError> {
    let mut stream = vec![BROTLI];
    varint::put(&mut stream, body.len());
    stream.extend(brotli::compress(body, quality)?);
    Ok(stream)
}
