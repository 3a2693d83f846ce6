use std::process::{Output, Stdio};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use ethers_core::types::U256;
use l1w_format::{Entry, Frame, cut, pack};
use l1w_tests::data;
use l1w_tests::node::{Mining, Node, SENDER};
use l1w_tests::proxy::Proxy;
use l1w_tests::stack::{l1w, stderr_of_failure, stdout};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::time::timeout;

fn frames(payload: impl Into<bytes::Bytes>, capacity: usize) -> Vec<Vec<u8>> {
    cut(&pack(&[Entry::plain(payload)], Default::default()).unwrap().stream, [9; 16], capacity)
}

async fn publish(node: &Node, calldata: &[u8], idle_blocks: u64) -> String {
    let hash = node.send_as_sender(calldata).await;
    node.call("anvil_mine", json!([U256::from(1 + idle_blocks)])).await;
    hash
}

async fn read(url: &str, args: &[&str]) -> Output {
    l1w(&std::env::temp_dir()).args(args).args(["--rpc-url", url]).output().await.unwrap()
}

#[tokio::test]
async fn scan_skips_idle_blocks_and_fails_if_a_node_leaves_a_transaction_out() {
    let node = Node::anvil(Mining::ByHand).await;
    let proxy = Proxy::start(&node.url).await;
    publish(&node, &frames("one", 99)[0], 150).await;
    let hidden = publish(&node, &frames("two", 99)[0], 150).await;
    publish(&node, &frames("three", 99)[0], 2).await;
    publish(&node, &frames("not final", 99)[0], 0).await;

    let scan = ["scan", "--sender", SENDER];
    assert_eq!(stdout(read(&proxy.url, &scan).await), "one\ntwo\nthree\n");
    assert!(proxy.calls("eth_getBlockByNumber") < 30);
    assert_eq!(
        stdout(read(&proxy.url, &[&scan[..], &["--from-block", "153"]].concat()).await),
        "three\n"
    );
    for (no_past_state, as_rollup) in [(false, false), (true, false), (false, true), (true, true)] {
        proxy.controls().no_past_state = no_past_state;
        proxy.controls().as_rollup = as_rollup;
        proxy.controls().hidden_tx = None;
        assert_eq!(stdout(read(&proxy.url, &scan).await), "one\ntwo\nthree\n");
        proxy.controls().hidden_tx = Some(hidden.clone());
        let error = stderr_of_failure(read(&proxy.url, &scan).await);
        let what = if as_rollup { "nonce 1" } else { "block 152" };
        assert!(
            error.contains("leaves out") && error.contains(what) && !error.contains("SECRET"),
            "{error}"
        );
    }

    let mut follow = l1w(&std::env::temp_dir());
    follow.args(scan).args(["--follow", "--from-block", "153", "--rpc-url", &node.url]);
    let mut follower = follow.stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(follower.stdout.take().unwrap()).lines();
    assert_eq!(lines.next_line().await.unwrap().unwrap(), "three");
    node.mine(2).await;
    assert_eq!(lines.next_line().await.unwrap().unwrap(), "not final");
}

/// The first `count` lines of a scan that follows.
async fn follow(url: &str, args: &[&str], count: usize) -> Vec<String> {
    let mut command = l1w(&std::env::temp_dir());
    command.args(args).args(["--follow", "--rpc-url", url]).stdout(Stdio::piped());
    let mut follower = command.spawn().unwrap();
    let (mut lines, mut read) = (BufReader::new(follower.stdout.take().unwrap()).lines(), vec![]);
    while read.len() < count {
        let line = timeout(Duration::from_secs(60), lines.next_line()).await;
        read.push(line.expect("the follower is silent").unwrap().unwrap());
    }
    read
}

#[tokio::test]
async fn scan_misses_nothing_when_counts_are_for_the_wrong_block() {
    let node = Node::anvil(Mining::ByHand).await;
    let proxy = Proxy::start(&node.url).await;
    // In blocks 1, 42, 83 and 124; the last is not final.
    for (payload, idle) in [("one", 40), ("two", 40), ("three", 40), ("not final", 0)] {
        publish(&node, &frames(payload, 99)[0], idle).await;
    }
    for wrong_counts in [(0, "latest"), (50, "latest"), (0, "earliest"), (50, "earliest")] {
        for as_rollup in [false, true] {
            proxy.controls().wrong_counts = Some(wrong_counts);
            proxy.controls().as_rollup = as_rollup;
            for (from, expected) in [("0", "one\ntwo\nthree\n"), ("20", "two\nthree\n"), ("90", "")]
            {
                let scan = ["scan", "--sender", SENDER, "--from-block", from];
                let output = read(&proxy.url, &scan).await;
                // On a rollup, a count that is too low cannot be told from a transaction left out.
                if as_rollup
                    && from != "0"
                    && wrong_counts.1 == "earliest"
                    && !output.status.success()
                {
                    assert!(stderr_of_failure(output).contains("leaves out"));
                } else {
                    assert_eq!(stdout(output), expected, "{wrong_counts:?} from {from}");
                }
            }
        }
    }
    proxy.controls().wrong_counts = Some((0, "latest"));
    let scan = ["scan", "--sender", SENDER, "--from-block", "20"];
    assert_eq!(follow(&proxy.url, &scan, 2).await, ["two", "three"]);

    // Honest counts still spare most blocks, on either side of the range's one transaction.
    proxy.controls().wrong_counts = None;
    let before = proxy.calls("eth_getBlockByNumber");
    let scan = ["scan", "--sender", SENDER, "--from-block", "43"];
    assert_eq!(stdout(read(&proxy.url, &scan).await), "three\n");
    assert!(proxy.calls("eth_getBlockByNumber") - before < 15);
}

