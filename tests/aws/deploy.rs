use std::collections::BTreeSet;
use std::fs::{self, File};
use std::process::Command;
use std::sync::{Arc, Mutex};

use aws_sdk_dynamodb::types::PointInTimeRecoverySpecification;
use axum::{Json, Router};
use l1w_client::wire::Event;
use l1w_tests::api::{Api, answer};
use l1w_tests::lambda::{NO_SAM, built, root, without_aws};
use l1w_tests::node::{Mining, Node};
use l1w_tests::process::{Group, build_dir, free_port, skip, until};
use l1w_tests::stack::stdout;
use l1w_tests::{chain_reader, data, dynamo};
use serde_json::{Value, json};

#[tokio::test]
async fn the_real_template_deploys_and_takes_a_payload_to_confirmed() {
    let Some(built) = built() else { return skip(NO_SAM) };
    let Ok(ministack) = which::which("ministack") else { return skip("ministack is not on PATH") };
    let (port, dir) = (free_port().to_string(), tempfile::tempdir().unwrap());
    let endpoint = format!("http://127.0.0.1:{port}");
    let mut emulator = Command::new(ministack);
    without_aws(&mut emulator).envs([
        ("BIND_HOST", "127.0.0.1"),
        ("MINISTACK_HOST", "127.0.0.1"),
        ("GATEWAY_PORT", &port),
    ]);
    emulator
        .envs([("SFTP_ENABLED", "0"), ("IOT_MTLS_ENABLED", "0")])
        .env("TMPDIR", dir.path())
        .current_dir(&dir);
    // The functions that it starts inherit this.
    emulator.env("AWS_ENDPOINT_URL", &endpoint);
    let log = File::create(build_dir().join("ministack.log")).unwrap();
    let _emulator = Group::spawn(emulator.stdout(log.try_clone().unwrap()).stderr(log));
    until("the emulator", async || reqwest::get(&endpoint).await.is_ok()).await;
    let node = Node::anvil(Mining::EverySecond).await;
    node.call("anvil_setChainId", json!([8453])).await;
    // The L1 fee oracle of an OP Stack chain: this one always answers 1,000.
    node.call(
        "anvil_setCode",
        json!(["0x420000000000000000000000000000000000000F", "0x6103e85f5260205ff3"]),
    )
    .await;

    let run = |program: &std::path::Path, args: &[&str]| {
        without_aws(&mut Command::new(program))
            .env("AWS_ENDPOINT_URL", &endpoint)
            .args(args)
            .current_dir(&dir)
            .output()
            .unwrap()
    };
    let sam = |args: &[&str]| stdout(run("sam".as_ref(), args));
    let l1w =
        |args: &[&str]| run(&build_dir().join("l1w"), &[args, &["--stack", "trial"]].concat());
    sam(&["validate", "--lint", "-t", root().join("template.yaml").to_str().unwrap()]);
    let parameters = format!(
        "Network=base RpcUrls={}/?key=SECRET AlarmEmail=alarms@example.com Lanes=2 RetentionDays=7",
        node.url
    );
    let (config, template) = (root().join("infra/deploy.toml"), built.join("template.yaml"));
    let deploy = |more: &[&str]| {
        let files = ["--config-file", config.to_str().unwrap(), "-t", template.to_str().unwrap()];
        sam(&[&["deploy", "--stack-name", "trial", "--no-confirm-changeset"], &files[..], more]
            .concat())
    };
    let deployed = deploy(&["--parameter-overrides", &parameters]);
    assert!(!deployed.contains("SECRET"));
    let outputs: Vec<Value> = serde_json::from_str(&sam(&[
        "list",
        "stack-outputs",
        "--stack-name",
        "trial",
        "--output",
        "json",
    ]))
    .unwrap();
    let url = outputs.iter().find(|output| output["OutputKey"] == "ApiUrl").unwrap()["OutputValue"]
        .as_str()
        .unwrap();

    // The emulator's host names do not resolve, so it also serves each gateway under a path.
    let gateway = url.trim_start_matches("http://").split_once(".execute-api.").unwrap().0;
    let api = Api::new(
        &format!("{endpoint}/_aws/execute-api/{gateway}/$default"),
        stdout(l1w(&["key", "create"])).trim(),
    );
    let advice = String::from_utf8(l1w(&["doctor"]).stdout).unwrap();
    let lanes = api.client.networks().await.unwrap().remove(0).lanes;
    for lane in &lanes {
        assert!(
            advice.contains(&format!("fund {}", lane.sender)) && !advice.contains("SECRET"),
            "{advice}"
        );
        node.call("anvil_setBalance", json!([lane.sender, "0xde0b6b3a7640000"])).await;
    }
    let advice = stdout(l1w(&["doctor"]));
    assert!(advice.contains("triggers: all 5 are on"), "{advice}");

    let (receiver, told) = (
        tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap(),
        Arc::new(Mutex::new(BTreeSet::new())),
    );
    stdout(l1w(&[
        "tenant",
        "webhook",
        "default",
        "--url",
        &format!("http://{}", receiver.local_addr().unwrap()),
    ]));
    let shared = told.clone();
    let note = async move |Json(event): Json<Event>| shared.lock().unwrap().extend([event.data.id]);
    tokio::spawn(axum::serve(receiver, Router::new().fallback(note)).into_future());

    let payloads = [data::ledger_row(1), data::random(1, 20_000), "from the outbox".into()];
    let quote = api.post("/v1/quote", &json!({"network": "base", "items": [{"text": "a"}]}));
    assert!(answer(quote).await.1["gas"].as_u64() > Some(21_000));
    let mut ids = api.embed("base", 0, &payloads[..2]).await;
    let row = dynamo::item(json!({"id": "a", "network": "base", "data": "from the outbox"}));
    dynamo::connect(&endpoint)
        .await
        .put_item()
        .table_name("trial-outbox")
        .set_item(Some(row))
        .send()
        .await
        .unwrap();
    ids.push(l1w_engine::model::JobId::from_key(&Default::default(), "outbox/a").0);
    until("the outbox", async || api.get("/v1/jobs?key=outbox/a").await.0 == 200).await;
    let jobs = api.confirmed(&ids).await;
    until("the webhooks", async || *told.lock().unwrap() == BTreeSet::from_iter(ids.clone())).await;
    assert_eq!(api.client.list(&Default::default()).await.unwrap().jobs.len(), ids.len());
    let mut batches = Vec::new();
    for lane in &lanes {
        batches.extend(chain_reader::batches(&node.provider, &lane.sender).await);
    }
    assert_eq!(lanes.len(), 2);
    chain_reader::assert_exactly_once(&batches, &jobs, &payloads);

    // A restore, and then a deploy that names no parameter, leave the old table and the lanes as they were.
    let dynamodb = dynamo::connect(&endpoint).await;
    // The emulator's CloudFormation ignores this setting of the template.
    let recovery = PointInTimeRecoverySpecification::builder().point_in_time_recovery_enabled(true);
    let backups = dynamodb.update_continuous_backups().table_name("trial-state");
    backups.point_in_time_recovery_specification(recovery.build().unwrap()).send().await.unwrap();
    let now = jiff::Timestamp::now().to_string();
    let restore = || l1w(&["restore", "--to", &now, "--json"]);
    let restored: Value = serde_json::from_str(&stdout(restore())).unwrap();
    assert_eq!(serde_json::from_str::<Value>(&stdout(restore())).unwrap(), restored);
    let (table, stream) =
        (restored["table"].as_str().unwrap(), restored["stream_arn"].as_str().unwrap());
    let expiry = dynamodb.describe_time_to_live().table_name(table).send().await.unwrap();
    let backups = dynamodb.describe_continuous_backups().table_name(table).send().await.unwrap();
    assert!(format!("{expiry:?}").contains("expires_at"));
    assert!(format!("{backups:?}").contains("point_in_time_recovery_status: Some(Enabled)"));
    deploy(&["--parameter-overrides", &format!("RestoredStreamArn={stream}")]);
    deploy(&[]);
    let advice = String::from_utf8(l1w(&["doctor"]).stdout).unwrap();
    assert_eq!(advice.matches("run `l1w lane recover`").count(), 2, "{advice}");
    assert!(advice.contains("triggers: all 5 are on"), "{advice}");
    stdout(l1w(&["lane", "recover"]));
    let late = api.embed("base", 9, &["after the restore".into()]).await;
    api.confirmed(&[&ids[..], &late].concat()).await;
    for (table, has_it) in [(table, true), ("trial-state", false)] {
        let key = dynamo::item(json!({"pk": format!("job#{}", late[0])}));
        let item =
            dynamodb.get_item().table_name(table).set_key(Some(key)).send().await.unwrap().item;
        assert_eq!(item.is_some(), has_it, "{table}");
    }
    assert!(!fs::read_to_string(build_dir().join("ministack.log")).unwrap().contains("key=SECRET"));
}
