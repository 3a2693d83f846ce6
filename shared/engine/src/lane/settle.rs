//! Decides, from the finalized chain alone, what became of a part whose nonce a node calls used.

use bytes::Bytes;

use super::{Facts, LaneRun};
use crate::Result;
use crate::limits::MIN_PART_BYTES;
use crate::model::{
    Batch, Cargo, Cost, Digest, Inclusion, LaneRecord, Live, NonceSearch, Part, Progress, Reason,
    Stored, Wei,
};
use crate::ports::{SentTx, Settlement};
use crate::rules::Member;

/// How far back a lane looks for the transaction that took its nonce, before that is final.
const RECENT_BLOCKS: u64 = 64;
/// The least by which a search that proved nothing starts further back.
const LOOK_BACK_BLOCKS: u64 = 256;

/// What the finalized chain did with a part's nonce.
enum Fate {
    Carried(Inclusion),
    Displaced(Inclusion),
    Stolen { by_frame: bool, forfeit: Wei },
}

/// Whether a search that came to a later nonce proves that no frame, the part's own or a forgotten one,
/// landed on the part's nonce.
fn proves_absence(search: &NonceSearch, live: &Live, lane: &LaneRecord) -> bool {
    let covers_the_nonce =
        search.saw_earlier_nonce || live.clear_block == 0 || live.nonce < lane.first_nonce;
    search.saw_authorization || (search.is_complete && covers_the_nonce)
}

fn halt_on(lane: &mut LaneRecord, live: &Live) {
    let halt = lane.halt();
    halt.after_block = halt.after_block.min(live.clear_block);
    halt.lost_nonces.insert(live.nonce);
}

