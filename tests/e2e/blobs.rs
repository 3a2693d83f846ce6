//! Blobs with real proofs, and the readers' sources of them.

use std::fs;

use alloy_primitives::U64;
use bytes::Bytes;
use l1w_client::wire::{BulkItem, Carrier, Job, JobStatus, Mode};
use l1w_format::{Entry, blobs, pack};
use l1w_tests::api::{answer, id_of};
use l1w_tests::beacon::{Beacon, GENESIS_TIME, SLOT_SECONDS, SLOTS_KEPT};
use l1w_tests::node::{Mining, Node, SENDER};
use l1w_tests::process::until;
use l1w_tests::proxy::Proxy;
use l1w_tests::stack::{Stack, stderr_of_failure, stdout};
use l1w_tests::{chain_reader, data, dynamo};
use serde_json::{Value, json};
use uuid::Uuid;

use crate::anchors::{alterations, receipt, verify, verify_as_the_docs_do};

fn number(value: &Value) -> u128 {
    serde_json::from_value::<alloy_primitives::U128>(value.clone()).unwrap().to()
}

async fn submit(stack: &Stack, key: &str, payloads: &[Bytes]) -> Vec<Uuid> {
    let item = |(place, payload): (usize, &Bytes)| BulkItem::new(format!("{key}{place}"), payload);
    let answer = stack.api.client.submit(
        "local",
        Mode::Blob,
        payloads.iter().enumerate().map(item).collect(),
    );
    answer.await.unwrap().jobs.iter().map(|job| job.id).collect()
}

fn lines(payloads: &[Bytes]) -> Vec<u8> {
    payloads.iter().flat_map(|payload| [&payload[..], b"\n"]).flatten().copied().collect()
}

#[tokio::test]
async fn a_receipt_verifies_with_the_service_stopped_and_the_blobs_gone() {
    let node = Node::anvil(Mining::EverySecond).await;
    let proxy = Proxy::start(&node.url).await;
    let mut stack = Stack::start(&["--rpc-url", &proxy.url]).await;
    let payloads = [data::invoice(0), data::random(1, 200_000), data::invoice(2)];
    let jobs = stack.api.confirmed(&submit(&stack, "", &payloads).await).await;
    chain_reader::assert_exactly_once(
        &chain_reader::batches(&node.provider, SENDER).await,
        &jobs,
        &payloads,
    );
    assert!(jobs.iter().all(|job| (job.mode, job.carrier) == (Mode::Blob, Some(Carrier::Blob))));

    let mined = node.call("eth_getTransactionReceipt", json!([jobs[0].tx_hash])).await;
    let paid = |gas, price| number(&mined[gas]) * number(&mined[price]);
    let costs = || jobs.iter().map(|job| job.cost.as_ref().unwrap());
    assert_eq!(costs().map(|cost| cost.blob_gas).sum::<u64>(), 2 * 131_072);
    assert_eq!(
        costs().map(|cost| cost.fee.parse::<u128>().unwrap()).sum::<u128>(),
        paid("gasUsed", "effectiveGasPrice") + paid("blobGasUsed", "blobGasPrice")
    );

    let tx = node.call("eth_getTransactionByHash", json!([jobs[0].tx_hash])).await;
    let hash = &tx["blobVersionedHashes"][1];
    let served = reqwest::get(format!("{}/v1/blobs/{}", stack.api.url, hash.as_str().unwrap()))
        .await
        .unwrap();
    assert_eq!(served.headers()["cache-control"], "public, max-age=31536000, immutable");
    let served = alloy_primitives::Bytes::from(served.bytes().await.unwrap());
    assert!(json!(served) == node.call("anvil_getBlobByHash", json!([hash])).await);
    assert_eq!(
        stack.api.get(&format!("/v1/blobs/{}", jobs[0].tx_hash.as_ref().unwrap())).await.0,
        404
    );

    let receipt = receipt(&stack, &jobs[2]).await;
    stack.stop().await;
    proxy.controls().calls.clear();
    let check = async |receipt: &Value, data: &[u8]| {
        verify(&stack, receipt, data, SENDER, &proxy.url).await
    };
    stdout(check(&receipt, &payloads[2]).await);
    assert!(proxy.controls().calls.keys().all(|method| method.starts_with("eth_")));
    assert!(verify_as_the_docs_do(&stack, &node.url).await);
    let mut changed = payloads[2].to_vec();
    changed[9] ^= 1;
    stderr_of_failure(check(&receipt, &changed).await);
    assert!(!verify_as_the_docs_do(&stack, &node.url).await);
    // A step with both sides would lead to the root from any leaf.
    let last = Entry::plain(payloads[2].clone());
    let leaf = blobs::leaves(&[last.clone(), last.clone(), last])[2];
    let mut forged = receipt.clone();
    forged["blob"]["path"][0]["right"] = json!(alloy_primitives::hex::encode(leaf));
    forged["sha256"] = json!(l1w_chain::Digest::of(&changed));
    stderr_of_failure(check(&forged, &changed).await);
    assert!(!verify_as_the_docs_do(&stack, &node.url).await);
    for altered in alterations(&receipt) {
        assert!(!check(&altered, &payloads[2]).await.status.success(), "{altered}");
    }
}

