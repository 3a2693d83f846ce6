//! Bitcoin Core on regtest, with its relay rules on and no peers, wallet or index.

use std::process::Stdio;

use bitcoin::consensus::encode::deserialize_hex;
use bitcoin::{Block, Script, Transaction};
use bytes::Bytes;
use l1w_format::{Assembler, Library, Place};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::process::{Child, Command};

use crate::chain_reader::OnChain;
use crate::process::{free_port, until};

/// Where miners' rewards go: a script that anyone can spend.
const MINER: &str = "raw(51)";

pub struct Bitcoind {
    pub url: String,
    http: reqwest::Client,
    _process: Child,
    _dir: TempDir,
}

/// Read without the product's own code.
pub fn frame_in(tx: &Transaction) -> Vec<u8> {
    let pushes = |script: &Script| {
        Vec::from_iter(
            script
                .instructions_minimal()
                .filter_map(|step| Some(step.unwrap().push_bytes()?.as_bytes().to_vec())),
        )
    };
    let scripts =
        tx.input.iter().filter_map(|input| input.witness.nth(1)).filter(|last| last.len() > 33);
    let dropped = scripts
        .flat_map(|script| pushes(Script::from_bytes(script)).split_last().unwrap().1.concat());
    let returned =
        tx.output.iter().filter(|output| output.script_pubkey.is_op_return() && !tx.is_coinbase());
    dropped.chain(returned.flat_map(|output| pushes(&output.script_pubkey).concat())).collect()
}

impl Bitcoind {
    /// None unless it is on PATH.
    pub async fn start() -> Option<Self> {
        let (port, dir) = (free_port(), tempfile::tempdir().unwrap());
        let mut command = Command::new(which::which("bitcoind").ok()?);
        command.args([
            "-regtest",
            "-networkactive=0",
            "-listen=0",
            "-dnsseed=0",
            "-connect=0",
            "-disablewallet",
            "-acceptnonstdtxn=0",
        ]);
        command.args([
            "-rpcbind=127.0.0.1",
            "-rpcallowip=127.0.0.1",
            "-rpcuser=user",
            "-rpcpassword=SECRET",
        ]);
        command.args([format!("-rpcport={port}"), format!("-datadir={}", dir.path().display())]);
        let process =
            command.stdin(Stdio::null()).stdout(Stdio::null()).kill_on_drop(true).spawn().unwrap();
        let url = format!("http://user:SECRET@127.0.0.1:{port}");
        let node = Self { url, http: reqwest::Client::new(), _process: process, _dir: dir };
        until("bitcoind", async || {
            node.ask("getblockcount", json!([]))
                .await
                .is_some_and(|answer| answer["error"].is_null())
        })
        .await;
        Some(node)
    }

    async fn ask(&self, method: &str, params: Value) -> Option<Value> {
        let request = json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params});
        self.http.post(&self.url).json(&request).send().await.ok()?.json().await.ok()
    }

    pub async fn call(&self, method: &str, params: Value) -> Value {
        let mut answer = self.ask(method, params).await.unwrap();
        assert!(answer["error"].is_null(), "{method}: {answer}");
        answer["result"].take()
    }

    /// With these transactions, whatever the pool holds.
    pub async fn mine_only(&self, txs: Value) {
        self.call("generateblock", json!([MINER, txs])).await;
    }

    pub async fn mine(&self, blocks: usize) -> Value {
        self.call("generatetodescriptor", json!([blocks, MINER])).await
    }

    pub async fn transactions(&self) -> Vec<(Place, Transaction)> {
        let mut all = Vec::new();
        for block in 1..=self.call("getblockcount", json!([])).await.as_u64().unwrap() {
            let raw = self
                .call("getblock", json!([self.call("getblockhash", json!([block])).await, 0]))
                .await;
            let txs = deserialize_hex::<Block>(raw.as_str().unwrap()).unwrap().txdata;
            all.extend((0..).map(|position| Place { block, position }).zip(txs));
        }
        all
    }

    /// Every batch of anyone's, in order.
    pub async fn batches(&self) -> Vec<OnChain> {
        let frames = self
            .transactions()
            .await
            .into_iter()
            .map(|(place, tx)| (place, tx.compute_txid(), Bytes::from(frame_in(&tx))));
        let frames: Vec<_> = frames.filter(|(_, _, frame)| !frame.is_empty()).collect();
        let (mut assembler, mut library, mut batches) =
            (Assembler::default(), Library::default(), Vec::new());
        for (place, txid, frame) in &frames {
            let Some(whole) = assembler.push(frame, txid.to_string()).unwrap() else { continue };
            let fetch = async |at| {
                Ok::<_, ()>(
                    frames.iter().find(|earlier| earlier.0 == at).map(|earlier| earlier.2.clone()),
                )
            };
            let entries = library.open(&whole, *place, fetch).await.unwrap().unwrap();
            batches.push(OnChain {
                blobs: Vec::new(),
                tx_hashes: whole.origins,
                block: place.block,
                entries,
            });
        }
        batches
    }
}
