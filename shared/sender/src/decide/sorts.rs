//! A pool holds either an account's blob transactions or its plain ones. Parts of both sorts get their nonces
//! in one queue, so neither starves, and each is sent once those of the other sort before it are mined.

use super::SignedPart;
use crate::{Carries, Content, Replacement, Situation};

/// Sent now, the part would be refused, or would keep an earlier one out of the pool.
pub fn is_behind_other_sort(at: Situation, part: SignedPart) -> bool {
    // An empty transaction may be the witness that shows the count to be false.
    let Some(nonces) = at.lane.record.nonces().filter(|_| *part.content != Content::Empty) else {
        return false;
    };
    let nonce = part.send.nonce;
    let earlier = at.mined_nonce().max(nonces.first_nonce).min(nonce)..nonce;
    let with_blobs = nonces.with_blobs.range(earlier.clone()).count() as u64;
    with_blobs != if part.send.newest.has_blobs() { earlier.end - earlier.start } else { 0 }
}

/// How a part gets into the other pool. Any plain transaction can take a blob of zeros along, but a batch in
/// blobs can only make way.
pub fn switch(part: SignedPart) -> Replacement {
    match part.content.reduced_to(part.send.newest.carries) {
        Content::Blobs(_) => Replacement::Displace(Carries::Nothing),
        _ => Replacement::SwitchSort,
    }
}
