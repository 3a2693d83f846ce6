//! The arithmetic of prices.

use l1w_chain::Wei;

use crate::{Attempt, BlobOffer, ChainView, Fees, Reason};

#[derive(Clone, Copy, Debug)]
pub struct Estimate {
    pub gas: u64,
    /// How much gas a price is for.
    pub gas_per_price: u64,
    /// A bound on what the chain charges beside gas, such as a rollup's L1 fee, or the price of blobs.
    pub surcharge: Wei,
    /// What must be at hand beyond the cost before it is signed, since nothing can be added later.
    pub margin: Wei,
}

impl Estimate {
    pub fn of_gas(gas: u64) -> Self {
        Self { gas, gas_per_price: 1, surcharge: 0, margin: 0 }
    }

    /// The estimate from which an attempt's gas limit and worst cost were worked out, less its blobs.
    pub fn behind(attempt: &Attempt) -> Self {
        let for_gas = Self::of_gas(attempt.envelope.gas_limit);
        let surcharge =
            attempt.worst_cost.saturating_sub(for_gas.cost_at(attempt.envelope.fees.max_fee));
        let for_blobs = attempt.envelope.blobs.map_or(0, BlobOffer::worst_cost);
        Self { surcharge: surcharge.saturating_sub(for_blobs), ..for_gas }
    }

    pub fn cost_at(self, price: Wei) -> Wei {
        let for_gas = price.saturating_mul(self.gas.into()).div_ceil(self.gas_per_price.into());
        for_gas.saturating_add(self.surcharge)
    }
}

/// What the next transaction may cost.
#[derive(Clone, Copy, Debug)]
pub struct Allowance {
    pub budget: Wei,
    pub funds: Wei,
}

impl Allowance {
    pub fn amount(self) -> Wei {
        self.budget.min(self.funds)
    }

    /// `wanted`, with its fee cap lowered as far as `lowest` if that makes it affordable.
    pub fn afford(self, estimate: Estimate, wanted: Fees, lowest: Wei) -> Result<Fees, Reason> {
        let for_gas = self.amount().checked_sub(estimate.surcharge + estimate.margin);
        let price = for_gas.and_then(|amount| {
            amount.saturating_mul(estimate.gas_per_price.into()).checked_div(estimate.gas.into())
        });
        match price.filter(|price| *price >= lowest.min(wanted.max_fee)) {
            Some(price) => {
                let max_fee = wanted.max_fee.min(price);
                Ok(Fees { max_fee, tip: wanted.tip.min(max_fee) })
            }
            None if self.funds < self.budget => Err(Reason::InsufficientFunds),
            None => Err(Reason::BudgetSpent),
        }
    }
}

/// What a first attempt offers: room for the base fee to rise, where the chain charges only the base
/// fee of the day.
pub fn opening_fees(view: &ChainView, fee_cap: Wei) -> Result<Fees, Reason> {
    if view.base_fee >= fee_cap {
        return Err(Reason::FeeAboveCap);
    }
    let tip = view.tip.max(1);
    let max_fee =
        view.base_fee.saturating_mul(view.market.headroom).saturating_add(tip).min(fee_cap);
    Ok(Fees { max_fee, tip: tip.min(max_fee - view.base_fee) })
}

/// The least and the preferred fees that replace `old`. Nodes demand a tenth more on both the tip
/// and the fee cap, and twice as much of a blob transaction.
pub fn replacement_fees(
    old: Fees,
    has_blobs: bool,
    view: &ChainView,
    fee_cap: Wei,
) -> Result<(Wei, Fees), Reason> {
    let step = |fee: Wei| if has_blobs { fee } else { fee.div_ceil(10) };
    let raised = |fee: Wei| fee.saturating_add(step(fee).max(view.market.least_raise));
    let fresh = opening_fees(view, fee_cap)?;
    let tip = raised(old.tip).max(fresh.tip);
    let least = raised(old.max_fee).max(tip).max(view.base_fee + 1);
    if least > fee_cap {
        return Err(Reason::FeeAboveCap);
    }
    Ok((least, Fees { max_fee: least.max(fresh.max_fee), tip }))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn view(base_fee: Wei, tip: Wei) -> ChainView {
        ChainView { base_fee, tip, ..ChainView::default() }
    }

    #[test]
    fn a_bump_on_a_flat_quote_raises_both_fees_by_a_tenth_rounded_up() {
        for (old, least) in [(0, 1), (1, 2), (10, 11), (11, 13), (1_000_000_001, 1_100_000_002)] {
            let old_fees = Fees { max_fee: old, tip: old };
            let (_, new) = replacement_fees(old_fees, false, &view(0, 0), Wei::MAX).unwrap();
            assert_eq!(new, Fees { max_fee: least, tip: least });
        }
    }

    #[test]
    fn no_fee_passes_the_cap() {
        assert_eq!(opening_fees(&view(60, 50), 100), Ok(Fees { max_fee: 100, tip: 40 }));
        assert_eq!(opening_fees(&view(100, 1), 100), Err(Reason::FeeAboveCap));
        let old = Fees { max_fee: 95, tip: 1 };
        assert_eq!(replacement_fees(old, false, &view(10, 1), 100), Err(Reason::FeeAboveCap));
    }

    #[test]
    fn a_tight_allowance_lowers_the_fee_cap_then_names_what_is_short() {
        let estimate = Estimate { surcharge: 5, ..Estimate::of_gas(10) };
        let wanted = Fees { max_fee: 20, tip: 2 };
        let afford = |budget, funds| Allowance { budget, funds }.afford(estimate, wanted, 11);
        assert_eq!(afford(1000, 1000), Ok(wanted));
        assert_eq!(afford(115, 1000), Ok(Fees { max_fee: 11, tip: 2 }));
        assert_eq!(afford(114, 1000), Err(Reason::BudgetSpent));
        assert_eq!(afford(1000, 114), Err(Reason::InsufficientFunds));
    }
}
