//! Reads the chain with ethers, block by block, so that a second library checks the first.

use std::collections::BTreeMap;

use bytes::Bytes;
use ethers_core::types::Address;
use ethers_providers::{Http, Middleware, Provider};
use l1w_client::wire::Job;
use l1w_format::{Assembler, Entry, Library, Place, Root, blobs, is_frame};

pub struct OnChain {
    pub tx_hashes: Vec<String>,
    pub block: u64,
    pub entries: Vec<Entry>,
    pub blobs: Vec<Bytes>,
}

/// Every batch of `sender`, in order.
pub async fn batches(provider: &Provider<Http>, sender: &str) -> Vec<OnChain> {
    let sender: Address = sender.parse().unwrap();
    let (mut assembler, mut library) = (Assembler::default(), Library::default());
    let mut batches = Vec::new();
    for number in 1..=provider.get_block_number().await.unwrap().as_u64() {
        for tx in provider.get_block_with_txs(number).await.unwrap().unwrap().transactions {
            if tx.from != sender || !is_frame(&tx.input) {
                continue;
            }
            assert_eq!((tx.to, tx.value), (Some(sender), 0.into()));
            let mut blobs = Vec::new();
            // ethers cannot hash a blob transaction.
            match tx.other.get("blobVersionedHashes").and_then(|hashes| hashes.as_array()) {
                None => assert_eq!(tx.recover_from().unwrap(), sender),
                Some(hashes) => {
                    for hash in hashes {
                        let blob = provider.request("anvil_getBlobByHash", [hash]).await;
                        blobs.push(blob.map(|blob: ethers_core::types::Bytes| blob.0).unwrap());
                    }
                }
            }
            if let Some(whole) = assembler.push(&tx.input, format!("{:?}", tx.hash)).unwrap() {
                let fetch = async |at: Place| {
                    let earlier = provider
                        .get_transaction_by_block_and_index(at.block, at.position.into())
                        .await;
                    earlier.map(|tx| tx.filter(|tx| tx.from == sender).map(|tx| tx.input.0))
                };
                let place =
                    Place { block: number, position: tx.transaction_index.unwrap().as_u64() };
                let entries = match whole.root {
                    Some(Root::Blobs(root)) => blobs::open(&blobs, root),
                    _ => library.open(&whole, place, fetch).await.unwrap(),
                };
                let (tx_hashes, entries) = (whole.origins, entries.unwrap());
                batches.push(OnChain { tx_hashes, block: number, entries, blobs });
            }
        }
    }
    batches
}

pub fn payloads(batches: &[OnChain]) -> Vec<Bytes> {
    batches.iter().flat_map(|batch| &batch.entries).map(|entry| entry.data.clone()).collect()
}

/// Each payload is where its job says, and the chain holds nothing else.
pub fn assert_exactly_once(batches: &[OnChain], jobs: &[Job], payloads: &[Bytes]) {
    let mut places = BTreeMap::new();
    for batch in batches {
        for (index, entry) in batch.entries.iter().enumerate() {
            places.insert((Some(&batch.tx_hashes), Some(index), Some(batch.block)), &entry.data);
        }
    }
    assert_eq!((jobs.len(), places.len()), (payloads.len(), payloads.len()), "lost or repeated");
    for (job, payload) in jobs.iter().zip(payloads) {
        assert!(
            places.remove(&(job.tx_hashes.as_ref(), job.index, job.block_number)) == Some(payload),
            "{job:?}"
        );
    }
}
