//! Where each job is in its sealed batch, and its share of the cost.

use std::ops::Range;

use l1w_sender::{Excluded, Part, Sealed};

use super::{Batch, Claim, Confirmation, Cost, Origin};

#[derive(Clone, Copy)]
pub struct Members<'a> {
    batch: &'a Batch,
    sealed: &'a Sealed,
}

impl<'a> Members<'a> {
    /// None while the batch is open, or if it has no parts.
    pub fn of(batch: &'a Batch) -> Option<Self> {
        let sealed = batch.sealed().filter(|sealed| !sealed.parts.is_empty())?;
        Some(Self { batch, sealed })
    }

    pub fn count(self) -> usize {
        self.batch.candidates - count(&self.sealed.excluded)
    }

    pub fn include(self, slot: usize) -> bool {
        self.excluded_before(slot + 1).last().is_none_or(|run| !run.slots().contains(&slot))
    }

    fn excluded_before(self, slot: usize) -> &'a [Excluded] {
        let excluded = &self.sealed.excluded;
        &excluded[..excluded.partition_point(|excluded| excluded.0 < slot)]
    }

    /// A member's place among the payloads.
    pub fn index_of(self, claim: Claim) -> usize {
        let place = claim.slot.saturating_sub(count(self.excluded_before(claim.slot)));
        place.saturating_sub(self.sealed.anchors.map_or(0, |anchors| anchors.count - 1))
    }

    /// None until every part is final.
    pub fn cost(self) -> Option<Cost> {
        let parts = self.sealed.parts.iter().map(|part| Some(part.finalized()?.cost));
        parts.chain([Some(self.sealed.wasted)]).sum()
    }

    /// For a member of this size. None until every part is final.
    pub fn confirmation(self, claim: Claim, size: usize) -> Option<Confirmation> {
        if !self.include(claim.slot) {
            return None;
        }
        let mined: Vec<_> = self.sealed.parts.iter().map(Part::finalized).collect::<Option<_>>()?;
        let bytes = |excluded: &[Excluded]| excluded.iter().map(|run| run.bytes()).sum::<usize>();
        let start = claim.offset - bytes(self.excluded_before(claim.slot));
        let total = self.batch.candidate_bytes - bytes(&self.sealed.excluded);
        Some(Confirmation {
            block: mined.iter().map(|part| part.block).max()?,
            tx_hashes: mined.iter().map(|part| part.tx_hash.clone()).collect(),
            index: self.index_of(claim),
            origin: Origin {
                sender: self.batch.lane.sender.clone(),
                places: mined.iter().map(|part| part.place()).collect(),
                root: self.sealed.anchors.map(|anchors| anchors.root),
                batch: Some(self.batch.id),
            },
            cost: share(self.cost()?, start..start + size, total),
        })
    }
}

fn count(excluded: &[Excluded]) -> usize {
    excluded.iter().map(|run| run.slots().count()).sum()
}

/// The part of `cost` that falls on `bytes` of a batch. The shares add up to the whole exactly.
fn share(cost: Cost, bytes: Range<usize>, total_bytes: usize) -> Cost {
    let of = |amount: u128| {
        let up_to = |end: usize| amount.saturating_mul(end as u128) / total_bytes.max(1) as u128;
        up_to(bytes.end) - up_to(bytes.start)
    };
    Cost {
        gas: of(cost.gas.into()) as u64,
        blob_gas: of(cost.blob_gas.into()) as u64,
        fee: of(cost.fee),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shares_add_up_to_the_whole() {
        let cost = Cost { gas: 21_001, blob_gas: 131_072, fee: 999_999_999_999 };
        let shares = [0..1, 1..4, 4..7].map(|bytes| share(cost, bytes, 7));
        assert_eq!(shares.into_iter().sum::<Cost>(), cost);
    }
}
