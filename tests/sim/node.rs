//! A JSON-RPC node in front of the model chain, with the ways in which real ones mislead.

use std::sync::Arc;
use std::time::Duration;

use alloy_consensus::transaction::SignerRecoverable;
use alloy_consensus::{Signed, Transaction, TxEip1559, TxEnvelope};
use alloy_eips::eip2718::Decodable2718;
use alloy_primitives::{Address, B256, Bytes, Signature, U64, U128, U256, keccak256};
use async_trait::async_trait;
use l1w_rpc::{Reply, Transport, TransportError};
use l1w_tests::pool_rules::floor_gas;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::chain::{Block, CHAIN_ID, Chain, GWEI, Tx, View};
use crate::world::{Fate, Shared};

/// Whose state a node gives, when it is asked for that of a block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WrongState {
    Latest,
    /// As `Latest`, and its counts include the pool.
    Pending,
    /// That of the block so many earlier.
    Behind(usize),
    /// The first block's, for all but the last two.
    EmptyIfOld,
    /// That of the last block that was reorganised out, if any.
    Orphaned,
}

impl WrongState {
    pub const ALL: [Self; 6] = [
        Self::Latest,
        Self::Pending,
        Self::Behind(3),
        Self::Behind(usize::MAX),
        Self::EmptyIfOld,
        Self::Orphaned,
    ];
}

#[derive(Clone, Default)]
pub struct NodeState {
    pub down: bool,
    pub retry_after: Option<Duration>,
    pub wrong_chain: bool,
    /// It has stopped following the chain, perhaps on a fork that has since died.
    pub frozen: Option<View>,
    pub frozen_bitcoin: Option<Vec<Arc<crate::bitcoin::Block>>>,
    pub no_receipts: bool,
    /// It still serves the receipts of blocks that were reorganised out.
    pub stale_receipts: bool,
    pub no_past_state: bool,
    pub wrong_state: Option<WrongState>,
    /// Transactions with this nonce are left out of blocks, and have no receipts.
    pub hidden_nonce: Option<u64>,
    pub estimates_without_floor: bool,
    pub refuses_estimates: bool,
    /// It says this to every transaction, and takes none.
    pub send_error: Option<&'static str>,
    pub calls: usize,
    /// With their transactions in full.
    pub blocks_served: usize,
}

pub struct ModelNode {
    pub world: Shared,
    pub index: usize,
}

#[async_trait]
impl Transport for ModelNode {
    fn name(&self) -> String {
        format!("node {}", self.index)
    }

    async fn post(&self, request: bytes::Bytes) -> Result<Reply, TransportError> {
        let request: Value = serde_json::from_slice(&request).unwrap();
        let method = request["method"].as_str().unwrap();
        let fate = self.world.travel(method).await;
        let answer = {
            let mut state = self.world.lock();
            state.nodes[self.index].calls += 1;
            state.nodes[self.index].blocks_served +=
                usize::from(method == "eth_getBlockByNumber" && request["params"][1] == true);
            let node = state.nodes[self.index].clone();
            if let Some(written) =
                state.batches_written.as_ref().filter(|_| method == "eth_sendRawTransaction")
            {
                let hash = hash_of(&parse::<Bytes>(&request["params"][0])).to_string();
                assert!(
                    written.contains(&hash),
                    "a signature left its process before it was stored"
                );
            }
            if node.retry_after.is_some() {
                return Ok(Reply { status: 429, retry_after: node.retry_after, body: Vec::new() });
            }
            if node.down || fate == Fate::Refused {
                return Err(TransportError::Unreachable);
            }
            match state.is_bitcoin {
                true => crate::bitcoin::serve(&mut state, &node, method, &request["params"]),
                false => match answer(&mut state.chain, &node, method, &request["params"]) {
                    Ok(result) => json!({"result": result}),
                    Err(message) => json!({"error": {"code": -32000, "message": message}}),
                },
            }
        };
        self.world.travel_back().await;
        match fate {
            Fate::AnswerLost => Err(TransportError::Unreachable),
            _ => Ok(Reply { status: 200, retry_after: None, body: answer.to_string().into() }),
        }
    }
}

fn parse<T: DeserializeOwned>(value: &Value) -> T {
    serde_json::from_value(value.clone()).unwrap()
}

