//! `dataset push` of lists as their publishers write them.

use std::fs;

use l1w_tests::node::{Mining, Node, SENDER};
use l1w_tests::stack::{Stack, stderr_of_failure, stdout};

/// Each file is pushed with its flags, and then mirrored from the chain.
async fn assert_keys(files: &[(&str, &str, &[&str])], keys: &[&str]) {
    let node = Node::anvil(Mining::EverySecond).await;
    let stack = Stack::start(&["--rpc-url", &node.url]).await;
    let push_and_mirror = async |number: usize, (file, contents, flags): (&str, &str, &[&str])| {
        let name = &format!("list{number}");
        fs::write(stack.path(file), contents).unwrap();
        let pushed = stack.run(&[&["dataset", "push", name, file, "--wait"], flags].concat()).await;
        let forecast = String::from_utf8_lossy(&pushed.stderr);
        assert!(pushed.status.success() && forecast.contains(keys[0]), "{file}: {forecast}");
        let sync =
            ["mirror", "sync", name, "--db", name, "--publisher", SENDER, "--rpc-url", &node.url];
        stdout(stack.run(&sync).await);
        let entries = stdout(stack.run(&["mirror", "export", "--db", name, "--json"]).await);
        let entries =
            entries.lines().map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap());
        assert_eq!(Vec::from_iter(entries.map(|entry| entry["key"].clone())), keys, "{file}");
    };
    let pushes = files.iter().enumerate().map(|(number, file)| push_and_mirror(number, *file));
    futures::future::join_all(pushes).await;
}

#[tokio::test]
async fn comments_hosts_files_adblock_rules_and_json_give_their_keys() {
    let two_lists =
        "{\n  \"blacklist\": [\n    \"bad.example\"\n  ],\n  \"whitelist\": [\"good.example\"]\n}";
    let files: [(_, _, &[&str]); 6] = [
        ("plain.txt", "# Updated\nbad.example", &[]),
        ("hosts", "127.0.0.1 localhost\r\n0.0.0.0 bad.example # spam\r\n", &[]),
        ("adblock.txt", "[Adblock Plus 2.0]\n! Title: x\n||bad.example^", &[]),
        ("array.json", r#"["bad.example"]"#, &[]),
        ("array.txt", "\u{feff}[\"bad.example\"]", &[]),
        ("two.json", two_lists, &["--array", "blacklist"]),
    ];
    assert_keys(&files, &["bad.example"]).await;
}

#[tokio::test]
async fn a_numbered_column_can_be_the_key() {
    let ranks = "1,first.example\r\n2,second.example\r\n";
    let files: [(_, _, &[&str]); 1] = [("ranks.csv", ranks, &["--no-header", "--key", "2"])];
    assert_keys(&files, &["first.example", "second.example"]).await;
}

#[tokio::test]
async fn a_list_that_could_be_read_in_two_ways_is_refused_with_the_cause() {
    let stack = Stack::start(&[]).await;
    for (file, contents, cause) in [
        ("two.json", r#"{"blacklist": ["bad.example"], "whitelist": ["good.example"]}"#, "--array"),
        ("ranks.csv", "1,first.example\n2,second.example", "--no-header"),
        ("adblock.txt", "[Adblock Plus 2.0]\n||bad.example^\n@@||good.example^", "line 3"),
    ] {
        fs::write(stack.path(file), contents).unwrap();
        let error = stderr_of_failure(stack.run(&["dataset", "push", "list", file]).await);
        assert!(error.contains(cause), "{file}: {error}");
    }
    assert_eq!(stack.api.get("/v1/datasets/list?network=local").await.0, 404);
}
