//! A model of an Ethereum chain and its pool.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use alloy_consensus::proofs::calculate_transaction_root;
use alloy_consensus::{Header, SignableTransaction, Transaction, TxEip1559, TxEip7702, TxEnvelope};
use alloy_eips::eip7702::{Authorization, SignedAuthorization};
use alloy_primitives::{Address, B256, Signature, U256};
use l1w_tests::pool_rules::{self, floor_gas};

use crate::audit::Landed;
use crate::registry::Registry;
use crate::world::lane_key;

pub const CHAIN_ID: u64 = 1337;
pub const GWEI: u128 = 1_000_000_000;
pub const FINALITY_BLOCKS: usize = 2;

/// `finalized` moves `jump` blocks at a time, and is at least `lag` behind.
pub struct Finality {
    pub lag: usize,
    pub jump: usize,
    /// What the timestamps show. None where blocks are mined by hand.
    pub block_time: Option<Duration>,
}

pub struct Tx {
    pub hash: B256,
    pub from: Address,
    /// The fields that both sorts have.
    pub body: TxEip1559,
    /// Without a sidecar.
    pub signed: TxEnvelope,
    pub blobs: Vec<bytes::Bytes>,
    /// False for one that the key's holder made by other means.
    pub by_engine: bool,
}

impl Tx {
    pub fn blob_gas(&self) -> u64 {
        self.signed.blob_gas_used().unwrap_or(0)
    }

    pub fn worst_cost(&self) -> u128 {
        let for_blobs =
            u128::from(self.blob_gas()) * self.signed.max_fee_per_blob_gas().unwrap_or(0);
        u128::from(self.body.gas_limit) * self.body.max_fee_per_gas
            + for_blobs
            + self.body.value.to::<u128>()
    }

    pub fn is_frame(&self) -> bool {
        self.by_engine && self.body.to == self.from.into() && !self.body.input.is_empty()
    }
}

#[derive(Clone, Copy, Default)]
pub struct Account {
    pub nonce: u64,
    pub balance: u128,
}

pub struct Block {
    pub number: u64,
    pub hash: B256,
    pub header: Header,
    pub base_fee: u128,
    pub blob_fee: u128,
    pub txs: Vec<Arc<Tx>>,
    /// Another account's transaction, whose EIP-7702 authorizations take lanes' nonces. It comes last.
    pub sponsor: Option<TxEnvelope>,
    /// After the block.
    pub accounts: BTreeMap<Address, Account>,
    pub registry: Registry,
    pub reverted: Vec<B256>,
    l1_fee_per_byte: u128,
}

impl Block {
    pub fn gas_and_price(&self, tx: &Tx) -> (u64, u128) {
        (floor_gas(&tx.body.input), tx.body.effective_gas_price(Some(self.base_fee as u64)))
    }

    pub fn l1_fee(&self, tx: &Tx) -> u128 {
        self.l1_fee_per_byte * (tx.body.input.len() as u128 + 100)
    }

    pub fn fee(&self, tx: &Tx) -> u128 {
        let (gas, price) = self.gas_and_price(tx);
        u128::from(gas) * price + u128::from(tx.blob_gas()) * self.blob_fee + self.l1_fee(tx)
    }

    pub fn account(&self, address: Address) -> Account {
        self.accounts.get(&address).copied().unwrap_or_default()
    }
}

/// The chain as someone sees it.
#[derive(Clone)]
pub struct View {
    pub blocks: Vec<Arc<Block>>,
    pub finalized: usize,
}

impl View {
    pub fn head(&self) -> &Block {
        self.blocks.last().unwrap()
    }
}

