//! Input past a limit is refused within bounded memory, before anything is stored.

use std::fs;

use l1w_tests::api::answer;
use l1w_tests::process::peak_mebibytes;
use l1w_tests::stack::{Stack, stderr_of_failure};
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};
use tokio::process::Command;

/// The answer holds `cause`, and the stack neither grew by much nor stored a job.
async fn assert_refused(request: impl Fn(&Stack) -> RequestBuilder, cause: &str) {
    let stack = Stack::start(&[]).await;
    let before = peak_mebibytes(stack.pid());
    let (_, problem) = answer(request(&stack)).await;
    let growth = peak_mebibytes(stack.pid()) - before;
    assert!(problem.to_string().contains(cause), "{:.300}", problem.to_string());
    assert!(growth < 64.0, "it took {growth} MiB");
    assert_eq!(stack.api.client.list(&Default::default()).await.unwrap().jobs, []);
}

fn graphql(query: String, variables: Value) -> impl Fn(&Stack) -> RequestBuilder {
    move |stack| stack.api.post("/graphql", &json!({"query": query, "variables": variables}))
}

#[tokio::test]
async fn fragments_that_multiply_are_refused() {
    for depth in [20, 30] {
        let doubling = |level| format!("fragment f{level} on Query{{...f{0} ...f{0}}}", level + 1);
        let fragments = String::from_iter((0..depth).map(doubling));
        let query = format!("{{...f0}} {fragments} fragment f{depth} on Query{{__typename}}");
        assert_refused(graphql(query, json!({})), "with its fragments expanded").await;
    }
}

#[tokio::test]
async fn aliases_do_not_multiply_what_one_request_may_publish() {
    let call = |alias| format!("a{alias}: embedData(data: $data, network: LOCAL) ");
    let query = format!("mutation($data: [Byte]!) {{ {} }}", String::from_iter((0..100).map(call)));
    let variables = json!({"data": vec![7; 256 << 10]});
    assert_refused(graphql(query, variables), "too large together").await;
}

#[tokio::test]
async fn millions_of_empty_items_are_refused_before_they_are_all_read() {
    let body = format!(r#"{{"network":"local","items":[{}{{}}]}}"#, "{},".repeat(2_000_000));
    let quote = |stack: &Stack| stack.api.request(Method::POST, "/v1/quote").body(body.clone());
    assert_refused(quote, "1000 items").await;
}

#[tokio::test]
async fn a_compressed_body_is_refused() {
    let raw = |stack: &Stack| {
        let request = stack.api.request(Method::POST, "/v1/jobs?network=local");
        let request = request.header("Content-Type", "application/octet-stream");
        request.header("Content-Encoding", "gzip").body(&b"\x1f\x8b\x08"[..])
    };
    assert_refused(raw, "Content-Encoding").await;
}

/// Runs `l1w` on a file of these contents, with a cap on its memory, and expects a refusal.
async fn assert_file_is_refused(args: &[&str], contents: String, cap_mebibytes: u32, cause: &str) {
    let stack = Stack::start(&[]).await;
    fs::write(stack.path("input.csv"), contents).unwrap();
    let mut command = Command::new("sh");
    command.arg("-c").arg(format!("ulimit -d {}; exec \"$@\"", cap_mebibytes << 10)).arg("sh");
    command.arg(stack.l1w().as_std().get_program()).args(args).arg("input.csv");
    let error = stderr_of_failure(command.current_dir(stack.path("")).output().await.unwrap());
    assert!(error.contains(cause), "{error:.300}");
    assert_eq!(stack.api.client.list(&Default::default()).await.unwrap().jobs, []);
    assert_eq!(stack.api.get("/v1/datasets/list?network=local").await.0, 404);
}

#[tokio::test]
async fn a_list_of_too_many_entries_is_refused_even_in_a_dry_run() {
    let entries = String::from_iter((0..=1 << 22).map(|number| format!("{number}\n")));
    let args = ["dataset", "push", "--dry-run", "--format", "lines", "list"];
    assert_file_is_refused(&args, entries, 1_024, "4194304 entries").await;
}

#[tokio::test]
async fn a_huge_line_of_commas_is_refused() {
    let line = format!("key,value\n{}", ",".repeat(100_000_000));
    assert_file_is_refused(&["dataset", "push", "list"], line, 512, "line 2").await;
}

#[tokio::test]
async fn too_many_tiny_lines_are_refused() {
    let lines = "a\n".repeat(100_000_000);
    assert_file_is_refused(&["embed", "--lines"], lines, 1_024, "5000000 payloads").await;
}
