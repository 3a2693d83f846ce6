//! The chain and its pool, with Core's relay rules and Core's own script verifier.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bitcoin::absolute::LockTime;
use bitcoin::block::{Header, Version};
use bitcoin::hashes::Hash;
use bitcoin::script::Instruction;
use bitcoin::{
    Amount, BlockHash, CompactTarget, OutPoint, ScriptBuf, Transaction, TxIn, TxMerkleNode, TxOut,
    Txid, Witness, WitnessCommitment,
};

use crate::audit::Landed;
use crate::world::lane_key;

pub const CONFIRMATIONS: u64 = 3;
const INCREMENT: u64 = 100;

pub type Refusal = (i64, &'static str);
type Coins = BTreeMap<OutPoint, (TxOut, u64)>;

pub struct Tx {
    pub id: Txid,
    pub body: Transaction,
    pub spent: Vec<TxOut>,
    /// False for a top-up, or for one that the key's holder made by other means.
    pub by_engine: bool,
}

pub struct Block {
    pub raw: bitcoin::Block,
    pub txs: Vec<Arc<Tx>>,
    /// After the block, each with its height.
    pub coins: Coins,
}

#[derive(Default)]
pub struct Chain {
    pub blocks: Vec<Arc<Block>>,
    pub finalized: usize,
    /// Parents come before their children.
    pub pool: Vec<Arc<Tx>>,
    /// Every transaction that has left a process. Any may come back.
    pub seen: Vec<Arc<Tx>>,
    /// In satoshis for 1,000 vbytes: what nodes quote, the least that pools take, and the least that is mined.
    pub quote: u64,
    pub pool_floor: u64,
    pub mined_floor: u64,
    pub op_return_bytes: usize,
    /// Pools refuse every OP_RETURN, whatever they say of themselves.
    pub refuses_op_return: bool,
    pub max_vbytes: usize,
    /// Miners leave out every transaction that reveals a script.
    pub shuns_reveals: bool,
    outputs: BTreeMap<OutPoint, TxOut>,
    minted: u32,
}

pub fn script_of(lane: usize) -> ScriptBuf {
    let key =
        bitcoin::CompressedPublicKey::from_slice(&lane_key(lane).verifying_key().to_sec1_bytes());
    ScriptBuf::new_p2wpkh(&key.unwrap().wpubkey_hash())
}

impl Tx {
    pub fn fee(&self) -> u64 {
        let sum =
            |outputs: &[TxOut]| outputs.iter().map(|output| output.value.to_sat()).sum::<u64>();
        sum(&self.spent).saturating_sub(sum(&self.body.output))
    }

    pub fn inputs(&self) -> impl Iterator<Item = OutPoint> {
        self.body.input.iter().map(|input| input.previous_output)
    }

    pub fn frame(&self) -> Vec<u8> {
        l1w_tests::bitcoind::frame_in(&self.body)
    }

    fn applied_to(&self, coins: &mut Coins, height: u64) -> bool {
        let is_valid = self.spent.is_empty() || self.inputs().all(|coin| coins.contains_key(&coin));
        if is_valid {
            self.inputs().for_each(|coin| drop(coins.remove(&coin)));
            let made = (0..)
                .zip(&self.body.output)
                .filter(|(_, output)| !output.script_pubkey.is_op_return());
            coins.extend(
                made.map(|(vout, output)| (OutPoint::new(self.id, vout), (output.clone(), height))),
            );
        }
        is_valid
    }
}

fn rate<'a>(txs: impl IntoIterator<Item = &'a Arc<Tx>>) -> u64 {
    let (fee, size) = txs
        .into_iter()
        .fold((0, 0), |(fee, size), tx| (fee + tx.fee(), size + tx.body.vsize() as u64));
    fee * 1_000 / size
}

fn transaction(input: Vec<TxIn>, output: Vec<TxOut>) -> Transaction {
    Transaction {
        version: bitcoin::transaction::Version::TWO,
        lock_time: LockTime::ZERO,
        input,
        output,
    }
}

impl Chain {
    pub fn new(lanes: usize) -> Self {
        let mut chain = Self {
            quote: 2_000,
            pool_floor: 100,
            op_return_bytes: 100_000,
            max_vbytes: 100_000,
            ..Self::default()
        };
        chain.mine(true);
        (0..lanes).for_each(|lane| chain.top_up(lane, 100_000_000));
        (0..CONFIRMATIONS).for_each(|_| chain.mine(true));
        chain
    }

    pub fn coins(&self) -> &Coins {
        &self.blocks.last().unwrap().coins
    }

    pub fn coins_with_pool(&self) -> Coins {
        let mut coins = self.coins().clone();
        self.pool.iter().for_each(|tx| assert!(tx.applied_to(&mut coins, 0)));
        coins
    }