/// Mines a block in every second or third slot.
struct Slots<'a>(&'a Node);

impl Slots<'_> {
    async fn mine_after(&self, slots: u64) {
        let head = self.0.call("eth_getBlockByNumber", json!(["latest", false])).await;
        let slot = (number(&head["timestamp"]) as u64 - GENESIS_TIME) / SLOT_SECONDS + slots;
        self.0.call("evm_mine", json!([U64::from(GENESIS_TIME + slot * SLOT_SECONDS)])).await;
    }

    async fn confirm(&self, stack: &Stack, ids: &[Uuid]) -> Vec<Job> {
        stack.api.await_all("MEMPOOL", ids, |job| job.status == JobStatus::Mempool).await;
        for slots in [2, 3, 2] {
            self.mine_after(slots).await;
        }
        stack.api.confirmed(ids).await
    }
}

#[tokio::test]
async fn readers_take_blobs_from_any_source_and_trust_none() {
    let node = Node::anvil(Mining::ByHand).await;
    let (beacon, slots) = (Beacon::start(&node.provider).await, Slots(&node));
    let stack = Stack::start(&["--rpc-url", &node.url]).await;
    let payloads = [data::invoice(0), data::invoice(1), "lasting".into(), data::random(3, 130_000)];
    let old = slots.confirm(&stack, &submit(&stack, "old", &payloads[..2]).await).await;
    slots.confirm(&stack, &stack.api.embed("local", 0, &payloads[2..3]).await).await;
    slots.mine_after(SLOTS_KEPT / 2).await;
    let new = slots.confirm(&stack, &submit(&stack, "new", &payloads[3..]).await).await;
    let [old, new] = [&old[0], &new[0]].map(|job| job.tx_hash.clone().unwrap());

    let scan = async |sources: &[&str]| {
        stack.run(&[&["scan", "--sender", SENDER, "--rpc-url", &node.url], sources].concat()).await
    };
    let (from_beacon, from_copy) = (["--beacon-url", &beacon.url], ["--from", &stack.api.url]);
    let both = [from_beacon, from_copy].concat();
    beacon.controls().busy_for = 2;
    for sources in [&from_beacon, &from_copy] {
        let output = scan(sources).await;
        assert!(
            output.status.success() && output.stdout == lines(&payloads),
            "{:?}",
            String::from_utf8(output.stderr)
        );
    }
    let none = stderr_of_failure(scan(&[]).await);
    assert!(none.contains(&old) && none.contains("--beacon-url"), "{none}");
    let skipping = scan(&["--skip-blobs"]).await;
    assert!(String::from_utf8_lossy(&skipping.stderr).contains(&format!("skipped {new}")));
    assert_eq!(stdout(skipping), "lasting\n");

    let reordered = [1, 0].map(|place| Entry::plain(payloads[place].clone()));
    let well_formed = blobs::fill(&pack(&reordered, Default::default()).unwrap().stream).remove(0);
    for lie in [well_formed, data::random(4, blobs::BLOB_BYTES).into(), vec![1]] {
        beacon.controls().lie = Some(lie.into());
        let output = scan(&from_beacon).await;
        assert!(output.stdout.is_empty());
        let error = stderr_of_failure(output);
        assert!(
            error.contains(&old) && error.contains("do not match") && !error.contains("SECRET"),
            "{error}"
        );
    }
    assert!(scan(&both).await.stdout == lines(&payloads));

    beacon.controls().lie = None;
    slots.mine_after(SLOTS_KEPT / 2).await;
    let expired = stderr_of_failure(scan(&from_beacon).await);
    assert!(expired.contains(&old) && expired.contains("does not have"), "{expired}");
    assert!(scan(&both).await.stdout == lines(&payloads));
    let extract =
        stack.run(&[&["extract", &new, "--rpc-url", &node.url], &from_beacon[..]].concat()).await;
    assert!(extract.stdout == lines(&payloads[3..]));
}

