use crate::model::Live;
use crate::ports::{Outlook, SendOutcome};

/// How many blocks an attempt gets before it counts as stuck.
const PATIENCE_BLOCKS: u64 = 3;
/// Past this many attempts only a higher base fee earns another, which bounds the batch's record.
const MAX_SPECULATIVE_ATTEMPTS: usize = 16;

/// What to do about a part that is not mined. Neither takes a new nonce.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Nudge {
    /// Sign it again with higher fees.
    Bump,
    /// Sign it again, if a fresh estimate gives it more gas.
    AddGas,
    /// Use its nonce for an empty transaction, so that it can be cut smaller.
    Displace,
}

fn blocks_waited(live: &Live, outlook: &Outlook) -> u64 {
    outlook.head.saturating_sub(live.newest.signed_at_block)
}

pub fn needs_resend(live: &Live, outlook: &Outlook) -> bool {
    !live.sent || outlook.pending_nonce <= live.nonce || blocks_waited(live, outlook) > 1
}

/// `answer` is what the nodes just said to the newest attempt.
pub fn nudge(live: &Live, outlook: &Outlook, answer: SendOutcome) -> Option<Nudge> {
    let waited = blocks_waited(live, outlook);
    let outbid = live.newest.envelope.fees.max_fee <= outlook.base_fee;
    let may_speculate = live.earlier.len() < MAX_SPECULATIVE_ATTEMPTS;
    let first_in_line = live.nonce <= outlook.mined_nonce;
    let bump = match answer {
        SendOutcome::Oversized if !live.newest.displaces => {
            return (waited > 0).then_some(Nudge::Displace);
        }
        SendOutcome::NonceUsed | SendOutcome::InsufficientFunds | SendOutcome::Oversized => false,
        SendOutcome::Taken if !live.sent => false,
        SendOutcome::GasTooLow => return (waited > 0).then_some(Nudge::AddGas),
        SendOutcome::Underpriced => waited > 0 && (outbid || may_speculate),
        SendOutcome::Taken | SendOutcome::Unknown => {
            (outbid && waited > 0) || (waited >= PATIENCE_BLOCKS && first_in_line && may_speculate)
        }
    };
    bump.then_some(Nudge::Bump)
}
