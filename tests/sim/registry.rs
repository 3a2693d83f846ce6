//! A model of the datasets' registry, and of the proxy that deploys it.

use std::collections::BTreeMap;

use alloy_primitives::{Address, B256, U256};
use l1w_dataset::{Hash, Head};
use l1w_evm_node::registry;

use crate::chain::Tx;

#[derive(Clone, Default)]
pub struct Registry {
    deployed: bool,
    /// By publisher, and the hash of the name.
    pub heads: BTreeMap<(Address, B256), Head>,
}

fn words(calldata: &[u8]) -> Vec<B256> {
    calldata[4..].chunks(32).map(B256::from_slice).collect()
}

impl Registry {
    /// False if it reverts. `was_misread` if a node has shown the registry as of another block than was asked.
    pub fn execute(&mut self, tx: &Tx, was_misread: bool) -> bool {
        let to = *tx.body.to.to().unwrap();
        if to == tx.from || tx.body.input.is_empty() {
            return true;
        } else if to != registry::address() {
            return !std::mem::replace(&mut self.deployed, true);
        }
        if !self.deployed {
            // Then the call does nothing, and the publisher sends it again.
            assert!(was_misread, "a head is sent to a registry that is not there");
            return true;
        }
        let [name, version, first_block, hash] = words(&tx.body.input)[..] else {
            panic!("not a call of publish")
        };
        let [version, first_block] =
            [version, first_block].map(|word| U256::from_be_bytes(word.0).to());
        let rises = self.heads.get(&(tx.from, name)).is_none_or(|old| version > old.version);
        if rises {
            self.heads.insert((tx.from, name), Head { version, first_block, hash: Hash(hash.0) });
        }
        rises
    }

    pub fn read(&self, calldata: &[u8]) -> Vec<u8> {
        let [publisher, name] = words(calldata)[..] else { panic!("not a call of heads") };
        match self.heads.get(&(Address::from_word(publisher), name)) {
            Some(Head { version, first_block, hash }) => {
                let [version, first_block] =
                    [version, first_block].map(|number| U256::from(*number).to_be_bytes::<32>());
                [version, first_block, hash.0].concat()
            }
            None => vec![0; if self.deployed { 96 } else { 0 }],
        }
    }
}