impl LaneRun<'_> {
    /// Says what holds up a witness, if the part needs one and money is short.
    pub(super) async fn settle(
        &self,
        batch: &mut Stored<Batch>,
        place: usize,
        mut live: Live,
        facts: &mut Facts,
    ) -> Result<Option<Reason>> {
        if live.mined.is_none() {
            live.mined = self.chain().inclusion(&self.id.sender, &live.hashes(), None).await?;
        }
        let cargo = batch.parts[place].cargo.clone();
        let settlement = match &live.mined {
            Some(mined) if mined.block > facts.outlook.finalized => {
                Settlement::Undecided { search: live.search.take(), mined: live.mined.take() }
            }
            _ => self.chain().settle(&facts.lane, &live).await?,
        };
        let fate = match settlement {
            Settlement::Undecided { search, mined } => {
                live.sent |= mined.is_some();
                (live.search, live.mined) = (search, mined);
                if live.mined.is_some() {
                    live.called_used_at = None;
                } else if live.called_used_at.is_none() {
                    live.called_used_at = Some(facts.outlook.head);
                    self.halt_if_taken_by_frame(&cargo, &live, facts).await?;
                }
                self.save_progress(batch, place, live.clone()).await?;
                return self.send_witness_if_due(&live, facts).await;
            }
            Settlement::Attempt(mined) => match live.attempt(&mined.tx_hash) {
                Some(attempt) if attempt.displaces => Fate::Displaced(mined),
                _ => Fate::Carried(mined),
            },
            Settlement::Other { tx, mined, forfeit } => {
                match tx.call == Some(self.call_for(batch.id, &cargo).await?) {
                    true => Fate::Carried(mined),
                    false => Fate::Stolen {
                        by_frame: self.is_other_frame(&tx, &cargo, &facts.lane),
                        forfeit,
                    },
                }
            }
            Settlement::LaterNonce(search) if proves_absence(&search, &live, &facts.lane) => {
                Fate::Stolen { by_frame: false, forfeit: 0 }
            }
            // Whatever used the nonce may lie before the search's start, or a node may have left it out.
            Settlement::LaterNonce(search) => {
                tracing::warn!(batch = %batch.id, nonce = live.nonce, "no block shows what used a nonce");
                let searched = search.block.saturating_sub(live.clear_block);
                live.clear_block = live.clear_block.saturating_sub(searched.max(LOOK_BACK_BLOCKS));
                (live.search, live.mined) = (None, None);
                return self.save_progress(batch, place, live).await.map(|()| None);
            }
        };
        self.record_fate(batch, place, &live, fate, facts).await.map(|()| None)
    }

    /// A gap filler may sit on a nonce from before the lane began, where any frame is welcome.
    fn is_other_frame(&self, tx: &SentTx, cargo: &Cargo, lane: &LaneRecord) -> bool {
        tx.nonce >= lane.first_nonce
            && tx.frame(&self.id.sender).is_some_and(|frame| Cargo::frame(frame) != *cargo)
    }

    /// Another stack on this key is stopped at its first frame, without waiting for finality.
    async fn halt_if_taken_by_frame(
        &self,
        cargo: &Cargo,
        live: &Live,
        facts: &mut Facts,
    ) -> Result<()> {
        if facts.lane.halt.is_some() {
            return Ok(());
        }
        let head = facts.outlook.head;
        let signed_at =
            live.attempts().map(|attempt| attempt.signed_at_block).min().unwrap_or(head);
        let first = signed_at.max(head.saturating_sub(RECENT_BLOCKS));
        let used = self.chain().nonces_used(&self.id.sender, first..=head).await?;
        let mut taker = used.sent.iter().filter(|tx| tx.nonce == live.nonce);
        if let Some(tx) = taker.find(|tx| self.is_other_frame(tx, cargo, &facts.lane)) {
            tracing::error!(lane = %self.id, tx = %tx.hash, "unknown frame: run `l1w lane recover`");
            halt_on(&mut facts.lane, live);
            facts.gate = Some(super::Gate::NeedsRecovery);
            self.records().save_first(&mut facts.lane).await?;
        }
        Ok(())
    }

    async fn record_fate(
        &self,
        batch: &mut Stored<Batch>,
        place: usize,
        live: &Live,
        fate: Fate,
        facts: &mut Facts,
    ) -> Result<()> {
        let cargo = batch.parts[place].cargo.clone();
        let (successors, mined) = match (&fate, &cargo) {
            (Fate::Carried(mined), _) => {
                (vec![Part { cargo, progress: Progress::Final(mined.clone()) }], Some(mined))
            }
            (Fate::Displaced(mined), _) => {
                batch.wasted = [batch.wasted, mined.cost].into_iter().sum::<Cost>();
                (self.smaller_parts(batch, cargo).await?, Some(mined))
            }
            (Fate::Stolen { .. }, Cargo::Frame { .. }) => (vec![Part::unsigned(cargo)], None),
            (Fate::Stolen { .. }, _) => (Vec::new(), None),
        };
        let unsigned = successors.iter().filter(|part| part.progress == Progress::Unsigned).count();
        if unsigned > 0 {
            tracing::warn!(batch = %batch.id, nonce = live.nonce, "a part needs a new nonce");
        }
        batch.parts.splice(place..=place, successors);

        let member = match (&fate, batch.offer, batch.parts.len()) {
            (Fate::Carried(mined), Some(offer), 1) => Some(Member {
                batch: batch.id,
                block: mined.block,
                position: mined.position,
                offer,
            }),
            _ => None,
        };
        let paid = match &fate {
            Fate::Carried(mined) | Fate::Displaced(mined) => mined.cost.fee,
            Fate::Stolen { forfeit, .. } => *forfeit,
        };
        let now = self.engine.host.now();
        batch.moments.confirmed = batch.is_final().then_some(now);
        self.commit(batch, &mut facts.lane, |lane| {
            lane.unsigned += unsigned;
            member.into_iter().for_each(|member| lane.memory.admit(member));
            lane.ledger.true_up(live.reserved(), paid, now);
            lane.purse.release(live.nonce);
            // Every nonce up to a final one is used for good.
            lane.reclaim(0..live.nonce);
            lane.final_nonce = lane.final_nonce.max(live.nonce + 1);
            lane.witnesses = lane.witnesses.filter(|_| lane.ledger.reserved > 0);
            if mined.map(|mined| mined.block) > lane.last_final.as_ref().map(|last| last.block) {
                lane.last_final = mined.cloned();
            }
            if matches!(fate, Fate::Stolen { by_frame: true, .. }) {
                halt_on(lane, live);
            }
            true
        })
        .await?;
        if facts.lane.halt.is_some() {
            facts.gate = Some(super::Gate::NeedsRecovery);
        }
        let passed_over = member.filter(|member| !facts.lane.memory.members.contains(member));
        self.engine.expire_copies(passed_over.as_slice()).await
    }

    async fn smaller_parts(&self, batch: &Batch, cargo: Cargo) -> Result<Vec<Part>> {
        if matches!(cargo, Cargo::Contract { .. }) {
            return Ok(Vec::new());
        }
        let refused = self.call_for(batch.id, &cargo).await?.data;
        if refused.len() < 2 * MIN_PART_BYTES {
            return Ok(vec![Part::unsigned(cargo)]);
        }
        let halves = l1w_format::halve(&refused, self.engine.host.random_id().into_bytes())?;
        let parts = halves.iter().map(|half| Part::unsigned(Cargo::frame(half))).collect();
        let blob =
            |half: Vec<u8>| (Batch::frame_key(batch.id, Digest::of(&half)), Bytes::from(half));
        self.engine.store.put_blobs(halves.into_iter().map(blob).collect()).await?;
        Ok(parts)
    }
}
