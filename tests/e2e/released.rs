//! What users stored with a release opens whole. `tests/released/README.md` lists what that is.

use std::fs;
use std::path::Path;

use bytes::Bytes;
use l1w_format::Kind;
use l1w_tests::api::{Api, answer, id_of};
use l1w_tests::chain_reader;
use l1w_tests::lambda::root;
use l1w_tests::node::{Node, SENDER};
use l1w_tests::process::until;
use l1w_tests::stack::{Stack, stdout};
use serde_json::{Value, json};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use crate::events::sorted;

fn copy_files(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for file in fs::read_dir(from).unwrap().flatten().filter(|file| file.path().is_file()) {
        fs::copy(file.path(), to.join(file.file_name())).unwrap();
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

/// Its URL, and the calls that it gets.
async fn webhook_receiver() -> (String, UnboundedReceiver<(axum::http::HeaderMap, Bytes)>) {
    let (sender, calls) = unbounded_channel();
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let receive = async move |headers, body| drop(sender.send((headers, body)));
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(receive)).into_future());
    (url, calls)
}

#[tokio::test]
async fn a_stack_of_release_0_2_opens_finishes_its_work_and_repeats_nothing() {
    let (released, dir) = (root().join("tests/released/0.2.0"), tempfile::tempdir().unwrap());
    copy_files(&released, dir.path());
    copy_files(&released.join("dev"), &dir.path().join(".l1w"));
    let expected: Value =
        serde_json::from_slice(&fs::read(released.join("expected.json")).unwrap()).unwrap();
    let jobs = expected["jobs"].as_array().unwrap();
    let node = Node::anvil_with_chain(&released.join("chain.json")).await;
    let count_events = async || {
        let batches = chain_reader::batches(&node.provider, SENDER).await;
        let entries = batches.iter().flat_map(|batch| &batch.entries);
        entries.filter(|entry| entry.kind == Kind::ChangeEvent).count()
    };
    let events_before = count_events().await;
    let stack = Stack::start_in(dir, &["--rpc-url", &node.url, "--config", "l1w.toml"]).await;
    let run = async |args: &[&str]| stdout(stack.run(args).await);
    let api_of = |tenant| Api::new(&stack.api.url, text(&expected["api_keys"][tenant]));
    let repeat = async |job: &Value, text: &Value| {
        let body = json!({"network": "local", "mode": job["mode"], "text": text});
        let request = api_of(job["tenant"].as_str().unwrap().to_owned()).post("/v1/jobs", &body);
        answer(request.header("Idempotency-Key", job["key"].as_str().unwrap())).await
    };

    // The operator's settings.
    let revoked = Api::new(&stack.api.url, text(&expected["revoked_key"]));
    assert_eq!(revoked.get("/v1/networks").await.0, 401);
    let shop = api_of("shop".to_owned());
    let past_its_limit = json!({"network": "local", "text": "x".repeat(1_001)});
    assert_eq!(answer(shop.post("/v1/jobs", &past_its_limit)).await.0, 413);
    let webhook = run(&["tenant", "webhook", "shop", "--json"]).await;
    assert!(webhook.contains("https://hooks.example"));
    let (url, mut webhook_calls) = webhook_receiver().await;
    run(&["tenant", "webhook", "shop", "--url", &url]).await;
    assert!(run(&["capture", "set-aside"]).await.contains("lacks the key attribute id"));
    assert_eq!(run(&["mirror", "export", "--db", "mirror.sqlite"]).await.lines().count(), 3);

    // Each key guards its job both before and after the job is finished.
    let waiting = jobs.iter().find(|job| job["state"] == "waiting").unwrap();
    let (status, repeated) = repeat(waiting, &waiting["text"]).await;
    assert_eq!((status, &repeated["reason"]), (200, &json!("paused")));
    run(&["network", "resume", "local"]).await;
    for job in jobs {
        assert_eq!(repeat(job, &json!("other content")).await.0, 409, "{}", job["key"]);
        if job["state"] == "cancelled" {
            assert_eq!(repeat(job, &job["text"]).await.0, 410);
            continue;
        }
        let (api, id) = (api_of(text(&job["tenant"]).to_owned()), id_of(job));
        api.confirmed(&[id]).await;
        let (status, repeated) = repeat(job, &job["text"]).await;
        assert_eq!((status, id_of(&repeated)), (200, id));
        assert_eq!(id_of(&api.get(&format!("/v1/jobs?key={}", text(&job["key"]))).await.1), id);
        for (field, value) in job["job"].as_object().into_iter().flatten() {
            assert_eq!(repeated[field], *value, "{field} of {}", job["key"]);
        }

        fs::write(stack.path("data"), text(&job["text"])).unwrap();
        let today = api.get(&format!("/v1/jobs/{id}/receipt")).await.1;
        for receipt in [Some(&today), job.get("receipt")].into_iter().flatten() {
            fs::write(stack.path("receipt"), receipt.to_string()).unwrap();
            run(&["verify", "receipt", "data", "--sender", SENDER, "--rpc-url", &node.url]).await;
        }
    }
    let (headers, body) = webhook_calls.recv().await.unwrap();
    let secret = standardwebhooks::Webhook::new(text(&expected["webhook_secret"])).unwrap();
    secret.verify(&body, &headers).unwrap();

    let published = async || stack.api.get("/v1/datasets/blocked?network=local").await.1;
    until("the second version", async || published().await["published"] == 2).await;
    let sync = ["mirror", "sync", "blocked", "--publisher", SENDER, "--rpc-url", &node.url];
    for way in [&["--db", "mirror.sqlite", "--from", &stack.api.url][..], &["--db", "new.sqlite"]] {
        run(&[&sync[..], way].concat()).await;
        let keys = run(&["mirror", "export", "--db", way[1]]).await;
        let keys = sorted(keys.lines().map(|key| key.to_owned().into()).collect());
        assert_eq!(keys, ["a.example", "b.example", "c.example", "d.example"]);
    }

    // Reruns and replays make no job.
    let count_jobs = async || stack.api.client.list(&Default::default()).await.unwrap().jobs.len();
    let jobs_before = count_jobs().await;
    for (name, flags) in [("embedded", &[][..]), ("anchored", &["--anchor"])] {
        let lines = run(&[&["embed", "lines.txt", "--lines"], flags].concat()).await;
        let ids = lines.lines().map(|line| line.split(' ').next().unwrap());
        assert_eq!(json!(Vec::from_iter(ids)), expected["lines"][name]);
    }
    let replayed = answer(stack.api.post("/v1/debezium", &expected["changes"])).await;
    assert_eq!(replayed, (200, json!({"events": 7, "set_aside": 1})));
    assert_eq!(count_jobs().await, jobs_before);

    assert_eq!(count_events().await, events_before);
    let batches = chain_reader::batches(&node.provider, SENDER).await;
    let entries = batches.iter().flat_map(|batch| &batch.entries);
    let plain = entries.filter(|entry| entry.kind == Kind::Plain).map(|entry| entry.data.clone());
    let embedded = jobs.iter().filter(|job| job["mode"] == "embed" && job["state"] != "cancelled");
    let lines = fs::read_to_string(released.join("lines.txt")).unwrap();
    let embedded = embedded.map(|job| text(&job["text"])).chain(lines.lines());
    assert!(
        sorted(plain.collect()) == sorted(embedded.map(|text| text.to_owned().into()).collect())
    );
}
