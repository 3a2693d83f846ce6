//! Opens one sender's batches, fetching what they refer to and remembering a bounded amount of it.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;

use crate::codec::ppmd::{Encoder, Model, Primer};
use crate::context::{Place, lay_out};
use crate::stream::Stream;
use crate::{
    Assembled, Entry, FormatError, Frame, Kind, MAX_CONTEXT_BATCHES, MAX_CONTEXT_BYTES, Root,
};

const MAX_CACHED_BYTES: usize = 32 << 20;
const MAX_CACHED_BATCHES: usize = 4_096;

struct CachedBatch {
    stream: Bytes,
    references: Vec<Place>,
    /// Once decoded.
    body: Option<Bytes>,
}

#[derive(Default)]
pub struct Library {
    cache: BTreeMap<Place, CachedBatch>,
    /// Successive batches tend to have the same context, or one that has only grown.
    primed: Option<(Model, Vec<Place>, Encoder)>,
}

impl Library {
    /// The payloads of a batch whose last part is at `place`. The root of its anchors counts as the first.
    ///
    /// `fetch` gives the calldata at a place, if the transaction there is from this sender to
    /// itself. Its errors are passed on in the outer result.
    pub async fn open<Origin, E, F: Future<Output = Result<Option<Bytes>, E>>>(
        &mut self,
        batch: &Assembled<Origin>,
        place: Place,
        fetch: impl Fn(Place) -> F,
    ) -> Result<Result<Vec<Entry>, FormatError>, E> {
        let root = match batch.root {
            Some(Root::Blobs(_)) => return Ok(Err(FormatError::NeedsBlobs)),
            Some(Root::Anchors(root)) => {
                Some(Entry { kind: Kind::AnchorRoot, data: root.to_vec().into() })
            }
            None => None,
        };
        let entries = match root.is_some() && batch.stream.is_empty() {
            true => Ok(Vec::new()),
            false => {
                self.open_stream(&batch.stream, place, batch.origins.len() == 1, fetch).await?
            }
        };
        Ok(entries.map(|entries| root.into_iter().chain(entries).collect()))
    }

    /// `is_whole` if the stream has only one part.
    async fn open_stream<E, F: Future<Output = Result<Option<Bytes>, E>>>(
        &mut self,
        stream: &[u8],
        place: Place,
        is_whole: bool,
        fetch: impl Fn(Place) -> F,
    ) -> Result<Result<Vec<Entry>, FormatError>, E> {
        let references = match references_of(stream, place) {
            Ok(references) => references,
            Err(error) => return Ok(Err(error)),
        };
        let context = loop {
            match self.context_of(&references) {
                Ok(Ok(context)) => break context,
                Ok(Err(missing)) => {
                    if let Err(error) = self.remember(missing, fetch(missing).await?) {
                        return Ok(Err(error));
                    }
                }
                Err(error) => {
                    self.tidy(&BTreeSet::new());
                    return Ok(Err(error));
                }
            }
        };
        let entries = self.decode_context(&context).and_then(|()| self.decode(stream, &context));
        if let Some(entries) = entries.as_ref().ok().filter(|_| is_whole) {
            let (stream, body) = (Bytes::copy_from_slice(stream), Some(lay_out(entries)));
            self.cache.insert(place, CachedBatch { stream, references, body });
        }
        self.tidy(&context);
        Ok(entries)
    }

    fn remember(&mut self, place: Place, calldata: Option<Bytes>) -> Result<(), FormatError> {
        let calldata = calldata.unwrap_or_default();
        let cached = match Frame::parse(&calldata) {
            Ok((_, Frame::Whole(stream))) => references_of(stream, place).map(|references| {
                CachedBatch { references, stream: calldata.slice_ref(stream), body: None }
            }),
            _ => Err(FormatError::Damaged("it refers to what is not a whole batch of its sender")),
        };
        let outcome = cached.map(|cached| drop(self.cache.insert(place, cached)));
        outcome.inspect_err(|_| self.tidy(&BTreeSet::new()))
    }

