//! What differs between kinds of chain for those who configure and read them.

use l1w_bitcoin::{BitcoinArchive, Network};
use l1w_engine::model::{Address, Wei};
use l1w_evm_node::EvmArchive;
use l1w_reader::Archive;
use l1w_rpc::{NodeCheck, NodeUrl};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    Ethereum,
    /// None where any of its networks will do.
    Bitcoin(Option<Network>),
}

impl Family {
    pub fn of(chain_id: u64) -> Self {
        l1w_bitcoin::network_of(chain_id)
            .map_or(Self::Ethereum, |network| Self::Bitcoin(Some(network)))
    }

    /// No Bitcoin address is all hex digits.
    pub fn of_address(text: &str) -> Self {
        let is_hex = text.starts_with("0x") || text.bytes().all(|byte| byte.is_ascii_hexdigit());
        if is_hex { Self::Ethereum } else { Self::Bitcoin(None) }
    }

    /// Whichever the nodes answer as.
    pub async fn of_nodes(urls: &[NodeUrl]) -> Self {
        let checks = Self::Bitcoin(None).check(urls).await;
        if checks.iter().any(|check| check.answer.is_ok()) {
            Self::Bitcoin(None)
        } else {
            Self::Ethereum
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Ethereum => "ethereum",
            Self::Bitcoin(_) => "bitcoin",
        }
    }

    /// What room in a block is counted in.
    pub fn gas_unit(self) -> &'static str {
        match self {
            Self::Ethereum => "gas",
            Self::Bitcoin(_) => "vbytes",
        }
    }

    pub fn parse_address(self, text: &str) -> Result<Address, &'static str> {
        match self {
            Self::Ethereum => l1w_evm_node::parse_address(text),
            Self::Bitcoin(network) => l1w_bitcoin::parse_address(text, network),
        }
    }

    pub fn parse_amount(self, text: &str) -> Result<Wei, &'static str> {
        match self {
            Self::Ethereum => l1w_evm::parse_amount(text),
            Self::Bitcoin(_) => l1w_bitcoin::parse_amount(text),
        }
    }

    pub fn parse_price(self, text: &str) -> Result<Wei, &'static str> {
        match self {
            Self::Ethereum => l1w_evm::parse_amount(text),
            Self::Bitcoin(_) => l1w_bitcoin::parse_price(text),
        }
    }

    pub fn format_amount(self, amount: Wei) -> String {
        match self {
            Self::Ethereum => l1w_evm::format_amount(amount),
            Self::Bitcoin(_) => l1w_bitcoin::format_amount(amount),
        }
    }

    pub fn format_price(self, price: Wei) -> String {
        match self {
            Self::Ethereum => l1w_evm::format_price(price),
            Self::Bitcoin(_) => l1w_bitcoin::format_price(price),
        }
    }

    pub async fn check(self, urls: &[NodeUrl]) -> Vec<NodeCheck> {
        match self {
            Self::Ethereum => l1w_evm_node::Nodes::to_read(urls).check().await,
            Self::Bitcoin(_) => l1w_bitcoin::Nodes::to_read(urls).check().await,
        }
    }

    pub fn archive(self, urls: &[NodeUrl]) -> Box<dyn Archive> {
        match self {
            Self::Ethereum => Box::new(EvmArchive::new(urls)),
            Self::Bitcoin(_) => Box::new(BitcoinArchive::new(urls)),
        }
    }
}

/// Of either kind of chain.
pub fn parse_address(text: &str) -> Result<Address, &'static str> {
    Family::of_address(text).parse_address(text)
}
