//! The mode `blob`, beside the OP Stack batcher's blobs. Blob gas counts as a sixteenth of a gas, which is
//! where its fee stops falling.

use bytes::Bytes;
use l1w_client::wire::{BulkItem, Job, Mode};
use l1w_format::blobs;
use l1w_tests::chain_reader;
use l1w_tests::node::SENDER;
use tokio::time::Instant;
use uuid::Uuid;

use crate::baselines::rlp_and_brotli;
use crate::rig::Rig;
use crate::shapes::{Input, stretch};

const GAS_A_BLOB: usize = blobs::BLOB_BYTES / 16;
/// The batcher uses 254 bits of each field element.
const BATCHERS_BYTES_A_BLOB: usize = 130_044;
const BACKLOG: usize = 20_000;

async fn start() -> Rig {
    let rig = Rig::start("").await;
    rig.proxy.controls().is_blob_fee_at_floor = true;
    rig
}

async fn submit(rig: &Rig, ids: &mut Vec<Uuid>, payloads: &[Bytes]) {
    for request in payloads.chunks(1_000) {
        let items = (ids.len()..)
            .zip(request)
            .map(|(key, payload)| BulkItem::new(key.to_string(), payload));
        let answer =
            rig.stack.api.client.submit("local", Mode::Blob, items.collect()).await.unwrap();
        ids.extend(answer.jobs.iter().map(|job| job.id));
    }
}

/// Gas a payload for the product and for the batcher, with the same batches, and how full the product's blobs are.
async fn figures(rig: &Rig, jobs: &[Job], payloads: &[Bytes]) -> String {
    let batches = chain_reader::batches(&rig.chain.node.provider, SENDER).await;
    chain_reader::assert_exactly_once(&batches, jobs, payloads);
    let count: usize = batches.iter().map(|batch| batch.blobs.len()).sum();
    let used: usize =
        batches.iter().map(|it| blobs::stream_in(&it.blobs).map_or(0, |stream| stream.len())).sum();
    let product = rig.chain.gas_used().await as usize + count * GAS_A_BLOB;
    let batcher = batches.iter().map(|batch| {
        let compressed = rlp_and_brotli(batch.entries.iter().map(|entry| &entry.data)).concat();
        let count = compressed.len().div_ceil(BATCHERS_BYTES_A_BLOB);
        21_000 * count.div_ceil(blobs::MAX_BLOBS) + count * GAS_A_BLOB
    });
    let [batcher, product] = [batcher.sum(), product].map(|gas| gas as f64 / payloads.len() as f64);
    let full = 100 * used / blobs::capacity(count).max(1);
    format!("{} | {count} | {full}% | {batcher:.1} | {product:.1}", batches.len())
}

pub async fn run(inputs: &[Input]) {
    println!(
        "| input | batches | blobs | how full | the batcher's blobs | L1 Writer | payloads a second |"
    );
    println!("|---|--:|--:|--:|--:|--:|--:|");
    for Input { name, payloads, group } in inputs {
        let (rig, mut ids) = (start().await, Vec::new());
        for group in payloads.chunks(*group) {
            rig.chain.next_block().await;
            submit(&rig, &mut ids, group).await;
            // Proofs can take longer than a block here, and groups that share a blob would flatter the figure.
            let last = &ids[ids.len() - 1..];
            rig.stack.api.await_all("its batch", last, |job| job.tx_hash.is_some()).await;
        }
        let jobs = rig.stack.api.confirmed(&ids).await;
        println!("| {name}, {group} a block | {} | |", figures(&rig, &jobs, payloads).await);

        let (rig, mut ids, backlog) = (start().await, Vec::new(), stretch(payloads, BACKLOG));
        let started = Instant::now();
        submit(&rig, &mut ids, &backlog).await;
        let rate = BACKLOG as f64 / (rig.last_inclusion(&ids).await - started).as_secs_f64();
        let jobs = rig.stack.api.confirmed(&ids).await;
        println!(
            "| {name}, {BACKLOG} at once | {} | {rate:.0} |",
            figures(&rig, &jobs, &backlog).await
        );
    }
}