    /// Every batch that `references` lead to, or else one that must be fetched first.
    fn context_of(
        &self,
        references: &[Place],
    ) -> Result<Result<BTreeSet<Place>, Place>, FormatError> {
        let (mut context, mut unread, mut bytes) = (BTreeSet::new(), references.to_vec(), 0);
        while let Some(place) = unread.pop() {
            if !context.insert(place) {
                continue;
            }
            if context.len() > MAX_CONTEXT_BATCHES {
                return Err(FormatError::TooLarge("references"));
            }
            let Some(batch) = self.cache.get(&place) else { return Ok(Err(place)) };
            bytes += batch.stream.len();
            if bytes > MAX_CONTEXT_BYTES {
                return Err(FormatError::TooLarge("context"));
            }
            unread.extend(&batch.references);
        }
        Ok(Ok(context))
    }

    /// In chain order, so that each batch's own context is decoded before it.
    fn decode_context(&mut self, context: &BTreeSet<Place>) -> Result<(), FormatError> {
        let mut bytes = 0;
        for place in context {
            let batch = self.cache.get(place).ok_or(FormatError::NeedsContext)?;
            let body = match batch.body.clone() {
                Some(body) => body,
                None => {
                    let own = self
                        .context_of(&batch.references)?
                        .map_err(|_| FormatError::NeedsContext)?;
                    lay_out(&self.decode(&batch.stream.clone(), &own)?)
                }
            };
            bytes += body.len();
            if bytes > MAX_CONTEXT_BYTES {
                return Err(FormatError::TooLarge("context"));
            }
            self.cache.entry(*place).and_modify(|batch| batch.body = Some(body));
        }
        Ok(())
    }

    fn decode(
        &mut self,
        stream: &[u8],
        context: &BTreeSet<Place>,
    ) -> Result<Vec<Entry>, FormatError> {
        let stream = Stream::parse(stream)?;
        let primer = match stream {
            Stream::Ppmd { model, .. } if !context.is_empty() => Some(self.primer(model, context)?),
            _ => None,
        };
        stream.entries(primer)
    }

    fn primer(&mut self, model: Model, context: &BTreeSet<Place>) -> Result<Primer, FormatError> {
        let context = Vec::from_iter(context.iter().copied());
        let reusable = self
            .primed
            .take()
            .filter(|(used, seen, _)| *used == model && context.starts_with(seen));
        let (done, mut encoder) = match reusable {
            Some((_, seen, encoder)) => (seen.len(), encoder),
            None => (0, Encoder::new(model)?),
        };
        for place in &context[done..] {
            let body = self.cache.get(place).and_then(|batch| batch.body.as_ref());
            encoder.write(body.ok_or(FormatError::NeedsContext)?)?;
        }
        Ok(self.primed.insert((model, context, encoder)).2.primer())
    }

    /// Drops the oldest batches outside `in_use`, down to the cache's limits.
    fn tidy(&mut self, in_use: &BTreeSet<Place>) {
        let size =
            |batch: &CachedBatch| batch.stream.len() + batch.body.as_ref().map_or(0, Bytes::len);
        let (mut bytes, mut count) =
            (self.cache.values().map(size).sum::<usize>(), self.cache.len());
        self.cache.retain(|place, batch| {
            let keep = in_use.contains(place)
                || (bytes <= MAX_CACHED_BYTES && count <= MAX_CACHED_BATCHES);
            if !keep {
                (bytes, count) = (bytes - size(batch), count - 1);
            }
            keep
        });
    }
}

/// References lead only to earlier blocks, so they hold no cycle.
fn references_of(stream: &[u8], place: Place) -> Result<Vec<Place>, FormatError> {
    let references = Stream::parse(stream)?.references().to_vec();
    match references.iter().all(|reference| reference.block < place.block) {
        true => Ok(references),
        false => Err(FormatError::Damaged("it refers to a block that is not before its own")),
    }
}
