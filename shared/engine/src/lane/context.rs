//! Keeps a copy of the batches in a lane's context, so that writing needs no old block.

use std::collections::BTreeMap;

use bytes::Bytes;
use l1w_format::{Context, lay_out};
use l1w_sender::{CompressionContext, ContextBatch, ContextCandidate};

use super::LaneDriver;
use super::encode::Encoded;
use crate::Result;
use crate::model::{Digest, keys};

/// What one item holds.
const MAX_COPY_BYTES: usize = 390_000;
/// Below this a batch is too short to show whether its like compresses.
const TOO_SHORT_TO_JUDGE: usize = 1 << 10;

impl LaneDriver<'_> {
    /// None if the lane has none, or if a copy is missing or damaged.
    pub(super) async fn context(&self, state: &CompressionContext) -> Result<Option<Context>> {
        if !self.network.use_context || state.members.is_empty() {
            return Ok(None);
        }
        let mut cache = self.config.bodies.lock().await;
        let mut members = state.members.clone();
        members.sort_by_key(ContextBatch::place);
        cache.retain(|batch, _| members.iter().any(|member| member.batch == *batch));

        let uncached: Vec<_> =
            members.iter().filter(|member| !cache.contains_key(&member.batch)).collect();
        let keys: Vec<_> =
            uncached.iter().map(|member| keys::context(member.batch, &member.candidate)).collect();
        let copies = self.engine.store.blobs(&keys).await?;
        let read = |(member, copy): (&ContextBatch, Option<Bytes>)| {
            let body = lay_out(&l1w_format::decode(&copy?, None).ok()?);
            (Digest::of(&body) == member.candidate.digest).then_some((member.batch, body))
        };
        cache.extend(BTreeMap::from_iter(uncached.into_iter().zip(copies).filter_map(read)));

        let mut references: Vec<_> = state.tips().iter().map(ContextBatch::place).collect();
        references.sort();
        let bodies: Option<_> =
            members.iter().map(|member| cache.get(&member.batch).cloned()).collect();
        Ok(bodies.map(|bodies| Context { references, bodies }))
    }

    /// What to store so that the batch can join the context once it is final.
    pub(super) fn copy_for_context(
        &self,
        encoded: &Encoded,
        candidate: &ContextCandidate,
    ) -> Option<Bytes> {
        let copy = encoded.packed.without_context();
        let wanted = self.network.use_context
            && encoded.context_state.would_admit(candidate)
            && copy.len() <= MAX_COPY_BYTES;
        wanted.then(|| Bytes::copy_from_slice(copy))
    }
}

impl Encoded {
    /// None for a batch that does not compress, and so teaches a model nothing.
    pub(super) fn context_candidate(&self) -> Option<ContextCandidate> {
        let (state, packed, body) = (&self.context_state, &self.packed, lay_out(&self.payloads));
        let candidate = ContextCandidate {
            generation: state.generation,
            depth: if packed.alone.is_some() { state.members.len() } else { 0 },
            digest: Digest::of(&body),
            bytes: body.len(),
            weight: self.price.weight(packed.without_context()),
        };
        (!body.is_empty()
            && (body.len() < TOO_SHORT_TO_JUDGE || packed.stream.len() < body.len() / 10 * 9))
            .then_some(candidate)
    }
}