pub struct Chain {
    pub view: View,
    /// Blocks that were reorganised out.
    pub orphans: Vec<Arc<Block>>,
    pub pool: BTreeMap<(Address, u64), Arc<Tx>>,
    /// Every transaction that has left a process. Any may come back.
    pub seen: Vec<Arc<Tx>>,
    pub finality: Finality,
    pub base_fee: u128,
    pub blob_fee: u128,
    /// Nodes answer blob transactions so, and no pool takes them.
    pub answer_to_blobs: Option<Result<(), &'static str>>,
    /// Pools take a transaction with more blobs than this, and no block does.
    pub max_mined_blobs: usize,
    /// The least tip that gets mined; nodes go on quoting their usual one.
    pub least_tip: u128,
    pub max_tx_bytes: usize,
    /// Pools take a transaction with more calldata than this, and no block does.
    pub max_mined_bytes: usize,
    /// The most that nodes let one transaction's gas cost, and how they word the refusal.
    pub max_tx_fee: Option<(u128, &'static str)>,
    pub block_gas: u64,
    /// The lanes' addresses are delegated to code that reverts.
    pub calls_to_self_revert: bool,
    pub l1_fee_per_byte: u128,
    /// What a fork has added to the gas that a transaction must offer.
    pub extra_gas: u64,
    /// Applied by the next block.
    pub new_balances: BTreeMap<Address, u128>,
    pub nonces_to_burn: Vec<Address>,
    /// Blocks hold a transaction of the chain's own type, so they cannot be checked against their headers.
    pub is_rollup: bool,
    pub registry_was_misread: bool,
    pub highest_nonce_ever: BTreeMap<Address, u64>,
    minted: u64,
}

impl Chain {
    pub fn new(accounts: BTreeMap<Address, Account>, has_l1_fee: bool) -> Self {
        let genesis = Block {
            number: 0,
            hash: B256::ZERO,
            header: Header { base_fee_per_gas: Some(GWEI as u64), ..Header::default() },
            base_fee: GWEI,
            blob_fee: 1,
            txs: Vec::new(),
            sponsor: None,
            accounts,
            registry: Registry::default(),
            reverted: Vec::new(),
            l1_fee_per_byte: 0,
        };
        Self {
            view: View { blocks: vec![Arc::new(genesis)], finalized: 0 },
            orphans: Vec::new(),
            pool: BTreeMap::new(),
            seen: Vec::new(),
            base_fee: GWEI,
            blob_fee: GWEI / 16,
            answer_to_blobs: None,
            max_mined_blobs: usize::MAX,
            finality: Finality { lag: FINALITY_BLOCKS, jump: 1, block_time: None },
            least_tip: 0,
            max_mined_bytes: usize::MAX,
            max_tx_fee: None,
            block_gas: 60_000_000,
            calls_to_self_revert: false,
            l1_fee_per_byte: if has_l1_fee { 16 * GWEI } else { 0 },
            extra_gas: 0,
            max_tx_bytes: pool_rules::MAX_TX_BYTES,
            new_balances: BTreeMap::new(),
            nonces_to_burn: Vec::new(),
            is_rollup: false,
            registry_was_misread: false,
            highest_nonce_ever: BTreeMap::new(),
            minted: 0,
        }
    }

    /// Different each time. Nobody checks the signatures of transactions that the engine did not send.
    fn mint_signature(&mut self) -> Signature {
        self.minted += 1;
        Signature::new(U256::from(self.minted), U256::ONE, false)
    }

    pub fn submit(&mut self, tx: Arc<Tx>, size: usize) -> Result<(), &'static str> {
        if let Some(answer) = self.answer_to_blobs.filter(|_| !tx.blobs.is_empty()) {
            return answer;
        }
        pool_rules::check_alone(&tx.signed, size, self.max_tx_bytes)?;
        if tx.body.gas_limit < floor_gas(&tx.body.input) + self.extra_gas {
            return Err("intrinsic gas too low");
        }
        if tx.body.gas_limit > self.block_gas {
            return Err("exceeds block gas limit");
        }
        let fee = u128::from(tx.body.gas_limit) * tx.body.max_fee_per_gas;
        self.max_tx_fee.filter(|(most, _)| fee > *most).map_or(Ok(()), |(_, words)| Err(words))?;
        if self.seen.iter().all(|seen| seen.hash != tx.hash) {
            self.seen.push(tx.clone());
        }
        let account = self.view.head().account(tx.from);
        if tx.body.nonce < account.nonce {
            return Err("nonce too low");
        }
        if account.balance < tx.worst_cost() {
            return Err("insufficient funds for gas * price + value");
        }
        let old = self.pool.get(&(tx.from, tx.body.nonce));
        old.is_none_or(|old| old.hash != tx.hash).ok_or("already known")?;
        let pooled = self.pool.range((tx.from, account.nonce)..=(tx.from, u64::MAX));
        pool_rules::check_beside(
            &Vec::from_iter(pooled.map(|(_, it)| &it.signed)),
            account.nonce,
            &tx.signed,
        )?;
        old.map_or(Ok(()), |old| pool_rules::check_replacement(&old.signed, &tx.signed))?;
        self.pool.insert((tx.from, tx.body.nonce), tx);
        Ok(())
    }

    /// It reaches the pool by no node's rules, and pushes out its sender's transactions of the other sort.
    pub fn force_into_pool(&mut self, tx: Arc<Tx>) {
        self.pool.retain(|(from, _), other| {
            *from != tx.from || other.blobs.is_empty() == tx.blobs.is_empty()
        });
        self.pool.insert((tx.from, tx.body.nonce), tx);
    }

    /// The key's holder sends a transaction of their own, which wins the next nonce.
    pub fn send_foreign(&mut self, from: Address, input: Vec<u8>) {
        let nonce = self.view.head().account(from).nonce;
        let body = TxEip1559 {
            nonce,
            gas_limit: floor_gas(&input),
            max_fee_per_gas: 1000 * GWEI,
            max_priority_fee_per_gas: 2 * GWEI,
            to: from.into(),
            input: input.into(),
            ..TxEip1559::default()
        };
        let signed = TxEnvelope::from(body.clone().into_signed(self.mint_signature()));
        let tx = Arc::new(Tx {
            hash: *signed.tx_hash(),
            from,
            body,
            signed,
            blobs: Vec::new(),
            by_engine: false,
        });
        self.seen.push(tx.clone());
        self.force_into_pool(tx);
    }