#[tokio::test]
async fn every_intake_takes_the_mode_and_dear_blobs_go_as_calldata() {
    let node = Node::anvil(Mining::EverySecond).await;
    let proxy = Proxy::start(&node.url).await;
    let stack = Stack::start(&["--rpc-url", &proxy.url]).await;
    let text = |number| String::from_utf8(data::invoice(number).into()).unwrap();
    stdout(stack.run(&["network", "pause", "local"]).await);
    let rest =
        stack.api.post("/v1/jobs", &json!({"network": "local", "mode": "blob", "text": text(1)}));
    let query = "mutation($data: [Byte]!) { embedData(data: $data, network: LOCAL, mode: BLOB) }";
    let graphql = stack.api.graphql(query, json!({"data": text(2).as_bytes()})).await;
    let mut ids = vec![id_of(&answer(rest).await.1), id_of(&graphql["data"]["embedData"])];
    let row = dynamo::item(json!({"id": "a", "network": "local", "mode": "blob", "data": text(3)}));
    let put = dynamo::connect(&stack.info.aws_endpoint).await.put_item().table_name("l1w-outbox");
    put.set_item(Some(row)).send().await.unwrap();
    until("the outbox", async || stack.api.get("/v1/jobs?key=outbox/a").await.0 == 200).await;
    ids.push(id_of(&stack.api.get("/v1/jobs?key=outbox/a").await.1));
    stdout(stack.run(&["network", "resume", "local"]).await);
    assert!(stack.api.confirmed(&ids).await.iter().all(|job| job.carrier == Some(Carrier::Blob)));

    proxy.controls().blob_fee = Some(10_000_000_000);
    fs::write(stack.path("file"), text(4)).unwrap();
    let job: Job = serde_json::from_str(&stdout(
        stack.run(&["embed", "file", "--blob", "--wait", "--json"]).await,
    ))
    .unwrap();
    assert_eq!((job.mode, job.carrier), (Mode::Blob, Some(Carrier::Calldata)));
    stdout(
        verify(&stack, &receipt(&stack, &job).await, text(4).as_bytes(), SENDER, &node.url).await,
    );

    stdout(stack.run(&["tenant", "limits", "default", "--modes", "embed,anchor"]).await);
    let request = json!({"network": "local", "mode": "blob", "text": "a"});
    until("the limit", async || {
        answer(stack.api.post(
            "/v1/quote",
            &json!({"network": "local", "mode": "blob", "items": [{"text": "a"}]}),
        ))
        .await
        .0 == 403
    })
    .await;
    assert_eq!(answer(stack.api.post("/v1/jobs", &request)).await.0, 403);
}

/// The node checks the proofs of a blob of zeros, which no library computed.
#[tokio::test]
async fn a_plain_transaction_takes_a_blob_of_zeros_into_a_pool_that_wants_blobs() {
    let node = Node::anvil(Mining::EverySecond).await;
    let proxy = Proxy::start(&node.url).await;
    proxy.controls().is_reserved_for_blobs = true;
    let stack = Stack::start(&["--rpc-url", &proxy.url]).await;
    let jobs = stack.api.confirmed(&[stack.api.embed_text("plain").await]).await;
    assert_eq!(
        (jobs[0].carrier, jobs[0].cost.as_ref().unwrap().blob_gas),
        (Some(Carrier::Calldata), 131_072)
    );
    assert_eq!(
        stdout(stack.run(&["scan", "--sender", SENDER, "--rpc-url", &node.url]).await),
        "plain\n"
    );
}

#[tokio::test]
async fn blobs_that_are_outbid_are_replaced_by_the_blob_pools_rules() {
    let node = Node::anvil(Mining::ByHand).await;
    let proxy = Proxy::start(&node.url).await;
    let stack = Stack::start(&["--rpc-url", &proxy.url]).await;
    let payloads = [data::invoice(0), data::random(1, 130_000)];
    let ids = submit(&stack, "", &payloads).await;
    let first = stack.api.await_all("MEMPOOL", &ids, |job| job.status == JobStatus::Mempool).await;
    let offered =
        node.call("eth_getTransactionByHash", json!([first[0].tx_hash])).await["maxFeePerGas"]
            .clone();
    node.call("anvil_setNextBlockBaseFeePerGas", json!([U64::from(number(&offered) * 3 / 2)]))
        .await;
    node.mine(1).await;
    until("the bump", async || {
        let hash = stack.api.jobs(&ids).await.remove(0).tx_hash;
        hash != first[0].tx_hash
            && node.call("eth_getTransactionByHash", json!([hash])).await.is_object()
    })
    .await;
    node.mine(3).await;
    let jobs = stack.api.confirmed(&ids).await;
    chain_reader::assert_exactly_once(
        &chain_reader::batches(&node.provider, SENDER).await,
        &jobs,
        &payloads,
    );
    assert_eq!(jobs[0].carrier, Some(Carrier::Blob));
}
