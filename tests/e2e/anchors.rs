use std::fs;
use std::process::Output;

use futures::future::join_all;
use l1w_client::wire::{BulkItem, Job, Mode};
use l1w_engine::model::Digest;
use l1w_format::Kind;
use l1w_tests::api::{answer, id_of};
use l1w_tests::node::{Mining, Node, SENDER};
use l1w_tests::process::{eventually, until};
use l1w_tests::stack::{Stack, stderr_of_failure, stdout};
use l1w_tests::{chain_reader, data, dynamo};
use reqwest::Method;
use serde_json::{Value, json};

const OTHER_SENDER: &str = "0x70997970C51812dc3A010C7d01b50e0d17dc79C8";

pub async fn verify(
    stack: &Stack,
    receipt: &Value,
    data: &[u8],
    sender: &str,
    node: &str,
) -> Output {
    fs::write(stack.path("receipt.json"), receipt.to_string()).unwrap();
    fs::write(stack.path("data"), data).unwrap();
    stack.run(&["verify", "receipt.json", "data", "--sender", sender, "--rpc-url", node]).await
}

/// Of the receipt and data that `verify` last wrote, by the script that the docs show.
pub async fn verify_as_the_docs_do(stack: &Stack, node: &str) -> bool {
    let root = l1w_tests::lambda::root();
    let script = root.join("examples/python/verify.py");
    let docs = fs::read_to_string(root.join("docs/anchors.md")).unwrap();
    assert!(docs.contains(&fs::read_to_string(&script).unwrap()));
    let mut python = tokio::process::Command::new("python3");
    python.arg(script).args([stack.path("receipt.json"), stack.path("data")]).args([SENDER, node]);
    python.output().await.unwrap().status.success()
}

pub async fn receipt(stack: &Stack, job: &Job) -> Value {
    serde_json::from_str(&stdout(stack.run(&["receipt", &job.id.to_string()]).await)).unwrap()
}

/// Each copy has one of the value's numbers or strings changed.
pub fn alterations(value: &Value) -> Vec<Value> {
    let with = |place: Value, changed| {
        let mut copy = value.clone();
        match place.as_str() {
            Some(name) => copy[name] = changed,
            None => copy[place.as_u64().unwrap() as usize] = changed,
        }
        copy
    };
    let inner = |(place, inner): (Value, &Value)| {
        Vec::from_iter(alterations(inner).into_iter().map(|changed| with(place.clone(), changed)))
    };
    match value {
        Value::Object(fields) => {
            fields.iter().map(|(name, field)| (json!(name), field)).flat_map(inner).collect()
        }
        Value::Array(items) => items
            .iter()
            .enumerate()
            .map(|(place, item)| (json!(place), item))
            .flat_map(inner)
            .collect(),
        Value::Number(number) => vec![json!(number.as_u64().unwrap() + 1)],
        Value::String(text) => vec![json!(format!(
            "{}{}",
            &text[..text.len() - 1],
            if text.ends_with('0') { 1 } else { 0 }
        ))],
        _ => Vec::new(),
    }
}

#[tokio::test]
async fn ten_thousand_anchors_cost_under_25_gas_each() {
    let node = Node::anvil(Mining::EverySecond).await;
    let stack = Stack::start(&["--rpc-url", &node.url]).await;
    // Held back, so that how fast this machine submits them does not decide the batches.
    stdout(stack.run(&["network", "pause", "local"]).await);
    let lines: Vec<_> = (0..10_000).map(data::ledger_row).collect();
    fs::write(stack.path("lines"), lines.join(&b'\n')).unwrap();
    let embed = ["embed", "lines", "--lines", "--anchor", "--json", "--wait"];
    stdout(stack.run(&embed[..5]).await);
    stdout(stack.run(&["network", "resume", "local"]).await);
    let jobs: Vec<Job> = stdout(stack.run(&embed).await)
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();

    let batches = chain_reader::batches(&node.provider, SENDER).await;
    let mut gas = 0;
    for batch in &batches {
        assert!(matches!(&batch.entries[..], [root] if root.kind == Kind::AnchorRoot));
        let mined = node.call("eth_getTransactionReceipt", json!(batch.tx_hashes)).await;
        gas += u64::from_str_radix(&mined["gasUsed"].as_str().unwrap()[2..], 16).unwrap();
    }
    assert!(
        gas < 25 * 10_000
            && gas == jobs.iter().map(|job| job.cost.as_ref().unwrap().gas).sum::<u64>(),
        "{gas}"
    );
    for place in [0, 4_999, 9_999] {
        stdout(
            verify(&stack, &receipt(&stack, &jobs[place]).await, &lines[place], SENDER, &node.url)
                .await,
        );
        assert!(verify_as_the_docs_do(&stack, &node.url).await);
    }
}

