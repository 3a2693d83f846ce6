//! What a block holds for one address.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, PoisonError};

use bitcoin::sighash::EcdsaSighashType;
use bitcoin::{BlockHash, OutPoint, Script, ScriptBuf, Transaction, TxIn};
use l1w_chain::{Address, Call, Carrier, Cost, Digest, Hash, Inclusion, Result, SentTx};
use l1w_format::Place;
use l1w_rpc::NodeResult;
use l1w_sender::{Coin, FinalSpend};

use crate::carrier::{carrier_of, data_in};
use crate::node::{Node, inconsistent};
use crate::units::script_of;

/// The blocks that are not final, for each of a few lanes.
const BLOCKS_KEPT: usize = 64;
/// A miner's reward can be spent so many blocks later.
pub const MATURITY: u64 = 100;

/// An address and its script.
pub struct Owner<'a>(pub &'a Address, ScriptBuf);

impl<'a> Owner<'a> {
    pub fn new(address: &'a Address) -> Result<Self> {
        Ok(Self(address, script_of(address)?))
    }
}

/// A transaction that pays the address, or spends from it.
pub struct Involved {
    pub hash: Hash,
    pub place: Place,
    /// The coins of the address that it spends, and those that it makes.
    pub spent: Vec<String>,
    pub made: Vec<Coin>,
    /// Present if the address signed all of it.
    call: Option<Call>,
    cost: Cost,
    carrier: Carrier,
}

pub struct Seen {
    pub hash: BlockHash,
    pub parent: BlockHash,
    pub bytes: usize,
    pub involved: Vec<Involved>,
}

impl Involved {
    /// One that the address did not sign whole has no call, and so no frame.
    pub fn sent(&self) -> Option<SentTx> {
        (!self.spent.is_empty()).then(|| SentTx {
            hash: self.hash.clone(),
            nonce: 0,
            place: self.place,
            call: self.call.clone(),
            blobs: Vec::new(),
        })
    }

    pub fn as_final_spend(&self, sender: &Address) -> FinalSpend<'_> {
        let frame = self.sent().and_then(|sent| sent.frame(sender).map(|frame| Digest::of(frame)));
        FinalSpend {
            hash: &self.hash,
            place: self.place,
            spent: &self.spent,
            made: &self.made,
            frame,
        }
    }

    pub fn inclusion(&self, block: &Seen) -> Inclusion {
        let (tx_hash, block_hash) = (self.hash.clone(), Hash(block.hash.to_string()));
        Inclusion {
            tx_hash,
            block: self.place.block,
            block_hash,
            position: self.place.position,
            cost: self.cost,
            succeeded: true,
            carrier: Some(self.carrier),
        }
    }
}

impl Seen {
    pub fn at(&self, place: Place) -> Option<&Involved> {
        self.involved.iter().find(|tx| tx.place == place)
    }
}

/// The address's script, if the witness looks like one of a key's hash. Only the coin proves it.
pub fn claimed_script(input: &TxIn) -> Option<ScriptBuf> {
    let key = input.witness.nth(1).filter(|key| input.witness.len() == 2 && key.len() == 33)?;
    Some(ScriptBuf::new_p2wpkh(&bitcoin::hashes::Hash::hash(key)))
}

#[derive(Default)]
pub struct Blocks(Mutex<VecDeque<(Address, Arc<Seen>)>>);

impl Blocks {
    pub async fn read(&self, node: &Node, owner: &Owner<'_>, height: u64) -> NodeResult<Arc<Seen>> {
        let kept = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let hash = node
            .block_hash(height)
            .await?
            .ok_or_else(|| inconsistent(format!("it lacks block {height}")))?;
        if let Some((_, seen)) =
            kept().iter().find(|(address, seen)| address == owner.0 && seen.hash == hash)
        {
            return Ok(seen.clone());
        }
        let block = node.block(hash).await?;
        let mut seen = Seen {
            hash,
            parent: block.header.prev_blockhash,
            bytes: block.total_size(),
            involved: Vec::new(),
        };
        for (position, tx) in (0..).zip(&block.txdata) {
            seen.involved
                .extend(involved(node, owner, tx, hash, Place { block: height, position }).await?);
        }
        let (seen, mut kept) = (Arc::new(seen), kept());
        kept.push_front((owner.0.clone(), seen.clone()));
        kept.truncate(BLOCKS_KEPT);
        Ok(seen)
    }
}

async fn involved(
    node: &Node,
    Owner(address, script): &Owner<'_>,
    tx: &Transaction,
    block: BlockHash,
    place: Place,
) -> NodeResult<Option<Involved>> {
    let may_spend = !tx.is_coinbase()
        && tx.input.iter().any(|input| claimed_script(input).as_ref() == Some(script));
    if !may_spend && tx.output.iter().all(|output| output.script_pubkey != *script) {
        return Ok(None);
    }
    let txid = tx.compute_txid();
    let (fee, coins) =
        if may_spend { node.spent_by(txid, block).await? } else { Default::default() };
    let own: Vec<_> = tx
        .input
        .iter()
        .zip(&coins)
        .filter(|(_, coin)| *coin == script)
        .map(|(input, _)| input)
        .collect();
    let signs_all = |input: &&TxIn| {
        input.witness.nth(0).and_then(<[u8]>::last) == Some(&(EcdsaSighashType::All as u8))
    };
    let call = own.iter().any(signs_all).then(|| call_of(tx, &coins, address, script));

    let from_block = match tx.output.first() {
        _ if tx.is_coinbase() => place.block + MATURITY,
        // A commit's change is spent by a reveal that was signed before either was mined.
        Some(first) if first.script_pubkey.is_p2wsh() && !own.is_empty() => 0,
        _ => place.block,
    };
    let paid = (0..).zip(&tx.output).filter(|(_, output)| output.script_pubkey == *script);
    let made = paid.map(|(vout, output)| Coin {
        id: OutPoint::new(txid, vout).to_string(),
        value: output.value.to_sat().into(),
        from_block,
    });
    Ok(Some(Involved {
        hash: Hash(txid.to_string()),
        place,
        spent: own.iter().map(|input| input.previous_output.to_string()).collect(),
        made: made.collect(),
        call,
        cost: Cost { gas: tx.vsize() as u64, blob_gas: 0, fee },
        carrier: carrier_of(tx),
    }))
}

fn call_of(tx: &Transaction, coins: &[ScriptBuf], address: &Address, script: &Script) -> Call {
    let data = data_in(tx, coins);
    let elsewhere =
        tx.output.iter().find(|output| data.is_empty() && output.script_pubkey != *script);
    let network = [bitcoin::Network::Bitcoin, bitcoin::Network::Signet, bitcoin::Network::Regtest];
    let network = network
        .into_iter()
        .find(|network| crate::parse_address(&address.0, Some(*network)).is_ok());
    let payee = elsewhere.zip(network).and_then(|(output, network)| {
        bitcoin::Address::from_script(&output.script_pubkey, network).ok()
    });
    Call {
        to: payee.map_or(address.clone(), |payee| Address(payee.to_string())),
        value: elsewhere.map_or(0, |output| output.value.to_sat().into()),
        data: data.into(),
    }
}
