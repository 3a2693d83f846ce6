//! Healthy nodes that will not take, run or mine a transaction. Every wait has a way out, or a true reason.

use bytes::Bytes;
use ethers_providers::Middleware;
use l1w_tests::node::{Mining, Node, SENDER};
use l1w_tests::process::until;
use l1w_tests::proxy::{Controls, Proxy};
use l1w_tests::stack::Stack;
use l1w_tests::{chain_reader, data};
use serde_json::json;

/// Blocks are a second apart.
async fn a_large_job_and_a_later_small_one_land(node: Node, size: usize, limit: fn(&mut Controls)) {
    let proxy = Proxy::start(&node.url).await;
    limit(&mut proxy.controls());
    let stack = Stack::start(&["--rpc-url", &proxy.url]).await;
    let start = node.provider.get_block_number().await.unwrap().as_u64();
    let payloads = [data::random(1, size), Bytes::from("late")];
    let mut ids = stack.api.embed("local", 0, &payloads[..1]).await;
    until("a first try", async || proxy.calls("eth_sendRawTransaction") > 0).await;
    ids.push(stack.api.embed_text("late").await);

    let jobs = stack.api.confirmed(&ids).await;
    let batches = chain_reader::batches(&node.provider, SENDER).await;
    chain_reader::assert_exactly_once(&batches, &jobs, &payloads);
    let blocks = batches.iter().map(|batch| batch.block).max().unwrap() - start;
    println!("both landed within {blocks} blocks");
    assert!(blocks <= 90);
    let sent = node.provider.get_transaction_count(SENDER, None).await.unwrap().as_usize();
    let parts: usize = batches.iter().map(|batch| batch.tx_hashes.len()).sum();
    assert!(sent == parts && parts > 2, "{sent} transactions for {parts} parts");
}

#[tokio::test]
async fn behind_a_node_that_refuses_large_parts_in_unknown_words() {
    let node = Node::anvil(Mining::EverySecond).await;
    a_large_job_and_a_later_small_one_land(node, 256 << 10, |it| {
        it.refuses_over = Some((50_000, "no"))
    })
    .await;
}

#[tokio::test]
async fn behind_a_node_that_takes_large_parts_and_never_mines_them() {
    let node = Node::anvil(Mining::EverySecond).await;
    a_large_job_and_a_later_small_one_land(node, 256 << 10, |it| it.swallows_over = Some(60_000))
        .await;
}

#[tokio::test]
async fn behind_a_node_that_calls_two_kilobytes_oversized() {
    let node = Node::anvil(Mining::EverySecond).await;
    let limit = |it: &mut Controls| it.refuses_over = Some((2_000, "oversized data"));
    a_large_job_and_a_later_small_one_land(node, 6_000, limit).await;
}

#[tokio::test]
async fn on_a_chain_whose_blocks_are_too_small_for_a_part() {
    let node = Node::anvil(Mining::EverySecond).await;
    node.call("evm_setBlockGasLimit", json!(["0x249f00"])).await;
    node.mine(1).await;
    a_large_job_and_a_later_small_one_land(node, 100_000, |_| {}).await;
}

#[tokio::test]
async fn a_lane_that_is_delegated_to_code_with_no_fallback_says_so_everywhere_until_that_is_cleared()
 {
    let node = Node::anvil(Mining::EverySecond).await;
    let reverter = format!("0x{}", "11".repeat(20));
    node.call("anvil_setCode", json!([reverter, "0x5f5ffd"])).await;
    node.call("anvil_setCode", json!([SENDER, reverter.replace("0x", "0xef0100")])).await;
    let stack = Stack::start(&["--rpc-url", &node.url]).await;
    let id = [stack.api.embed_text("a").await];
    stack
        .api
        .await_all("the reason", &id, |job| job.reason.as_deref() == Some("refused_by_nodes"))
        .await;
    assert!(stack.log().contains("refused_by_nodes"));
    let doctor = stack.run(&["doctor"]).await;
    let verdicts = String::from_utf8(doctor.stdout).unwrap();
    assert!(
        !doctor.status.success()
            && verdicts.contains("refused_by_nodes")
            && verdicts.contains("EIP-7702")
    );

    node.call("anvil_setCode", json!([SENDER, "0x"])).await;
    let jobs = stack.api.confirmed(&id).await;
    let batches = chain_reader::batches(&node.provider, SENDER).await;
    chain_reader::assert_exactly_once(&batches, &jobs, &["a".into()]);
    assert!(stack.run(&["doctor"]).await.status.success());
}