#[tokio::test]
async fn a_receipt_outlives_the_service_and_fails_on_any_change() {
    let (node, other_chain) =
        (Node::anvil(Mining::EverySecond).await, Node::anvil(Mining::EverySecond).await);
    let mut stack = Stack::start(&["--rpc-url", &node.url]).await;
    stdout(stack.run(&["network", "pause", "local"]).await);
    let payloads = [
        data::invoice(0),
        data::invoice(1),
        data::invoice(2),
        data::invoice(3),
        data::random(4, 200_000),
    ];
    let modes = [Mode::Embed, Mode::Anchor, Mode::Embed, Mode::Anchor, Mode::Embed];
    let mut ids = Vec::new();
    for (number, (payload, mode)) in payloads.iter().zip(modes).enumerate() {
        let item = BulkItem::new(number.to_string(), payload);
        ids.push(stack.api.client.submit("local", mode, vec![item]).await.unwrap().jobs[0].id);
    }
    assert_eq!(stack.api.get(&format!("/v1/jobs/{}/receipt", ids[0])).await.0, 409);
    stdout(stack.run(&["network", "resume", "local"]).await);
    let jobs = stack.api.confirmed(&ids).await;
    // One batch holds the root and both small payloads.
    assert_eq!(Vec::from_iter(jobs.iter().map(|job| job.index.unwrap())), [1, 0, 2, 0, 0]);
    let receipts = join_all(jobs.iter().map(|job| receipt(&stack, job))).await;
    stack.stop().await;

    let check =
        async |receipt: &Value, data: &[u8]| verify(&stack, receipt, data, SENDER, &node.url).await;
    for ((receipt, payload), job) in receipts.iter().zip(&payloads).zip(&jobs) {
        let said = stdout(check(receipt, payload).await);
        assert!(said.contains(&format!("in block {}, at 20", job.block_number.unwrap())), "{said}");
        assert!(stderr_of_failure(check(receipt, &payload[1..]).await).contains("not the one"));
    }
    for place in [0, 1, 4] {
        let (receipt, payload) = (&receipts[place], &payloads[place]);
        for altered in alterations(receipt) {
            assert!(!check(&altered, payload).await.status.success(), "{altered}");
        }
        // Another job's proof, claimed for this data.
        let mut borrowed = receipts[(place + 2) % 4].clone();
        borrowed["sha256"] = receipt["sha256"].clone();
        assert!(stderr_of_failure(check(&borrowed, payload).await).contains("does not hold"));
        let mut renamed = receipt.clone();
        renamed["sender"] = json!(OTHER_SENDER);
        for claim in [receipt, &renamed] {
            assert!(
                stderr_of_failure(verify(&stack, claim, payload, OTHER_SENDER, &node.url).await)
                    .contains("sender")
            );
        }
        other_chain.mine(20).await;
        assert!(!verify(&stack, receipt, payload, SENDER, &other_chain.url).await.status.success());
    }
    node.call("anvil_setChainId", json!([1])).await;
    assert!(stderr_of_failure(check(&receipts[1], &payloads[1]).await).contains("for chain 31337"));
}