    fn describe(&mut self, body: Transaction, by_engine: bool) -> Arc<Tx> {
        let id = body.compute_txid();
        self.outputs.extend(
            (0..).zip(&body.output).map(|(vout, output)| (OutPoint::new(id, vout), output.clone())),
        );
        let spent = body
            .input
            .iter()
            .filter_map(|input| self.outputs.get(&input.previous_output).cloned())
            .collect();
        Arc::new(Tx { id, body, spent, by_engine })
    }

    pub fn top_up(&mut self, lane: usize, satoshis: u64) {
        self.minted += 1;
        let input = TxIn {
            previous_output: OutPoint::new(Txid::from_byte_array([1; 32]), self.minted),
            ..TxIn::default()
        };
        let output = TxOut { value: Amount::from_sat(satoshis), script_pubkey: script_of(lane) };
        let tx = self.describe(transaction(vec![input], vec![output]), false);
        self.pool.push(tx);
    }

    /// The key's holder takes a coin elsewhere, whatever in the pool spends it.
    pub fn spend_elsewhere(&mut self, lane: usize, coin: OutPoint) {
        let witness =
            Witness::from_slice(&[&[1][..], &lane_key(lane).verifying_key().to_sec1_bytes()]);
        let output = TxOut { value: self.outputs[&coin].value, script_pubkey: script_of(9) };
        let tx = self.describe(
            transaction(
                vec![TxIn { previous_output: coin, witness, ..TxIn::default() }],
                vec![output],
            ),
            false,
        );
        self.force(tx);
    }

    /// Puts a transaction in the pool if it is valid, whatever it pays.
    pub fn force(&mut self, tx: Arc<Tx>) {
        let before = self.pool.clone();
        self.pool.retain(|other| other.inputs().all(|coin| tx.inputs().all(|own| own != coin)));
        self.pool.push(tx.clone());
        self.drop_the_invalid();
        if self.pool.last().is_none_or(|last| last.id != tx.id) {
            self.pool = before;
        }
    }

    pub fn drop_the_invalid(&mut self) {
        let mut coins = self.coins().clone();
        self.pool.retain(|tx| tx.applied_to(&mut coins, 0));
    }

    fn check_form(&self, body: &Transaction) -> Result<(), Refusal> {
        assert!(
            body.weight().to_wu() <= 400_000 && body.base_size() >= 65,
            "no node would relay this size"
        );
        for output in &body.output {
            assert!(output.value >= output.script_pubkey.minimal_non_dust(), "dust");
            if output.script_pubkey.is_op_return()
                && (self.refuses_op_return || output.script_pubkey.len() > self.op_return_bytes)
            {
                return Err((-26, "datacarrier"));
            }
        }
        (body.vsize() <= self.max_vbytes).ok_or((-26, "tx-size"))
    }

    fn verify(tx: &Tx) {
        let bytes = bitcoin::consensus::serialize(&tx.body);
        for (place, (input, coin)) in tx.body.input.iter().zip(&tx.spent).enumerate() {
            bitcoinconsensus::verify(
                coin.script_pubkey.as_bytes(),
                coin.value.to_sat(),
                &bytes,
                None,
                place,
            )
            .expect("Core refuses a script");
            // What only the relay rules demand.
            let signature =
                bitcoin::ecdsa::Signature::from_slice(&input.witness[0]).unwrap().signature;
            let mut low = signature;
            low.normalize_s();
            assert_eq!(low, signature, "a high s");
            if coin.script_pubkey.is_p2wsh() {
                let script = input.witness.witness_script().unwrap();
                assert!(
                    script.len() <= 3_600
                        && script.instructions_minimal().all(|step| matches!(
                            step,
                            Ok(Instruction::PushBytes(_) | Instruction::Op(_))
                        ))
                );
            }
        }
    }