fn answer(
    chain: &mut Chain,
    node: &NodeState,
    method: &str,
    params: &Value,
) -> Result<Value, &'static str> {
    chain.registry_was_misread |= method == "eth_call" && node.wrong_state.is_some();
    if method == "eth_sendRawTransaction" {
        node.send_error.map_or(Ok(()), Err)?;
        let raw: Bytes = parse(&params[0]);
        let hash = hash_of(&raw);
        // A sidecar is not covered by the hash, so it is checked each time.
        let known = chain.seen.iter().find(|tx| tx.hash == hash && tx.blobs.is_empty()).cloned();
        let tx = known.unwrap_or_else(|| decode(&raw));
        return chain.submit(tx.clone(), raw.len()).map(|()| json!(tx.hash));
    }
    let view = node.frozen.as_ref().unwrap_or(&chain.view);
    let block_at = |tag: &Value| match tag.as_str().unwrap() {
        "latest" | "pending" => view.blocks.last(),
        "finalized" => view.blocks.get(view.finalized),
        _ => view.blocks.get(parse::<U64>(tag).to::<usize>()),
    };
    let state = || {
        let block = block_at(&params[1]).ok_or("header not found")?;
        let is_old = block.number + 1 < view.head().number;
        Ok(match node.wrong_state {
            _ if node.no_past_state && is_old && method != "eth_call" => {
                return Err("missing trie node");
            }
            Some(WrongState::Latest | WrongState::Pending) => view.head(),
            Some(WrongState::Behind(by)) => {
                &view.blocks[(block.number as usize).saturating_sub(by)]
            }
            Some(WrongState::EmptyIfOld) if is_old => &view.blocks[0],
            Some(WrongState::Orphaned) => chain.orphans.last().unwrap_or(block),
            Some(WrongState::EmptyIfOld) | None => block,
        })
    };
    let account = || state().map(|block| block.account(parse(&params[0])));
    let is_shown = |tx: &&Arc<Tx>| Some(tx.body.nonce) != node.hidden_nonce;
    let receipt_json = |block: &Block, hash| {
        block.txs.iter().filter(is_shown).find(|tx| tx.hash == hash).and(receipt_json(block, hash))
    };
    Ok(match method {
        "eth_chainId" => json!(U64::from(CHAIN_ID + u64::from(node.wrong_chain))),
        "eth_blockNumber" => json!(U64::from(view.head().number)),
        "eth_maxPriorityFeePerGas" => json!(U128::from(GWEI / 10)),
        "eth_blobBaseFee" => json!(U128::from(chain.blob_fee)),
        "eth_getBalance" => json!(U128::from(account()?.balance)),
        "eth_getTransactionCount" => {
            let (address, mut nonce): (Address, _) = (parse(&params[0]), account()?.nonce);
            let counts_pool =
                params[1] == "pending" || node.wrong_state == Some(WrongState::Pending);
            while counts_pool && chain.pool.contains_key(&(address, nonce)) {
                nonce += 1;
            }
            json!(U64::from(nonce))
        }
        "eth_getCode" => json!("0x60"),
        "eth_call" => {
            let data: Bytes = parse(&params[0]["data"]);
            json!(Bytes::from(match parse::<Address>(&params[0]["to"]) {
                to if to == Address::with_last_byte(1) => ecrecover(&data),
                _ if data.starts_with(&keccak256("getOperatorFee(uint256)")[..4]) => vec![0; 32],
                to if to.0[0] == 0x42 => (U256::from_be_slice(&data[4..])
                    * U256::from(chain.l1_fee_per_byte))
                .to_be_bytes_vec(),
                _ => state()?.registry.read(&data),
            }))
        }
        "eth_estimateGas" if node.refuses_estimates => return Err("internal error"),
        "eth_estimateGas"
            if chain.calls_to_self_revert
                && params[0]["to"].as_str().map(str::to_lowercase)
                    == params[0]["from"].as_str().map(str::to_lowercase) =>
        {
            return Err("execution reverted");
        }
        "eth_estimateGas" if node.estimates_without_floor => json!(U64::from(21_000)),
        "eth_estimateGas" => match chain.extra_gas + floor_gas(&parse::<Bytes>(&params[0]["data"]))
        {
            gas if gas > chain.block_gas => return Err("gas required exceeds allowance"),
            gas => json!(U64::from(gas)),
        },
        "eth_getBlockByNumber" => {
            json!(block_at(&params[0]).map(|block| {
                let shown = block.txs.iter().filter(is_shown).map(|tx| (&tx.signed, tx.from));
                let txs = shown.chain(block.sponsor.iter().map(|tx| (tx, Address::ZERO)));
                block_json(block, txs, params[1] == true, chain.is_rollup)
            }))
        }
        "eth_getBlockReceipts" | "eth_getTransactionReceipt" if node.no_receipts => {
            return Err("transaction indexing is in progress");
        }
        "eth_getBlockReceipts" => json!(block_at(&params[0]).map(|block| {
            block.txs.iter().filter_map(|tx| receipt_json(block, tx.hash)).collect::<Vec<_>>()
        })),
        "eth_getTransactionReceipt" => {
            let orphans = chain.orphans.iter().filter(|_| node.stale_receipts);
            json!(
                orphans
                    .chain(view.blocks.iter().rev())
                    .find_map(|block| receipt_json(block, parse(&params[0])))
            )
        }
        _ => return Err("the method does not exist"),
    })
}

