use l1w_chain::Wei;
use serde::{Deserialize, Serialize};

use super::Millis;

const DAY: Millis = 86_400_000;

/// What the receipts that became final on one UTC day have cost.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Spending {
    day: u64,
    spent: Wei,
}

impl Spending {
    /// A clock that steps back does not start a day anew.
    pub fn today(&self, now: Millis) -> Wei {
        if now / DAY > self.day { 0 } else { self.spent }
    }

    pub(crate) fn add(&mut self, paid: Wei, now: Millis) {
        *self = Self { spent: self.today(now).saturating_add(paid), day: self.day.max(now / DAY) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spending_ends_at_midnight_and_a_clock_that_steps_back_frees_nothing() {
        let mut spending = Spending::default();
        spending.add(10, DAY - 1);
        assert_eq!((spending.today(DAY - 1), spending.today(DAY)), (10, 0));
        spending.add(25, DAY);
        assert_eq!(spending.today(DAY - 1), 25);
    }
}