    /// Several are judged together, as a package.
    pub fn submit(&mut self, bodies: Vec<Transaction>) -> Result<(), Refusal> {
        bodies.iter().try_for_each(|body| self.check_form(body))?;
        let mut txs = Vec::new();
        for body in bodies {
            let tx = self.describe(body, true);
            if tx.spent.len() == tx.body.input.len()
                && self.seen.iter().all(|seen| seen.id != tx.id)
            {
                Self::verify(&tx);
                self.seen.push(tx.clone());
            }
            if self.coins().keys().any(|coin| coin.txid == tx.id) {
                return Err((-27, "Transaction outputs already in utxo set"));
            }
            txs.extend(self.pool.iter().all(|pooled| pooled.id != tx.id).then_some(tx));
        }
        if txs.is_empty() {
            return Ok(());
        }
        let before = self.pool.clone();
        let mut outcome = Ok(());
        for tx in &txs {
            if tx.spent.len() == tx.body.input.len() {
                self.force(tx.clone());
            }
            if self.pool.last().is_none_or(|last| last.id != tx.id) {
                outcome = Err((-25, "bad-txns-inputs-missingorspent"));
            }
        }
        let replaced: Vec<_> =
            before.iter().filter(|old| self.pool.iter().all(|kept| kept.id != old.id)).collect();
        let (fee, size) = (
            txs.iter().map(|tx| tx.fee()).sum::<u64>(),
            txs.iter().map(|tx| tx.body.vsize() as u64).sum::<u64>(),
        );
        let owed =
            replaced.iter().map(|old| old.fee()).sum::<u64>() + (size * INCREMENT).div_ceil(1_000);
        if outcome.is_ok() && rate(&txs) < self.pool_floor {
            outcome = Err((-26, "mempool min fee not met"));
        } else if outcome.is_ok()
            && !replaced.is_empty()
            && (fee < owed || rate(&txs) <= rate(replaced))
        {
            outcome = Err((-26, "insufficient fee, rejecting replacement"));
        }
        if outcome.is_err() {
            self.pool = before;
        }
        let cluster = txs.iter().chain(txs.iter().flat_map(|tx| self.parents(tx)));
        assert!(
            cluster
                .map(|tx| (tx.id, tx.body.vsize()))
                .collect::<BTreeMap<_, _>>()
                .values()
                .sum::<usize>()
                <= 101_000
        );
        outcome
    }

    fn parents<'a>(&'a self, tx: &'a Tx) -> impl Iterator<Item = &'a Arc<Tx>> {
        self.pool.iter().filter(|parent| tx.inputs().any(|coin| coin.txid == parent.id))
    }

    pub fn mine(&mut self, include_pool: bool) {
        let mut chosen = BTreeSet::new();
        for tx in self.pool.iter().filter(|_| include_pool) {
            let is_shunned =
                self.shuns_reveals && tx.spent.iter().any(|coin| coin.script_pubkey.is_p2wsh());
            let family: Vec<_> = self
                .parents(tx)
                .filter(|parent| !chosen.contains(&parent.id))
                .chain([tx])
                .collect();
            if !tx.by_engine || (!is_shunned && rate(family.clone()) >= self.mined_floor) {
                chosen.extend(family.iter().map(|tx| tx.id));
            }
        }
        let (height, last) = (self.blocks.len() as u64, self.blocks.last());
        let mut coins = last.map(|last| last.coins.clone()).unwrap_or_default();
        let txs: Vec<_> = self
            .pool
            .iter()
            .filter(|tx| chosen.contains(&tx.id) && tx.applied_to(&mut coins, height))
            .cloned()
            .collect();

        self.minted += 1;
        let reward = TxIn { witness: Witness::from_slice(&[[0; 32]]), ..TxIn::default() };
        let header = Header {
            version: Version::TWO,
            prev_blockhash: last.map_or(BlockHash::all_zeros(), |last| last.raw.block_hash()),
            merkle_root: TxMerkleNode::all_zeros(),
            time: 1_800_000_000,
            bits: CompactTarget::default(),
            nonce: self.minted,
        };
        let txdata = [transaction(vec![reward], Vec::new())]
            .into_iter()
            .chain(txs.iter().map(|tx| tx.body.clone()));
        let mut raw = bitcoin::Block { header, txdata: txdata.collect() };
        let commitment: WitnessCommitment =
            bitcoin::Block::compute_witness_commitment(&raw.witness_root().unwrap(), &[0; 32]);
        let script_pubkey =
            [&[0x6A, 0x24, 0xAA, 0x21, 0xA9, 0xED], &commitment[..]].concat().into();
        raw.txdata[0].output.push(TxOut { value: Amount::ZERO, script_pubkey });
        raw.header.merkle_root = raw.compute_merkle_root().unwrap();

        self.pool.retain(|pooled| txs.iter().all(|tx| tx.id != pooled.id));
        self.blocks.push(Arc::new(Block { raw, txs, coins }));
        self.drop_the_invalid();
        self.finalized =
            self.finalized.max(self.blocks.len().saturating_sub(CONFIRMATIONS as usize));
    }

    /// Drops up to `depth` blocks that are not final. Their transactions go nowhere.
    pub fn reorganise(&mut self, depth: usize) {
        self.blocks.truncate(self.blocks.len().saturating_sub(depth).max(self.finalized + 1));
        self.drop_the_invalid();
    }

    pub fn mined(&self) -> impl Iterator<Item = &Arc<Tx>> {
        self.blocks.iter().flat_map(|block| &block.txs)
    }

