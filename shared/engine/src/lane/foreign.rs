//! Notices transactions from the lane's key that the table does not know. If one is a frame, the table
//! has forgotten what it published, and the lane halts.

use super::LaneRun;
use crate::Result;
use crate::model::{ForeignSearch, LaneRecord};
use crate::ports::Outlook;

/// How far an idle lane's `clear_block` may trail, which bounds the usual search.
const CLEAR_BLOCK_SLACK: u64 = 256;
/// How much of a search one step reads.
const SEARCH_BLOCKS: u64 = 256;
/// A count may be for a slightly later block than the one that it was asked for.
const COUNT_LEAD_BLOCKS: u64 = 2;

impl LaneRun<'_> {
    /// `first_block` is the network's, before which no lane has published.
    pub(super) async fn look_for_foreign_transactions(
        &self,
        lane: &mut LaneRecord,
        outlook: &Outlook,
        first_block: Option<u64>,
    ) -> Result<()> {
        if outlook.mined_nonce > lane.next_nonce {
            self.account_for_count(lane, outlook, first_block).await?;
        } else {
            lane.foreign_search = None;
            if outlook.finalized > lane.clear_block + CLEAR_BLOCK_SLACK {
                lane.clear_block = outlook.finalized;
            }
        }

        let gap = Some(outlook.mined_nonce).filter(|nonce| lane.has_passed_over(*nonce));
        let foreign = gap.unwrap_or(lane.next_nonce);
        lane.stranger = match lane.stranger {
            _ if outlook.pending_nonce <= foreign => None,
            Some((nonce, since)) if nonce == foreign => Some((nonce, since)),
            _ => Some((foreign, outlook.head)),
        };
        Ok(())
    }

    /// Passes over each nonce that a block shows to be used by something other than a frame.
    ///
    /// `clear_block` rests on counts too. So if the blocks since then do not explain the count, those since
    /// the lane's last final transaction are read. Only then is the count taken at its word.
    async fn account_for_count(
        &self,
        lane: &mut LaneRecord,
        outlook: &Outlook,
        first_block: Option<u64>,
    ) -> Result<()> {
        let last_final = lane.last_final.as_ref().map(|mined| mined.block.saturating_sub(1));
        let proven_clear = last_final.or(first_block).unwrap_or(0).min(lane.clear_block);
        let mut search = lane.foreign_search.take().unwrap_or(ForeignSearch {
            count: outlook.mined_nonce,
            counted_at: outlook.head,
            read_to: lane.clear_block,
            is_thorough: false,
        });
        let limit = if search.is_thorough { outlook.finalized } else { outlook.head };
        let last = limit.min(search.read_to + SEARCH_BLOCKS).max(search.read_to);
        let used = self.chain().nonces_used(&self.id.sender, search.read_to + 1..=last).await?;
        search.read_to = last;

        let mut unknown = used.sent.iter().filter(|tx| tx.nonce >= lane.next_nonce);
        let frame = unknown.find(|tx| tx.frame(&self.id.sender).is_some());
        let end = frame.map_or(outlook.mined_nonce, |frame| frame.nonce);
        let unexplained = (lane.next_nonce..end).find(|nonce| !used.includes(*nonce));
        lane.pass_over_to(unexplained.unwrap_or(end));
        if let Some(frame) = frame {
            tracing::error!(lane = %self.id, tx = %frame.hash, "unknown frame: run `l1w lane recover`");
            let halt = lane.halt();
            if search.is_thorough || unexplained.is_some() {
                halt.after_block = proven_clear;
            }
            return Ok(());
        }

        let is_over = search.read_to >= search.counted_at + COUNT_LEAD_BLOCKS;
        if is_over && search.is_thorough {
            lane.pass_over_to(search.count.min(outlook.mined_nonce));
        } else if is_over {
            (search.read_to, search.is_thorough) = (proven_clear, true);
        }
        lane.foreign_search = (lane.next_nonce < search.count.min(end)).then_some(search);
        Ok(())
    }
}
