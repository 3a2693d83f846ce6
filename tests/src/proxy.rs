//! Stands in front of a development node, enforces geth's pool rules, and injects faults.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use alloy_consensus::transaction::SignerRecoverable;
use alloy_consensus::{Transaction, TxEnvelope};
use alloy_eips::eip2718::Decodable2718;
use alloy_primitives::{Address, B256, Bytes, U64, U256};
use axum::extract::{DefaultBodyLimit, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::{Json, Router};
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::plan::Plan;
use crate::pool_rules::{MAX_TX_BYTES, check_alone, check_beside, check_replacement};
use crate::server::Server;

#[derive(Default)]
pub struct Controls {
    pub plan: Plan,
    /// A lower tip than this is refused, in these words.
    pub least_tip: Option<(u128, &'static str)>,
    /// Estimates are by that fork's rule.
    pub is_glamsterdam: bool,
    /// What an OP Stack chain's operator charges for each transaction. Its L1 fee is zero.
    pub operator_fee: Option<u128>,
    /// Quoted in place of the node's.
    pub blob_fee: Option<u128>,
    /// The quoted blob fee is a sixteenth of the base fee.
    pub is_blob_fee_at_floor: bool,
    /// Plain transactions are refused, as if the pool held a blob transaction of their sender.
    pub is_reserved_for_blobs: bool,
    /// Leaves the pool's rules to the node.
    pub lenient: bool,
    /// Transactions of more bytes than this are refused, in these words.
    pub refuses_over: Option<(usize, &'static str)>,
    /// Transactions of more bytes than this get their hash for an answer, and go no further.
    pub swallows_over: Option<usize>,
    /// For a node that calls every block final.
    pub finality_lag: Option<u64>,
    /// So many transactions reach the node, and their answers are lost.
    pub answers_to_drop: usize,
    /// Requests hang, as they do when a machine is gone.
    pub dead: bool,
    /// Left out of every block.
    pub hidden_tx: Option<String>,
    pub no_past_state: bool,
    /// A nonce count for a numbered block at least this old is that of another block, by its tag.
    pub wrong_counts: Option<(u64, &'static str)>,
    /// No receipt is given for so long after the first transaction is sent.
    pub receipt_delay: Duration,
    /// Blocks get a transaction of an unknown type, so that they cannot be checked against their headers.
    pub as_rollup: bool,
    /// Claimed in place of the true one.
    pub chain_id: Option<u64>,
    /// How often each method was called.
    pub calls: BTreeMap<String, usize>,
    /// When each transaction arrived.
    pub sends: Vec<Instant>,
    pool: BTreeMap<(Address, u64), TxEnvelope>,
}

struct Inner {
    upstream: String,
    http: reqwest::Client,
    controls: Mutex<Controls>,
}

pub struct Proxy {
    pub url: String,
    inner: Arc<Inner>,
    _server: Server,
}

impl Proxy {
    pub async fn start(upstream: &str) -> Self {
        let inner = Arc::new(Inner {
            upstream: upstream.into(),
            http: reqwest::Client::new(),
            controls: Mutex::default(),
        });
        let router = Router::new()
            .fallback(serve)
            .layer(DefaultBodyLimit::disable())
            .with_state(inner.clone());
        let server = Server::start(router).await;
        Self { url: format!("http://{}/SECRET?key=SECRET", server.address), inner, _server: server }
    }

    pub fn controls(&self) -> MutexGuard<'_, Controls> {
        self.inner.controls()
    }

    pub fn calls(&self, method: &str) -> usize {
        self.controls().calls.get(method).copied().unwrap_or(0)
    }

    pub fn all_calls(&self) -> usize {
        self.controls().calls.values().sum()
    }
}

impl Inner {
    fn controls(&self) -> MutexGuard<'_, Controls> {
        self.controls.lock().unwrap()
    }

    async fn forward(&self, method: &str, params: &Value) -> Value {
        let request = json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params});
        let answer =
            async { self.http.post(&self.upstream).json(&request).send().await?.json().await };
        answer.await.unwrap_or_else(|_| refusal("the node is gone"))
    }

    async fn send(&self, params: &Value) -> Result<Value, &'static str> {
        let raw: Bytes = serde_json::from_value(params[0].clone()).unwrap();
        let tx = TxEnvelope::decode_2718_exact(&raw).unwrap();
        let slot = (tx.recover_signer().unwrap(), tx.nonce());
        check_alone(&tx, raw.len(), MAX_TX_BYTES)?;
        let refusal = self.controls().refuses_over.filter(|(most, _)| raw.len() > *most);
        refusal.map_or(Ok(()), |(_, words)| Err(words))?;
        let least_tip = self.controls().least_tip;
        let refusal = least_tip.filter(|(least, _)| tx.priority_fee_or_price() < *least);
        refusal.map_or(Ok(()), |(_, words)| Err(words))?;
        if self.controls().swallows_over.is_some_and(|most| raw.len() > most) {
            return Ok(json!({"jsonrpc": "2.0", "result": tx.hash()}));
        }
        (tx.is_eip4844() || !self.controls().is_reserved_for_blobs)
            .ok_or("address already reserved")?;
        let count =
            self.forward("eth_getTransactionCount", &json!([slot.0, "latest"])).await["result"]
                .take();
        let next_nonce = serde_json::from_value::<U64>(count).unwrap_or_default().to();
        let mut pooled = Vec::from_iter(
            self.controls()
                .pool
                .range((slot.0, next_nonce)..=(slot.0, u64::MAX))
                .map(|(_, tx)| tx.clone()),
        );
        // Plain transactions matter to each other only on one nonce.
        pooled.retain(|other| tx.is_eip4844() || other.is_eip4844() || other.nonce() == slot.1);
        let (mut held, mut next_nonce) = (Vec::new(), next_nonce);
        for other in &pooled {
            let found = self.forward("eth_getTransactionByHash", &json!([other.hash()])).await;
            match &found["result"] {
                Value::Null => {}
                known if known["blockNumber"].is_null() => held.push(other),
                _ => next_nonce = other.nonce() + 1,
            }
        }
        held.retain(|other| TxEnvelope::nonce(other) >= next_nonce);
        if slot.1 >= next_nonce {
            check_beside(&held, next_nonce, &tx)?;
        }
        if let Some(earlier) = held.iter().find(|other| TxEnvelope::nonce(other) == slot.1) {
            (earlier.hash() != tx.hash()).ok_or("already known")?;
            check_replacement(*earlier, &tx)?;
        }
        let answer = self.forward("eth_sendRawTransaction", params).await;
        if answer["result"].is_string() {
            self.controls().pool.insert(slot, tx);
        }
        Ok(answer)
    }

    async fn head(&self) -> u64 {
        let head = self.forward("eth_blockNumber", &json!([])).await["result"].take();
        serde_json::from_value::<U64>(head).unwrap_or_default().to()
    }
}

