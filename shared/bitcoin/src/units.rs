//! Networks, addresses and amounts, as people write them.

use bitcoin::address::NetworkUnchecked;
use bitcoin::{Amount, Denomination, Network, ScriptBuf};
use l1w_chain::{Address, Error, Result, Wei};

/// The four bytes that start the network's messages, read as a number.
pub const fn chain_id(network: Network) -> u64 {
    match network {
        Network::Bitcoin => 0xF9BE_B4D9,
        Network::Testnet => 0x0B11_0907,
        Network::Testnet4 => 0x1C16_3F28,
        Network::Signet => 0x0A03_CF40,
        Network::Regtest => 0xFABF_B5DA,
    }
}

pub fn network_of(id: u64) -> Option<Network> {
    let known = [Network::Bitcoin, Network::Testnet4, Network::Signet, Network::Regtest];
    known.into_iter().find(|network| chain_id(*network) == id)
}

/// Of any network, if none is given.
pub fn parse_address(text: &str, network: Option<Network>) -> Result<Address, &'static str> {
    let address: bitcoin::Address<NetworkUnchecked> =
        text.parse().map_err(|_| "it is not an address, or it fails its checksum")?;
    match network.is_none_or(|network| address.is_valid_for_network(network)) {
        true => Ok(Address(address.assume_checked().to_string())),
        false => Err("the address is of another Bitcoin network"),
    }
}

pub fn script_of(address: &Address) -> Result<ScriptBuf> {
    let parsed = address.0.parse::<bitcoin::Address<NetworkUnchecked>>();
    Ok(parsed.map_err(|_| Error::NotAnAddress(address.clone()))?.assume_checked().script_pubkey())
}

fn number_and_unit(text: &str) -> Option<(&str, String)> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic)?);
    Some((number.trim(), unit.trim().to_ascii_lowercase()))
}

/// In satoshis.
pub fn parse_amount(text: &str) -> Result<Wei, &'static str> {
    let amount = number_and_unit(text).and_then(|(number, unit)| match &*unit {
        "btc" => Amount::from_str_in(number, Denomination::Bitcoin).ok(),
        "sat" | "sats" => Amount::from_str_in(number, Denomination::Satoshi).ok(),
        _ => None,
    });
    let amount =
        amount.ok_or("an amount is a number and one of the units sat and btc, such as 0.01 btc")?;
    Ok(amount.to_sat().into())
}

/// In satoshis for 1,000 vbytes.
pub fn parse_price(text: &str) -> Result<Wei, &'static str> {
    let number = number_and_unit(text).filter(|(_, unit)| unit == "sat/vb");
    // A millionth of a bitcoin is 100 satoshis, so this reads two decimals exactly.
    let price = number.and_then(|(number, _)| Amount::from_str_in(number, Denomination::Bit).ok());
    Ok(Wei::from(
        price.ok_or("a fee rate is a number and the unit sat/vB, such as 20 sat/vB")?.to_sat(),
    ) * 10)
}

pub fn format_amount(satoshis: Wei) -> String {
    match u64::try_from(satoshis).unwrap_or(u64::MAX) {
        few @ ..100_000 => format!("{few} sat"),
        many => format!("{} BTC", Amount::from_sat(many).to_string_in(Denomination::Bitcoin)),
    }
}

pub fn format_price(price: Wei) -> String {
    format!("{} sat/vB", price as f64 / 1_000.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn amounts_and_rates_need_their_units() {
        assert_eq!((parse_amount("0.01 BTC"), parse_amount("500sats")), (Ok(1_000_000), Ok(500)));
        assert_eq!((parse_price("20 sat/vB"), parse_price("0.15sat/vb")), (Ok(20_000), Ok(150)));
        assert!(
            ["5", "1 eth", "-1 btc", "0.5 sat", "1 sat/vB"]
                .iter()
                .all(|bad| parse_amount(bad).is_err())
        );
        assert!(["20", "20 sat", "20 gwei"].iter().all(|bad| parse_price(bad).is_err()));
        for network in [Network::Bitcoin, Network::Testnet4, Network::Signet, Network::Regtest] {
            assert_eq!(
                chain_id(network),
                u64::from(u32::from_be_bytes(network.magic().to_bytes()))
            );
        }
    }
}
