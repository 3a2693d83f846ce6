//! What became of a part whose nonce a node calls used. A nonce count is a hint and a missing receipt
//! proves nothing: only final blocks give a part a new nonce.

use l1w_chain::{Digest, SentTx, Window};

use super::{SignedPart, sign_empty};
use crate::{
    Action, BatchEvent, Carries, Content, Event, NonceAnswers, NonceSearch, Outcome, Purpose,
    Settlement, Situation,
};

/// How far back a lane looks for the transaction that took its nonce, before that is final.
const RECENT: Window = Window { blocks: 64, seconds: 64 };
/// The least by which a search that proved nothing starts further back.
const LOOK_BACK: Window = Window { blocks: 256, seconds: 256 };
/// How far the search goes past the claim that a nonce is used before a witness is sent. It doubles with
/// each witness, since the claim may be false and each costs money.
const WITNESS_WAIT: Window = Window { blocks: 4, seconds: 4 };
const MAX_DOUBLINGS: u32 = 16;

pub fn weigh(at: Situation, part: SignedPart, answers: &NonceAnswers) -> Option<Action> {
    let settle = |outcome| Some(part.record(BatchEvent::Settled(part.send.nonce, outcome)));
    match &answers.settlement {
        None => witness(at, part),
        Some(Settlement::Attempt(mined)) => {
            settle(Outcome::Landed(mined.clone(), part.send.attempt(&mined.tx_hash)?.carries))
        }
        Some(Settlement::Other { tx, mined, forfeit }) => settle(match carried_by(at, part, tx) {
            Some(carries) => Outcome::Landed(mined.clone(), carries),
            None => Outcome::Lost {
                to_unknown_frame: is_unknown_frame(at, part, tx),
                forfeit: *forfeit,
            },
        }),
        Some(Settlement::LaterNonce(search)) if proves_absence(at, part, search) => {
            settle(Outcome::Lost { to_unknown_frame: false, forfeit: 0 })
        }
        // Whatever used the nonce may lie before the search's start, or a node may have left it out.
        Some(Settlement::LaterNonce(search)) => part.track(|tracking| {
            let back =
                search.block.saturating_sub(tracking.clear_block).max(at.blocks_in(LOOK_BACK));
            tracking.clear_block = tracking.clear_block.saturating_sub(back);
            tracking.called_used_at.get_or_insert(at.view.head);
            (tracking.search, tracking.mined) = (None, None);
        }),
        Some(Settlement::Undecided { search, mined }) => {
            let is_news = mined.is_none() && part.send.tracking.called_used_at.is_none();
            let progress = || {
                part.track(|tracking| {
                    tracking.sent |= mined.is_some();
                    let called_used_at = tracking.called_used_at.or(Some(at.view.head));
                    tracking.called_used_at = called_used_at.filter(|_| mined.is_none());
                    tracking.stalled_since.take_if(|_| mined.is_some());
                    (tracking.search, tracking.mined) = (search.clone(), mined.clone());
                })
            };
            let halt = is_news.then(|| look_for_second_stack(at, part, answers)).flatten();
            halt.or_else(progress).or_else(|| witness(at, part))
        }
    }
}

/// A transaction that the table does not know may still do just what an attempt does: a restored table
/// forgets its later bumps.
fn carried_by(at: Situation, part: SignedPart, tx: &SentTx) -> Option<Carries> {
    let call = tx.call.as_ref()?;
    let to = match part.content {
        Content::Transfer { to, .. } | Content::Contract { to, .. } => to,
        Content::Frame(_) | Content::Blobs(_) | Content::Empty => &at.lane.record.id.sender,
    };
    let calldata = Digest::of(&call.data);
    let mut carriers = part.send.attempts().filter(|attempt| attempt.carries != Carries::Nothing);
    let alike = carriers.find(|attempt| attempt.calldata == calldata)?;
    (call.to == *to && call.value == part.content.value()).then_some(alike.carries)
}

/// A gap filler may sit on a nonce from before the lane began, where any frame is welcome.
fn is_unknown_frame(at: Situation, part: SignedPart, tx: &SentTx) -> bool {
    tx.nonce >= first_nonce(at)
        && tx.frame(&at.lane.record.id.sender).is_some()
        && carried_by(at, part, tx).is_none()
}

fn first_nonce(at: Situation) -> u64 {
    at.lane.record.nonces().map_or(0, |nonces| nonces.first_nonce)
}

/// Whether a search that came to a later nonce proves that no frame, the part's own or a forgotten one,
/// landed on the part's nonce.
fn proves_absence(at: Situation, part: SignedPart, search: &NonceSearch) -> bool {
    let covers_the_nonce = search.saw_earlier_nonce
        || part.send.tracking.clear_block == 0
        || part.send.nonce < first_nonce(at);
    search.saw_authorization || (search.is_complete && covers_the_nonce)
}

/// Another stack on this key is stopped at its first frame, without waiting for finality.
fn look_for_second_stack(
    at: Situation,
    part: SignedPart,
    answers: &NonceAnswers,
) -> Option<Action> {
    let (record, send, head) = (&at.lane.record, part.send, at.view.head);
    if record.halt.is_some() || record.nonces().is_none() {
        return None;
    }
    let signed_at = send.attempts().map(|attempt| attempt.signed_at_block).min()?;
    let first = signed_at.max(head.saturating_sub(at.blocks_in(RECENT)));
    let read_from =
        |block| Some(Action::ReadBlocks { blocks: block..=head, for_nonce: Some(send.nonce) });
    let Some(recent) = &answers.recent_blocks else { return read_from(first) };
    // A read may stop early. It goes on, but not so far that a slow node could use up the whole look.
    let unread = recent.unread_from.filter(|block| *block < first + RECENT.blocks);
    if let Some(block) = unread.filter(|_| !recent.includes(send.nonce)) {
        return read_from(block);
    }
    let mut rivals = recent.sent.iter().filter(|tx| tx.nonce == send.nonce);
    rivals.any(|tx| is_unknown_frame(at, part, tx)).then_some(Action::Record(Event::Halted {
        after_block: Some(send.tracking.clear_block),
        lost_nonce: Some(send.nonce),
    }))
}

/// Only a final transaction on a later nonce proves that a nonce went without one, and an idle lane
/// sends none. So it sends an empty one as a witness.
fn witness(at: Situation, part: SignedPart) -> Option<Action> {
    let (record, tracking) = (&at.lane.record, &part.send.tracking);
    let (called_used_at, searched_to) = (tracking.called_used_at?, tracking.search.as_ref()?.block);
    let (count, since) = record.nonces()?.witnesses.map_or((0, called_used_at), |earlier| {
        (earlier.count, earlier.last_signed_at_block.max(called_used_at))
    });
    let due = since + (at.blocks_in(WITNESS_WAIT) << count.min(MAX_DOUBLINGS));
    let is_due = searched_to >= due.max(at.view.finalized)
        && !record.awaits_later_than(part.send.nonce)
        && at.admits(&Content::Empty);
    sign_empty(at, Purpose::Witness, record.next_nonce).filter(|_| is_due)
}
