//! Which coins a part spends.

use l1w_chain::{Call, Wei};
use l1w_engine::Result;
use l1w_sender::{CHANGE_DUST, Funding, MAX_INPUTS, Situation, UtxoSet};

use crate::spend::{PRICED_VBYTES, estimate};

const INPUT_VBYTES: Wei = 68;
/// Change is final after six blocks, so about this many coins let a lane send in every block.
const WANTED_COINS: usize = 8;
const LEAST_SPLIT: Wei = 50_000;
/// Coins are chosen to pay for bumps up to ten times the going rate, and this much more.
const BUMP_MARGIN: Wei = 5_000;

pub fn input_cost(price: Wei) -> Wei {
    (INPUT_VBYTES * price).div_ceil(PRICED_VBYTES.into())
}

/// The smallest coin that is ample; else the largest few. A lane in recovery first spends the coins that a
/// transaction which the table has forgotten could still spend.
pub fn choose(at: Situation, utxos: &UtxoSet, call: &Call, scripts: usize) -> Result<Funding> {
    let (view, fee_cap) = (at.view, at.policy.caps.fee_cap);
    let recovery_began_at = at.lane.record.halt.as_ref().and_then(|halt| halt.recovery_began_at);
    let mut funding = Funding { commit_outputs: scripts, ..Funding::default() };
    let locked = call.value + CHANGE_DUST;
    let highest_price = fee_cap.min(view.base_fee.saturating_mul(10) + BUMP_MARGIN);
    let ample = |funding: &Funding| {
        Ok::<_, l1w_engine::Error>(locked + estimate(funding, call)?.cost_at(highest_price))
    };
    let total = |funding: &Funding| funding.coins.iter().map(|coin| coin.value).sum::<Wei>();

    let (usable, ample_alone) = (utxos.usable(view), ample(&funding)?);
    funding.coins.extend(utxos.spendable_by(recovery_began_at).take(MAX_INPUTS - 1).cloned());
    if funding.coins.is_empty() {
        funding
            .coins
            .extend(usable.iter().rfind(|coin| coin.value >= ample_alone).copied().cloned());
    }
    for coin in usable {
        if funding.coins.len() < MAX_INPUTS
            && !funding.coins.contains(coin)
            && total(&funding) < ample(&funding)?
        {
            funding.coins.push(coin.clone());
        }
    }
    let is_short_of_coins =
        utxos.coins.iter().filter(|coin| coin.value >= LEAST_SPLIT / 2).count() < WANTED_COINS;
    funding.splits =
        is_short_of_coins && !call.data.is_empty() && total(&funding) >= ample_alone + LEAST_SPLIT;
    funding.spare =
        total(&funding).saturating_sub(locked + if funding.splits { CHANGE_DUST } else { 0 });
    Ok(funding)
}
