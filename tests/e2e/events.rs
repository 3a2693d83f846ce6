//! Reads change events from the chain as `docs/capture.md` and `docs/debezium.md` tell readers to.

use std::collections::BTreeMap;

use bytes::Bytes;
use l1w_tests::chain_reader;
use l1w_tests::node::{Node, SENDER};
use l1w_tests::process::eventually;
use l1w_tests::stack::Stack;
use serde_json::{Value, json};

/// PostgreSQL stores values out of line once their row is about this large.
const LARGE_BYTES: usize = 2_000;

/// All of the sender's payloads, once there are at least `count`.
pub async fn await_payloads(node: &Node, count: usize) -> Vec<Bytes> {
    let read = async || {
        let payloads = chain_reader::payloads(&chain_reader::batches(&node.provider, SENDER).await);
        Some(payloads).filter(|payloads| payloads.len() >= count)
    };
    eventually("payloads on chain", read).await
}

/// All that the stack has accepted so far: its lane publishes them before a later payload.
pub async fn all_published(stack: &Stack, node: &Node) -> Vec<Bytes> {
    stack.api.confirmed(&[stack.api.embed_text("the end").await]).await;
    let mut payloads = await_payloads(node, 0).await;
    payloads.retain(|payload| payload != "the end");
    payloads
}

pub fn parse(payloads: &[Bytes]) -> Vec<Value> {
    let mut events: Vec<Value> =
        payloads.iter().map(|payload| serde_json::from_slice(payload).unwrap()).collect();
    events
        .sort_by_key(|event| (event["seq"].as_str().unwrap().to_owned(), event["op"] != "delete"));
    events
}

/// Each row by its key, as JSON text.
pub fn rebuild(payloads: &[Bytes]) -> BTreeMap<String, Value> {
    rebuild_from(&parse(payloads))
}

pub fn rebuild_from(events: &[Value]) -> BTreeMap<String, Value> {
    let mut rows = BTreeMap::new();
    let mut deleted = None;
    for event in events {
        let key = event["key"].to_string();
        match event["op"].as_str().unwrap() {
            "truncate" => rows.clear(),
            "delete" => deleted = rows.remove(&key).map(|row| (&event["seq"], row)),
            _ => {
                let renamed = deleted.take().filter(|(seq, _)| **seq == event["seq"]);
                let earlier = rows.remove(&key).or(renamed.map(|(_, row)| row));
                rows.insert(key, completed(event, &earlier.unwrap_or_default()));
            }
        }
    }
    rows
}

/// The event's `new`, with its unknown columns settled.
fn completed(event: &Value, earlier: &Value) -> Value {
    let mut row = event["new"].clone();
    for (column, others) in event["unknown"].as_object().into_iter().flatten() {
        let is_sure = row.get(column).is_none() && *others == json!(["unchanged"]);
        let is_likely = others.as_array().unwrap().contains(&json!("unchanged"))
            && earlier[column].to_string().len() > LARGE_BYTES;
        row[column] = if is_sure || is_likely { &earlier[column] } else { &row[column] }.clone();
    }
    row
}

pub fn sorted(mut payloads: Vec<Bytes>) -> Vec<Bytes> {
    payloads.sort();
    payloads
}