    pub fn mine(&mut self, include_pool: bool) {
        let mut accounts = self.view.head().accounts.clone();
        for (address, balance) in std::mem::take(&mut self.new_balances) {
            accounts.entry(address).or_default().balance = balance;
        }
        let mut authorizations = Vec::new();
        for address in std::mem::take(&mut self.nonces_to_burn) {
            let account = accounts.entry(address).or_default();
            authorizations.push(authorization(address, account.nonce));
            account.nonce += 1;
        }
        let signature = self.mint_signature();
        let sponsor = (!authorizations.is_empty()).then(|| {
            let tx = TxEip7702 { authorization_list: authorizations, ..TxEip7702::default() };
            TxEnvelope::from(tx.into_signed(signature))
        });
        let number = self.view.head().number + 1;
        let header = Header {
            number,
            parent_hash: self.view.head().hash,
            base_fee_per_gas: Some(self.base_fee as u64),
            timestamp: (self.finality.block_time.unwrap_or_default() * number as u32).as_secs(),
            // So that no block of a fork equals one that it replaces.
            nonce: self.minted.into(),
            gas_limit: self.block_gas,
            ..Header::default()
        };
        let mut block = Block {
            number,
            hash: B256::ZERO,
            header,
            base_fee: self.base_fee,
            blob_fee: self.blob_fee,
            txs: Vec::new(),
            sponsor,
            accounts,
            registry: self.view.head().registry.clone(),
            reverted: Vec::new(),
            l1_fee_per_byte: self.l1_fee_per_byte,
        };
        for tx in self.pool.values().filter(|_| include_pool) {
            let account = block.account(tx.from);
            let tip = tx.body.effective_tip_per_gas(self.base_fee as u64);
            if tx.body.nonce == account.nonce
                && tip >= Some(self.least_tip)
                && account.balance >= tx.worst_cost() + block.l1_fee(tx)
                && tx.body.input.len() <= self.max_mined_bytes
                && tx.blobs.len() <= self.max_mined_blobs
                && tx.signed.max_fee_per_blob_gas().is_none_or(|fee| fee >= self.blob_fee)
            {
                let balance = account.balance - block.fee(tx) - tx.body.value.to::<u128>();
                block.accounts.insert(tx.from, Account { nonce: account.nonce + 1, balance });
                block.txs.push(tx.clone());
                if !block.registry.execute(tx, self.registry_was_misread) {
                    block.reverted.push(tx.hash);
                }
            }
        }
        let signed = block.txs.iter().map(|tx| &tx.signed).chain(&block.sponsor).cloned();
        block.header.transactions_root = calculate_transaction_root(&Vec::from_iter(signed));
        block.hash = block.header.hash_slow();
        self.pool.retain(|(from, nonce), _| *nonce >= block.account(*from).nonce);
        for (address, account) in &block.accounts {
            let highest = self.highest_nonce_ever.entry(*address).or_default();
            *highest = account.nonce.max(*highest);
        }
        self.view.blocks.push(Arc::new(block));
        let Finality { lag, jump, .. } = self.finality;
        self.view.finalized =
            self.view.finalized.max((number as usize).saturating_sub(lag) / jump * jump);
    }

    /// Drops up to `depth` blocks that are not final. Their transactions go nowhere.
    pub fn reorganise(&mut self, depth: usize) {
        let keep = self.view.blocks.len().saturating_sub(depth).max(self.view.finalized + 1);
        self.orphans.extend(self.view.blocks.split_off(keep));
    }

    pub fn frames(&self) -> Vec<Landed> {
        let placed = self.view.blocks.iter().flat_map(|block| {
            (0..).zip(&block.txs).map(|(position, tx)| (block.number, position, tx))
        });
        let landed =
            placed.filter(|(_, _, tx)| tx.is_frame()).map(|(block, position, tx)| Landed {
                place: l1w_format::Place { block, position },
                sender: tx.from.to_string(),
                hash: tx.hash.to_string(),
                frame: tx.body.input.0.clone(),
                blobs: tx.blobs.clone(),
            });
        landed.collect()
    }

    pub fn mined(&self) -> impl Iterator<Item = (&Block, &Tx)> {
        self.view.blocks.iter().flat_map(|block| block.txs.iter().map(move |tx| (&**block, &**tx)))
    }
}

fn authorization(signer: Address, nonce: u64) -> SignedAuthorization {
    let key = (0..).map(lane_key).find(|key| Address::from_private_key(key) == signer).unwrap();
    let unsigned = Authorization { chain_id: Default::default(), address: Address::ZERO, nonce };
    let signature = key.sign_prehash_recoverable(&unsigned.signature_hash()[..]).unwrap();
    unsigned.into_signed(signature.into())
}