fn ecrecover(input: &[u8]) -> Vec<u8> {
    let [hash, v, r, s] =
        std::array::from_fn(|word| U256::from_be_slice(&input[32 * word..][..32]));
    let signer =
        Signature::new(r, s, v == U256::from(28)).recover_address_from_prehash(&hash.into());
    signer.map_or(Vec::new(), |signer| signer.into_word().to_vec())
}

fn hash_of(raw: &[u8]) -> B256 {
    *TxEnvelope::decode_2718_exact(raw).unwrap().tx_hash()
}

/// Real proofs take a fifth of a second for each blob, so here the commitment is a hash. That of a blob of
/// zeros is the real one.
pub fn prove_by_hash(blob: &[u8]) -> l1w_engine::Result<Vec<u8>> {
    let mut proofs = vec![0; l1w_engine::ports::PROOF_BYTES];
    match blob == [0; l1w_format::blobs::BLOB_BYTES] {
        true => proofs[0] = 0xC0,
        false => proofs[..32].copy_from_slice(&l1w_chain::Digest::of(blob).0),
    }
    Ok(proofs)
}

fn decode(raw: &[u8]) -> Arc<Tx> {
    let (signed, blobs): (TxEnvelope, _) = match TxEnvelope::decode_2718_exact(raw).unwrap() {
        TxEnvelope::Eip1559(signed) => (signed.into(), Vec::new()),
        TxEnvelope::Eip4844(signed) => {
            let (tx, signature, hash) = signed.into_parts();
            let sidecar = tx.sidecar().and_then(|it| it.as_eip7594()).expect("no cell proofs");
            assert_eq!(sidecar.cell_proofs.len(), 128 * sidecar.blobs.len());
            assert!(sidecar.versioned_hashes().eq(tx.tx().blob_versioned_hashes.iter().copied()));
            let commitments =
                sidecar.blobs.iter().map(|blob| prove_by_hash(&blob[..]).unwrap()[..48].to_vec());
            assert!(commitments.eq(sidecar.commitments.iter().map(|it| it.to_vec())));
            let blobs = sidecar.blobs.iter().map(|blob| blob.to_vec().into()).collect();
            (Signed::new_unchecked(tx.tx().clone(), signature, hash).into(), blobs)
        }
        _ => panic!("neither EIP-1559 nor EIP-4844"),
    };
    assert_eq!(signed.chain_id(), Some(CHAIN_ID));
    assert!(signed.signature().normalize_s().is_none(), "nodes refuse a high s");
    let body = TxEip1559 {
        chain_id: CHAIN_ID,
        nonce: signed.nonce(),
        gas_limit: signed.gas_limit(),
        max_fee_per_gas: signed.max_fee_per_gas(),
        max_priority_fee_per_gas: signed.priority_fee_or_price(),
        to: signed.kind(),
        value: signed.value(),
        input: signed.input().clone(),
        ..TxEip1559::default()
    };
    let (hash, from) = (*signed.tx_hash(), signed.recover_signer().unwrap());
    Arc::new(Tx { hash, from, body, signed, blobs, by_engine: true })
}

fn block_json<'a>(
    block: &Block,
    txs: impl Iterator<Item = (&'a TxEnvelope, Address)>,
    full: bool,
    is_rollup: bool,
) -> Value {
    let tx_json = |(signed, from): (&TxEnvelope, Address)| {
        let mut tx = if full { json!(signed) } else { return json!(signed.tx_hash()) };
        tx["from"] = json!(from);
        tx
    };
    let deposit = json!({"type": "0x7e", "hash": B256::ZERO, "from": Address::ZERO});
    let mut json = json!(block.header);
    json["hash"] = json!(block.hash);
    json["transactions"] = txs.map(tx_json).chain((full && is_rollup).then_some(deposit)).collect();
    json
}

fn receipt_json(block: &Block, hash: B256) -> Option<Value> {
    let position = block.txs.iter().position(|tx| tx.hash == hash)?;
    let (gas, price) = block.gas_and_price(&block.txs[position]);
    Some(json!({
        "transactionHash": hash, "transactionIndex": U64::from(position), "status": U64::from(!block.reverted.contains(&hash)),
        "blockNumber": U64::from(block.number), "blockHash": block.hash,
        "gasUsed": U64::from(gas), "effectiveGasPrice": U128::from(price),
        "blobGasUsed": U64::from(block.txs[position].blob_gas()), "blobGasPrice": U128::from(block.blob_fee),
        "l1Fee": U128::from(block.l1_fee(&block.txs[position])),
    }))
}