    pub fn frames(&self) -> Vec<Landed> {
        let placed = (0..).zip(&self.blocks).flat_map(|(block, held)| {
            (1..).zip(&held.txs).map(move |(position, tx)| (block, position, tx))
        });
        let landed = placed.filter(|(_, _, tx)| tx.by_engine).map(|(block, position, tx)| Landed {
            blobs: Vec::new(),
            place: l1w_format::Place { block, position },
            sender: tx.spent.last().unwrap().script_pubkey.to_string(),
            hash: tx.id.to_string(),
            frame: tx.frame().into(),
        });
        landed.filter(|landed| !landed.frame.is_empty()).collect()
    }

    /// Fees, and what lies in scripts that can no longer be spent.
    pub fn paid(&self, lane: usize) -> u128 {
        self.paid_for(lane, |_, _| true)
    }

    /// As `paid`, for those of the transactions, by their block, that count.
    pub fn paid_for(&self, lane: usize, counts: impl Fn(u64, &Tx) -> bool) -> u128 {
        let (script, blocks) = (script_of(lane), (0..).zip(&self.blocks));
        let mined = blocks.flat_map(|(height, block)| block.txs.iter().map(move |tx| (height, tx)));
        let own = mined.filter(|(height, tx)| {
            tx.by_engine && tx.spent.last().unwrap().script_pubkey == script && counts(*height, tx)
        });
        let own: Vec<_> = own.map(|(_, tx)| tx).collect();
        let in_scripts = self.coins().iter().filter(|(coin, (output, _))| {
            output.script_pubkey.is_p2wsh() && own.iter().any(|tx| tx.id == coin.txid)
        });
        u128::from(
            own.iter().map(|tx| tx.fee()).sum::<u64>()
                + in_scripts.map(|(_, (output, _))| output.value.to_sat()).sum::<u64>(),
        )
    }

    pub fn coins_in_scripts(&self) -> usize {
        self.coins().values().filter(|(output, _)| output.script_pubkey.is_p2wsh()).count()
    }

    pub fn check_prices(&self, fee_cap: u128) {
        for tx in self.seen.iter().filter(|tx| tx.by_engine) {
            let commit = self.seen.iter().filter(|parent| {
                tx.spent[0].script_pubkey.is_p2wsh()
                    && tx.inputs().any(|coin| coin.txid == parent.id)
            });
            // Signatures come out a little shorter than they were priced.
            assert!(
                u128::from(rate(commit.chain([tx]))) <= fee_cap + fee_cap / 50,
                "a fee is above the cap"
            );
        }
    }

    /// Whether a miner who has every transaction ever sent could still add a frame.
    pub fn a_frame_could_land(&self) -> bool {
        self.seen.iter().filter(|tx| !tx.frame().is_empty()).any(|tx| {
            let mut coins = self.blocks[self.finalized].coins.clone();
            let parent = self.seen.iter().find(|parent| {
                tx.spent[0].script_pubkey.is_p2wsh()
                    && tx.inputs().any(|coin| coin.txid == parent.id)
            });
            parent.map(|parent| parent.applied_to(&mut coins, 0));
            tx.applied_to(&mut coins, 0)
        })
    }

    pub fn disturb(&mut self, lane: usize, random: &mut fastrand::Rng) {
        match random.usize(..14) {
            0 => self.pool.clear(),
            1..=3 => self.reorganise(random.usize(1..=2)),
            4 => {
                let own = self
                    .coins()
                    .iter()
                    .filter(|(_, (output, _))| output.script_pubkey == script_of(lane));
                if let Some(coin) = random.choice(Vec::from_iter(own.map(|(coin, _)| *coin))) {
                    self.spend_elsewhere(lane, coin);
                }
            }
            5 | 6 => self.top_up(lane, [400, 3_000, 40_000, 50_000_000][random.usize(..4)]),
            7 => self.quote = [150, 2_000, 6_000, 60_000][random.usize(..4)],
            8 => self.mined_floor = [0, 3_500][random.usize(..2)],
            9 => {
                self.pool_floor = [100, 3_000][random.usize(..2)];
                self.pool.clear();
            }
            10 => self.shuns_reveals = random.bool(),
            11 => self.op_return_bytes = [83, 100_000][random.usize(..2)],
            // A transaction that was evicted or replaced turns up at a miner after all.
            _ => random.choice(&self.seen).cloned().into_iter().for_each(|tx| self.force(tx)),
        }
    }

    pub fn heal(&mut self, lanes: usize) {
        (self.quote, self.pool_floor, self.mined_floor, self.shuns_reveals) =
            (2_000, 100, 0, false);
        (0..lanes).for_each(|lane| self.top_up(lane, 100_000_000));
    }
}
