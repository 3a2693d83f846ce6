use std::collections::{BTreeMap, BTreeSet};
use std::process::Output;
use std::sync::atomic::Ordering::Relaxed;

use alloy_primitives::{hex, keccak256};
use futures::future::join_all;
use l1w_format::Kind;
use l1w_tests::api::{Api, answer};
use l1w_tests::node::{Mining, Node, SENDER};
use l1w_tests::process::{skip, until};
use l1w_tests::proxy::Proxy;
use l1w_tests::relay::Relay;
use l1w_tests::stack::{Stack, stderr_of_failure, stdout};
use l1w_tests::{chain_reader, data, lambda, npm};
use serde_json::{Value, json};

const PATH: &str = "/v1/datasets/list";

fn urls(numbers: std::ops::Range<usize>) -> BTreeSet<String> {
    numbers.map(data::url).collect()
}

async fn push(stack: &Stack, keys: &BTreeSet<String>, flags: &[&str]) -> Output {
    std::fs::write(stack.path("list.txt"), Vec::from_iter(keys.iter().cloned()).join("\r\n"))
        .unwrap();
    stack.run(&[&["dataset", "push", "list", "list.txt", "--json"], flags].concat()).await
}

fn sync(stack: &Stack, db: &str, node: &str, flags: &[&str]) -> tokio::process::Command {
    let mut command = stack.l1w();
    command
        .args([
            "mirror",
            "sync",
            "list",
            "--json",
            "--db",
            db,
            "--publisher",
            SENDER,
            "--rpc-url",
            node,
        ])
        .args(flags);
    command
}

async fn synced(mut command: tokio::process::Command) -> Value {
    serde_json::from_str(&stdout(command.output().await.unwrap())).unwrap()
}

async fn export(stack: &Stack, db: &str) -> BTreeSet<String> {
    stdout(stack.run(&["mirror", "export", "--db", db]).await).lines().map(Into::into).collect()
}

async fn await_published(api: &Api, version: u64) {
    until("the head", async || {
        api.get(&format!("{PATH}?network=local")).await.1["published"] == version
    })
    .await;
}