#[tokio::test]
async fn scan_prints_a_batch_that_began_before_its_first_block() {
    let node = Node::anvil(Mining::ByHand).await;
    let proxy = Proxy::start(&node.url).await;
    let in_parts = |payload: &'static str, id| {
        cut(&pack(&[Entry::plain(payload)], Default::default()).unwrap().stream, [id; 16], 8)
    };
    let [early, ordered, reversed] =
        [("too early", 1), ("in order", 2), ("reversed", 3)].map(|(text, id)| in_parts(text, id));
    for (calldata, idle) in [(&early[0], 0), (&ordered[0], 0), (&early[1], 0), (&reversed[1], 100)]
    {
        publish(&node, calldata, idle).await;
    }
    // From block 105 on.
    for calldata in [&ordered[1], &reversed[0], &frames("later", 99)[0]] {
        publish(&node, calldata, 2).await;
    }
    let (scan, expected) =
        (["scan", "--sender", SENDER, "--from-block", "105"], ["in order", "reversed", "later"]);
    for no_past_state in [false, true] {
        proxy.controls().no_past_state = no_past_state;
        let output = read(&proxy.url, &scan).await;
        assert!(output.stderr.is_empty(), "{output:?}");
        assert_eq!(Vec::from_iter(stdout(output).lines()), expected);
        assert_eq!(follow(&proxy.url, &scan, 3).await, expected);
    }
}

#[tokio::test]
async fn a_bomb_or_a_truncated_or_foreign_frame_is_reported_and_the_next_batch_is_read() {
    let node = Node::anvil(Mining::ByHand).await;
    let mut bomb = Vec::new();
    let params = brotli::enc::BrotliEncoderParams { quality: 2, ..Default::default() };
    brotli::BrotliCompress(
        &mut std::io::Read::take(std::io::repeat(1), 200 << 20),
        &mut bomb,
        &params,
    )
    .unwrap();
    let hostile = [
        // One states its size, and one claims to be small.
        Frame::Whole(&[&[1, 0x80, 0x80, 0x80, 0x64], &bomb[..]].concat()).to_calldata(),
        Frame::Whole(&[&[1, 0x80, 0x01], &bomb[..]].concat()).to_calldata(),
        frames("cut short", 99)[0][..10].to_vec(),
        b"L1W\x09from the future".to_vec(),
        frames("only its first part", 8).remove(0),
    ];
    let mut hashes = Vec::new();
    for calldata in &hostile {
        hashes.push(publish(&node, calldata, 0).await);
    }
    publish(&node, b"no frame at all", 0).await;
    publish(&node, &frames("sound", 99)[0], 2).await;

    let output = read(&node.url, &["scan", "--sender", SENDER]).await;
    let reports = String::from_utf8(output.stderr.clone()).unwrap();
    assert_eq!((stdout(output), reports.lines().count()), ("sound\n".into(), hashes.len()));
    for hash in &hashes {
        assert!(reports.contains(hash));
        assert!(stderr_of_failure(read(&node.url, &["extract", hash]).await).contains(hash));
    }
}

#[tokio::test]
async fn extract_finds_a_whole_batch_from_any_of_its_parts() {
    let node = Node::anvil(Mining::ByHand).await;
    let payload = data::random(1, 3_000);
    let mut hashes = Vec::new();
    for frame in frames(payload.clone(), 1_200) {
        hashes.push(publish(&node, &frame, 3).await);
    }
    let expected = json!({"tx_hash": hashes[0], "index": 0, "kind": "plain", "data": BASE64_STANDARD.encode(payload)});
    for given in [&hashes[..], &hashes[..1], &hashes[1..2]] {
        let args: Vec<_> =
            ["extract", "--json"].into_iter().chain(given.iter().map(String::as_str)).collect();
        assert_eq!(
            serde_json::from_str::<Value>(&stdout(read(&node.url, &args).await)).unwrap(),
            expected
        );
    }
    let unknown = format!("0x{}", "1".repeat(64));
    assert!(
        stderr_of_failure(read(&node.url, &["extract", &unknown]).await)
            .contains("no mined transaction")
    );
}