#[tokio::test]
async fn every_intake_can_anchor_and_no_payload_is_kept_anywhere() {
    let node = Node::anvil(Mining::EverySecond).await;
    let config =
        "[capture.Books]\nnetwork = 'local'\nmode = 'anchor'\nkey = ['id']\nfields = ['note']";
    let mut stack = Stack::start_with_files(
        &["--rpc-url", &node.url, "--config", "l1w.toml"],
        &[("l1w.toml", config)],
    )
    .await;
    let (api, secret) =
        (&stack.api, |intake: &str| format!("CONFIDENTIAL by {intake} ").repeat(40));
    let one = async |key: &str, mut body: Value| {
        (body["network"], body["mode"]) = (json!("local"), json!("anchor"));
        answer(api.post("/v1/jobs", &body).header("Idempotency-Key", key)).await
    };
    let raw = api
        .request(Method::POST, "/v1/jobs?network=local&mode=anchor")
        .header("Content-Type", "application/octet-stream");
    let mutation =
        "mutation($data: [Byte]!) { embedData(data: $data, network: LOCAL, mode: ANCHOR) }";
    let large = secret("file").repeat(5_000);
    fs::write(stack.path("large"), &large).unwrap();
    let file: Value =
        serde_json::from_str(&stdout(stack.run(&["embed", "large", "--anchor", "--json"]).await))
            .unwrap();
    let ids = [
        id_of(&one("a", json!({"text": secret("json")})).await.1),
        id_of(&answer(raw.body(secret("raw"))).await.1),
        id_of(
            &api.graphql(mutation, json!({"data": secret("graphql").as_bytes()})).await["data"]["embedData"],
        ),
        id_of(&file),
    ];
    let digest = Digest::of(secret("json").as_bytes()).to_string();
    for (body, status) in [
        (json!({"digest": digest.to_uppercase()}), 200),
        (json!({"text": "other"}), 409),
        (json!({"digest": "abc"}), 400),
        (json!({"digest": digest, "text": "a"}), 400),
        (json!({"text": ""}), 400),
    ] {
        assert_eq!(one("a", body.clone()).await.0, status, "{body}");
    }
    assert_eq!(
        answer(api.post("/v1/jobs", &json!({"network": "local", "digest": digest}))).await.1["field"],
        "digest"
    );

    // Before the user's own rows go in.
    api.confirmed(&ids).await;
    for file in fs::read_dir(stack.path(".l1w"))
        .unwrap()
        .map(|file| file.unwrap().path())
        .filter(|path| path.is_file())
    {
        assert!(
            !String::from_utf8_lossy(&fs::read(&file).unwrap()).contains("CONFIDENTIAL"),
            "{}",
            file.display()
        );
    }
    let dynamodb = dynamo::connect(&stack.info.aws_endpoint).await;
    dynamo::create_table(&dynamodb, "Books").await;
    dynamo::enable_stream(&dynamodb, "Books").await;
    let row = json!({"id": "a", "network": "local", "mode": "anchor", "data": secret("outbox")});
    let writes = [
        dynamo::put(&stack.info.outbox_table, row, None),
        dynamo::put("Books", json!({"id": "a", "note": secret("capture")}), None),
    ];
    dynamodb.transact_write_items().set_transact_items(Some(writes.into())).send().await.unwrap();
    let all = async || {
        Some(api.client.list(&Default::default()).await.unwrap().jobs)
            .filter(|jobs| jobs.len() == 6)
    };
    let all: Vec<_> = eventually("both rows", all).await.iter().map(|job| job.id).collect();
    assert!(api.confirmed(&all).await.iter().all(|job| job.mode == Mode::Anchor));
    until("the row's deletion", async || {
        dynamo::scan(&dynamodb, &stack.info.outbox_table).await.is_empty()
    })
    .await;

    let event = json!({"key": {"id": "a"}, "new": {"note": secret("capture")}, "old": null, "op": "insert", "seq": "", "table": "Books", "v": 1});
    let data = [
        secret("json"),
        secret("raw"),
        secret("graphql"),
        large,
        secret("outbox"),
        event.to_string(),
    ];
    let outbox = id_of(&one("outbox/a", json!({"text": secret("outbox")})).await.1);
    let ids = [&ids[..], &[outbox]].concat();
    let ids: Vec<_> =
        ids.iter().chain(all.iter().filter(|id| !ids.contains(id))).copied().collect();
    for (job, data) in api.confirmed(&ids).await.iter().zip(data) {
        assert!(
            stdout(
                verify(&stack, &receipt(&stack, job).await, data.as_bytes(), SENDER, &node.url)
                    .await
            )
            .contains("anchored")
        );
    }
    for item in
        [dynamo::scan(&dynamodb, "l1w-state").await, dynamo::scan(&dynamodb, "l1w-blobs").await]
            .concat()
    {
        let bytes = item
            .values()
            .filter_map(|value| value.as_b().ok())
            .map(|blob| String::from_utf8_lossy(blob.as_ref()));
        assert!(
            !(format!("{item:?}") + &String::from_iter(bytes)).contains("CONFIDENTIAL")
                && !item.contains_key("payload")
        );
    }
    let batches = chain_reader::batches(&node.provider, SENDER).await;
    assert!(
        batches
            .iter()
            .flat_map(|batch| &batch.entries)
            .all(|entry| entry.kind == Kind::AnchorRoot && entry.data.len() == 32)
    );
    stack.stop().await;
    assert!(!stack.log().contains("CONFIDENTIAL") && !stack.log().contains(&digest));
}