#[tokio::test]
async fn a_list_is_mirrored_from_the_api_and_from_the_chain_alone() {
    let node = Node::anvil(Mining::EverySecond).await;
    let mut stack = Stack::start(&["--rpc-url", &node.url]).await;
    let (proxy, api) = (Proxy::start(&node.url).await, Relay::start(&stack.info.api_url).await);
    let from = ["--from", &*api.url];
    let error = stderr_of_failure(sync(&stack, "a", &node.url, &from).output().await.unwrap());
    assert!(error.contains("no final version"), "{error}");

    // Several parts, in several transactions.
    let mut list = urls(0..9_000);
    let pushed = push(&stack, &list, &["--wait"]).await;
    assert!(
        String::from_utf8_lossy(&pushed.stderr)
            .starts_with("9,000 to add, 0 to update, 0 to delete: about")
    );
    let pushed: Value = serde_json::from_str(&stdout(pushed)).unwrap();
    assert_eq!((&pushed["version"], &pushed["publisher"]), (&json!(1), &json!(SENDER)));
    let error = stderr_of_failure(sync(&stack, "a", &node.url, &from).output().await.unwrap());
    assert!(error.contains("without --serve"), "{error}");
    assert!(stdout(push(&stack, &list, &["--serve"]).await).contains(r#""version":1"#));

    // Killed in the middle of its pages.
    api.counts.limit.store(150_000, Relaxed);
    let mut doomed = sync(&stack, "a", &node.url, &from).spawn().unwrap();
    until("a stall", async || api.counts.bytes.load(Relaxed) > 150_000).await;
    doomed.kill().await.unwrap();
    let lookup = stack.run(&["mirror", "get", &data::url(1), "--db", "a"]).await;
    assert!(
        lookup.status.code() == Some(2) && stderr_of_failure(lookup).contains("never been synced")
    );
    api.counts.limit.store(usize::MAX, Relaxed);
    assert_eq!(synced(sync(&stack, "a", &node.url, &from)).await["method"], "pages");
    assert_eq!(synced(sync(&stack, "b", &node.url, &[])).await["method"], "chain");
    assert!(export(&stack, "a").await == list);

    api.take_bytes();
    assert_eq!(synced(sync(&stack, "a", &proxy.url, &from)).await["method"], "nothing");
    assert_eq!((proxy.controls().calls.values().sum::<usize>(), api.take_bytes()), (1, 0));

    let error = stderr_of_failure(push(&stack, &urls(901..9_000), &[]).await);
    assert!(error.contains("901 to delete") && error.contains("--allow-deletes"), "{error}");
    list = urls(2..9_001);
    stdout(push(&stack, &list, &[]).await);
    stack.kill().await;
    stack.restart().await;
    await_published(&stack.api, 2).await;
    proxy.controls().chain_id = Some(1);
    let error = stderr_of_failure(sync(&stack, "a", &proxy.url, &from).output().await.unwrap());
    assert!(error.contains("the node serves chain 1"), "{error}");
    proxy.controls().chain_id = None;
    assert_eq!(synced(sync(&stack, "a", &node.url, &from)).await["method"], "changes");
    assert!(api.take_bytes() < 1_000 && export(&stack, "a").await == list);
    for (number, code) in [(9_000, 0), (1, 1)] {
        assert_eq!(
            stack.run(&["mirror", "get", &data::url(number), "--db", "a"]).await.status.code(),
            Some(code)
        );
    }
    let error = stderr_of_failure(stack.run(&["lane", "retire", SENDER]).await);
    assert!(error.contains("publishes a dataset"), "{error}");

    stack.stop().await;
    let sql = rusqlite::Connection::open(stack.path("a")).unwrap();
    sql.execute("DELETE FROM entries WHERE key = ?", [data::url(7)]).unwrap();
    assert!(
        stderr_of_failure(stack.run(&["mirror", "export", "--db", "a"]).await).contains("damaged")
    );
    for db in ["a", "b", "c"] {
        let synced = synced(sync(&stack, db, &node.url, &[])).await;
        assert_eq!(synced, json!({"version": 2, "method": "chain", "repaired": db == "a"}));
        assert!(export(&stack, db).await == list);
    }

    let batches = chain_reader::batches(&node.provider, SENDER).await;
    let parts = chain_reader::payloads(&batches);
    assert!(
        batches
            .iter()
            .flat_map(|batch| &batch.entries)
            .all(|entry| entry.kind == Kind::DatasetChange)
    );
    assert_eq!(BTreeSet::from_iter(&parts).len(), parts.len(), "a change landed twice");
    let head = async |block: u64| {
        let data = [
            &keccak256("heads(address,bytes32)")[..4],
            &[0; 12],
            &hex::decode(SENDER).unwrap(),
            &keccak256("list")[..],
        ]
        .concat();
        let call =
            json!({"to": l1w_evm_node::registry::address(), "data": hex::encode_prefixed(data)});
        node.call("eth_call", json!([call, format!("{block:#x}")])).await.as_str().unwrap()[65..66]
            .to_owned()
    };
    assert_eq!(
        head(batches.last().unwrap().block + 2).await,
        "1",
        "the head did not wait for its changes"
    );
}

#[tokio::test]
async fn concurrent_and_repeated_requests_make_one_ordered_history_on_one_lane() {
    let second = "59c6995e998f97a5a0044966f0945389dc9e86dae88c7a8412f4603b6b78690d";
    let first = "ac0974bec39a17e36ba4a6b4d238ff944bacb478cbed5efcae784d7bf4f2ff80";
    let config = format!(
        "[networks.local]\nlanes = [{{ private_key = '{first}' }}, {{ private_key = '{second}' }}]"
    );
    let stack = Stack::start_with_files(&["--config", "l1w.toml"], &[("l1w.toml", &config)]).await;
    let api = &stack.api;
    let change = async |key: usize, body: Value| {
        answer(api.post(PATH, &body).header("Idempotency-Key", key)).await
    };
    let write = |number: usize| json!({"network": "local", "put": {"last": number.to_string(), format!("own {number}"): ""}});

    let answers = join_all((0..40).map(|number| change(number / 2, write(number / 2)))).await;
    let writers = BTreeMap::from_iter(
        answers
            .iter()
            .enumerate()
            .map(|(number, (_, dataset))| (dataset["version"].as_u64().unwrap(), number / 2)),
    );
    assert!(
        writers.keys().copied().eq(1..=20) && BTreeSet::from_iter(writers.values()).len() == 20
    );
    assert_eq!(change(writers[&1], write(writers[&1])).await.1["version"], 1);
    assert_eq!(change(0, write(1)).await.0, 409);

    let draft = async |base: &Value, key: &str| {
        let body = json!({"network": "local", "base": base, "put": {key: ""}});
        answer(api.post(&format!("{PATH}/drafts"), &body)).await.1["hash"].take()
    };
    let (loser, winner) =
        (draft(&Value::Null, "loser").await, draft(&draft(&Value::Null, "a").await, "b").await);
    assert_eq!(
        change(100, json!({"network": "local", "base": winner, "serve": true})).await.1["version"],
        21
    );
    assert_eq!(change(101, json!({"network": "local", "base": loser})).await.0, 409);

    let other =
        Api::new(&api.url, stdout(stack.run(&["key", "create", "--tenant", "other"]).await).trim());
    assert_eq!(answer(other.post(PATH, &write(0))).await.0, 403);
    for (path, body, status) in [
        (PATH, json!({"network": "local", "put": {"a": ""}, "delete": ["a"]}), 400),
        (PATH, json!({"network": "local", "put": {"": ""}}), 400),
        (PATH, json!({"network": "local", "put": {"a": "x".repeat(16 << 10)}}), 413),
        ("/v1/datasets/a%23b", write(0), 400),
    ] {
        assert_eq!(answer(api.post(path, &body)).await.0, status, "{path}");
    }

    await_published(api, 21).await;
    let mut wanted = BTreeSet::from_iter((0..20).map(|number| format!("own {number}")));
    wanted.extend(["a".into(), "b".into(), format!("last\t{}", writers[&20])]);
    for (db, flags) in [("a", &["--from", &*api.url][..]), ("b", &[])] {
        synced(sync(&stack, db, &stack.info.rpc_urls[0], flags)).await;
        assert_eq!(export(&stack, db).await, wanted);
    }
}

#[tokio::test]
async fn a_head_is_its_senders_alone_never_goes_back_and_is_passed_after_a_restore() {
    let node = Node::anvil(Mining::EverySecond).await;
    let stack = Stack::start(&["--rpc-url", &node.url]).await;
    stdout(push(&stack, &urls(0..3), &["--wait"]).await);
    let publish = |from: &str, version: u8| {
        let selector = &keccak256("publish(bytes32,uint64,uint64,bytes32)")[..4];
        let data =
            [selector, &keccak256("list")[..], &[0; 31], &[version], &[0; 32], &[7; 32]].concat();
        json!([{"from": from, "to": l1w_evm_node::registry::address(), "data": hex::encode_prefixed(data)}])
    };
    assert!(
        node.provider.request::<_, Value>("eth_estimateGas", publish(SENDER, 1)).await.is_err()
    );
    node.call("eth_sendTransaction", publish("0x70997970C51812dc3A010C7d01b50e0d17dc79C8", 99))
        .await;
    // What a table from before version 5 would find.
    let hash = node.call("eth_sendTransaction", publish(SENDER, 5)).await;
    until("its block", async || {
        !node.call("eth_getTransactionReceipt", json!([hash])).await.is_null()
    })
    .await;

    stdout(push(&stack, &urls(0..4), &["--wait"]).await);
    assert_eq!(synced(sync(&stack, "a", &node.url, &[])).await["version"], 6);
    assert_eq!(export(&stack, "a").await, urls(0..4));
}

#[tokio::test]
async fn the_registrys_bytecode_is_what_its_source_compiles_to() {
    let Some(home) = npm::install("solc", &["solc@0.8.39"]).await else {
        return skip("npm is not installed");
    };
    let read =
        |name| std::fs::read_to_string(lambda::root().join("infra/registry").join(name)).unwrap();
    let settings: Value = serde_json::from_str(&read("solc.json")).unwrap();
    let input = json!({"language": "Solidity", "sources": {"Registry.sol": {"content": read("Registry.sol")}}, "settings": settings});
    let mut node = tokio::process::Command::new("node");
    node.current_dir(home).args([
        "-p",
        "require('solc').compile(process.argv[1])",
        &input.to_string(),
    ]);
    let output: Value = serde_json::from_str(&stdout(node.output().await.unwrap())).unwrap();
    assert_eq!(output["errors"], Value::Null, "warnings count too");
    let compiled = &output["contracts"]["Registry.sol"]["Registry"]["evm"]["bytecode"]["object"];
    assert_eq!(*compiled, hex::encode(l1w_evm_node::registry::CODE));
    // Every mirror knows it by this address.
    assert_eq!(
        l1w_evm_node::registry::address().to_string(),
        "0x9B61FccA6bD2d5E110dd22B15d0Dd52aDC1B033B"
    );
}