fn refusal(message: &str) -> Value {
    json!({"jsonrpc": "2.0", "error": {"code": -32000, "message": message}})
}

async fn serve(
    State(proxy): State<Arc<Inner>>,
    headers: HeaderMap,
    Json(mut request): Json<Value>,
) -> Response {
    let method = request["method"].as_str().unwrap().to_owned();
    let is_send = method == "eth_sendRawTransaction";
    let (dead, lenient, lag, no_past_state) = {
        let mut controls = proxy.controls();
        *controls.calls.entry(method.clone()).or_default() += 1;
        if let Some(response) = controls.plan.turn_away(&headers, &request) {
            return response;
        }
        controls.sends.extend(is_send.then(Instant::now));
        (controls.dead, controls.lenient, controls.finality_lag, controls.no_past_state)
    };
    if dead {
        std::future::pending::<()>().await;
    }
    let params = &mut request["params"];
    if let Some(lag) = lag.filter(|_| params[0] == "finalized") {
        params[0] = json!(U64::from(proxy.head().await.saturating_sub(lag)));
    }
    let wrong_counts =
        proxy.controls().wrong_counts.filter(|_| method == "eth_getTransactionCount");
    if let Some((age, tag)) = wrong_counts
        && let Ok(block) = serde_json::from_value::<U64>(params[1].clone())
        && block.to::<u64>() + age <= proxy.head().await
    {
        params[1] = json!(tag);
    }
    let holds_receipts = {
        let controls = proxy.controls();
        controls.sends.first().is_some_and(|sent| sent.elapsed() < controls.receipt_delay)
    };
    let (blob_fee, is_at_floor) = {
        let controls = proxy.controls();
        (controls.blob_fee, controls.is_blob_fee_at_floor)
    };
    let mut answer = match &*method {
        "eth_blobBaseFee" if blob_fee.is_some() => {
            json!({"jsonrpc": "2.0", "result": blob_fee.map(U256::from)})
        }
        "eth_blobBaseFee" if is_at_floor => {
            let head = proxy.forward("eth_getBlockByNumber", &json!(["latest", false])).await;
            let base_fee: U256 =
                serde_json::from_value(head["result"]["baseFeePerGas"].clone()).unwrap();
            json!({"jsonrpc": "2.0", "result": base_fee.div_ceil(U256::from(16))})
        }
        "eth_getTransactionReceipt" if holds_receipts => json!({"jsonrpc": "2.0", "result": null}),
        "eth_sendRawTransaction" if !lenient => proxy.send(params).await.unwrap_or_else(refusal),
        "eth_getTransactionCount" if no_past_state => refusal("missing trie node"),
        _ => proxy.forward(&method, params).await,
    };
    answer["id"] = request["id"].take();

    let mut controls = proxy.controls();
    if let Some(Value::Array(txs)) = answer.pointer_mut("/result/transactions") {
        txs.retain(|tx| controls.hidden_tx.as_ref().is_none_or(|hidden| tx["hash"] != *hidden));
        if controls.as_rollup && request["params"][1] == true {
            txs.push(json!({"type": "0x7e", "hash": B256::ZERO, "from": Address::ZERO}));
        }
    }
    if let Some(id) = controls.chain_id.filter(|_| method == "eth_chainId") {
        answer["result"] = json!(U64::from(id));
    }
    reprice(&controls, &method, &request["params"][0], &mut answer);
    if is_send && controls.answers_to_drop > 0 {
        controls.answers_to_drop -= 1;
        return StatusCode::BAD_GATEWAY.into_response();
    }
    controls.plan.respond(answer)
}

/// Changes an answer to that of a chain with other fees.
fn reprice(controls: &Controls, method: &str, call: &Value, answer: &mut Value) {
    let data: Bytes = serde_json::from_value(call["data"].clone()).unwrap_or_default();
    match (method, controls.operator_fee) {
        ("eth_estimateGas", _) if controls.is_glamsterdam => {
            answer["result"] = json!(U64::from(12_000 + 64 * data.len()))
        }
        ("eth_call", Some(fee)) => {
            let is_operators =
                data.starts_with(&alloy_primitives::keccak256("getOperatorFee(uint256)")[..4]);
            answer["result"] = json!(B256::from(U256::from(if is_operators { fee } else { 0 })));
        }
        ("eth_getTransactionReceipt", Some(fee)) if answer["result"].is_object() => {
            answer["result"]["operatorFeeConstant"] = json!(U256::from(fee))
        }
        _ => {}
    }
}
