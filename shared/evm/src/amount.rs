//! Amounts of ether, as people write them.

use alloy_primitives::utils::{ParseUnits, Unit};
use l1w_chain::Wei;

/// A number and its unit, such as `30 gwei` or `0.5 ETH`. A bare number is ambiguous.
pub fn parse_amount(text: &str) -> Result<Wei, &'static str> {
    const HOW: &str =
        "an amount is a number and one of the units wei, gwei and eth, such as 0.5 eth";
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).ok_or(HOW)?);
    let number = Some(number.trim()).filter(|number| !number.is_empty()).ok_or(HOW)?;
    match ParseUnits::parse_units(number, unit.trim().parse().map_err(|_| HOW)?) {
        Ok(ParseUnits::U256(wei)) => wei.try_into().map_err(|_| "the amount is too large"),
        _ => Err(HOW),
    }
}

fn format_in(wei: Wei, unit: Unit, name: &str) -> String {
    let number = ParseUnits::from(wei).format_units(unit);
    format!("{} {name}", number.trim_end_matches('0').trim_end_matches('.'))
}

pub fn format_price(wei: Wei) -> String {
    format_in(wei, Unit::GWEI, "gwei")
}

pub fn format_amount(wei: Wei) -> String {
    if wei < 10u128.pow(13) { format_price(wei) } else { format_in(wei, Unit::ETHER, "ETH") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_amount_needs_a_unit_and_a_plain_number() {
        assert_eq!(parse_amount("1.5 gwei"), Ok(1_500_000_000));
        assert_eq!(parse_amount("0.5ETH"), Ok(500_000_000_000_000_000));
        for bad in ["30", "eth", "-1 eth", "0,5 eth", "1e3 wei", "1 dollar"] {
            assert!(parse_amount(bad).is_err(), "{bad}");
        }
        assert_eq!(format_amount(10u128.pow(19)), "10 ETH");
        assert_eq!(format_amount(1_500_000_000), "1.5 gwei");
    }
}
