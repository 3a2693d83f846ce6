use l1w_tests::api::answer;
use l1w_tests::node::{Mining, Node};
use l1w_tests::stack::{Stack, stdout};
use reqwest::Method;
use serde_json::{Value, json};

use crate::events::{all_published, parse, rebuild};

const CONFIG: &str = "[capture.'public.orders']
network = 'local'
table = 'orders'
key = ['id']
fields = ['total', 'note']
[capture.'shop.orders']
network = 'local'
key = ['id']
[capture.'public.paid']
network = 'local'
key = ['id']
fields = ['total']
where = { state = 'paid' }
[capture.'shop.stock']
network = 'local'
key = ['id']
fields = ['total']
[capture.'public.theirs']
network = 'local'
tenant = 'other'
key = ['id']";

fn event(op: &str, lsn: u64, before: Value, after: Value) -> Value {
    let source = json!({"connector": "postgresql", "name": "db", "db": "shop", "schema": "public", "table": "orders", "lsn": lsn});
    json!({"before": before, "after": after, "source": source, "op": op, "ts_ms": fastrand::u32(..)})
}

fn wrapped(payload: &Value) -> Value {
    let total = json!({"field": "total", "type": "bytes", "name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": "2"}});
    let image = |name| json!({"field": name, "type": "struct", "fields": [total]});
    json!({"schema": {"type": "struct", "fields": [image("before"), image("after")]}, "payload": payload})
}

async fn start() -> (Node, Stack) {
    let node = Node::anvil(Mining::EverySecond).await;
    let args = ["--rpc-url", &node.url, "--config", "l1w.toml"];
    let stack = Stack::start_with_files(&args, &[("l1w.toml", CONFIG)]).await;
    (node, stack)
}

#[tokio::test]
async fn debezium_events_land_once_through_the_mapping() {
    let (node, stack) = start().await;
    let (api, null) = (&stack.api, json!(null));
    let log_in = |password: &str| {
        let body =
            json!({"username": "debezium", "password": password, "tokenExpiryInMinutes": 60});
        answer(api.http.post(format!("{}/v1/debezium/auth/authenticate", api.url)).json(&body))
    };
    assert_eq!(log_in("guess").await.0, 401);
    let token = format!("Bearer: {}", log_in(&stack.info.api_key).await.1["jwt"].as_str().unwrap());
    let send = |body: &Value| {
        answer(
            api.http
                .post(format!("{}/v1/debezium", api.url))
                .header("Authorization", &token)
                .json(body),
        )
    };
    let elsewhere = |source: Value| json!({"op": "c", "after": {"id": 7}, "source": source});

    let row =
        |id, total: Value, note| json!({"id": id, "total": total, "note": note, "card": "SECRET"});
    let changes = [
        event("r", 900, null.clone(), row(1, json!(10), "a")),
        event("r", 900, null.clone(), row(2, json!(20), "b")),
        // It began before the snapshot was taken, and committed after.
        event("u", 800, null.clone(), row(1, json!(11), "a")),
        wrapped(&event("c", 1000, null.clone(), row(3, json!("/tQ="), "c"))),
        event("d", 1100, json!({"id": 2}), null.clone()),
        event("u", 1200, row(1, json!(11), "a"), row(1, json!(12), "__debezium_unavailable_value")),
        elsewhere(
            json!({"connector": "mysql", "db": "shop", "table": "orders", "file": "bin.000003", "pos": 154, "row": 0}),
        ),
    ];
    for change in &changes {
        assert_eq!(send(change).await, (200, json!({"events": 1, "set_aside": 0})));
    }
    assert_eq!(send(&json!(changes)).await.1["events"], 7);
    let unmapped = elsewhere(
        json!({"connector": "postgresql", "schema": "public", "table": "people", "lsn": 1}),
    );
    for nothing in [
        null.clone(),
        json!({"schema": null, "payload": null}),
        json!({"ts_ms": 1}),
        json!({"status": "BEGIN", "id": "5"}),
        unmapped,
    ] {
        assert_eq!(send(&nothing).await, (200, json!({"events": 0, "set_aside": 0})));
    }
    assert_eq!(answer(api.request(Method::POST, "/v1/debezium")).await.0, 200);
    assert_eq!(
        send(&event("c", 1300, null.clone(), row(4, json!(1), &"x".repeat(300_000)))).await.1["set_aside"],
        1
    );
    assert_eq!(send(&json!({"id": 1, "total": 5})).await.0, 400);
    assert_eq!(
        send(&elsewhere(json!({"connector": "postgresql", "schema": "public", "table": "orders"})))
            .await
            .0,
        400
    );
    assert_eq!(
        send(&elsewhere(
            json!({"connector": "postgresql", "schema": "public", "table": "theirs", "lsn": 1})
        ))
        .await
        .0,
        403
    );

    let payloads = all_published(&stack, &node).await;
    assert_eq!(payloads.len(), 7);
    assert!(!String::from_utf8(payloads.concat()).unwrap().contains("SECRET"));
    let rows = json!({r#"{"id":1}"#: {"total": 12, "note": "a"}, r#"{"id":3}"#: {"total": -3.0, "note": "c"}, r#"{"id":7}"#: {}});
    assert_eq!(json!(rebuild(&payloads)), rows);
}

/// How many of the changes were set aside, and the events on chain.
async fn publish(changes: &[Value]) -> (u64, Vec<Value>) {
    let (node, stack) = start().await;
    let (status, counts) = answer(stack.api.post("/v1/debezium", &json!(changes))).await;
    assert_eq!(status, 200, "{counts}");
    assert_eq!(answer(stack.api.post("/v1/debezium", &json!(changes))).await.1, counts);
    let set_aside = counts["set_aside"].as_u64().unwrap();
    let listed = stdout(stack.run(&["capture", "set-aside", "--json"]).await);
    assert_eq!(listed.lines().count() as u64, set_aside);
    (set_aside, parse(&all_published(&stack, &node).await))
}

fn with_columns(columns: Value, payload: Value) -> Value {
    let image = json!({"field": "after", "type": "struct", "fields": columns});
    json!({"schema": {"type": "struct", "fields": [image]}, "payload": payload})
}

#[tokio::test]
async fn the_values_that_debezium_makes_up_for_a_deleted_row_are_not_believed() {
    let delete = event("d", 1, json!({"id": 1, "total": 0, "note": "", "state": ""}), Value::Null);
    let mut filtered = delete.clone();
    filtered["source"]["table"] = json!("paid");
    let (set_aside, events) = publish(&[delete, filtered]).await;
    assert_eq!((set_aside, events.len(), &events[0]["old"]), (1, 1, &json!({})));
}

#[tokio::test]
async fn no_placeholder_of_an_unchanged_large_value_is_published() {
    let placeholders = [
        json!("__debezium_unavailable_value"),
        json!(["__debezium_unavailable_value"]),
        json!("X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ=="),
        json!(b"__debezium_unavailable_value"),
        json!(["b68a35a7-17ad-35b3-af2a-ae46edb4545a"]),
        json!({"__debezium_unavailable_value": "__debezium_unavailable_value"}),
    ];
    let update =
        |(lsn, note)| event("u", lsn, Value::Null, json!({"id": 1, "total": 5, "note": note}));
    let (_, events) = publish(&Vec::from_iter((1..).zip(&placeholders).map(update))).await;
    assert_eq!(events.len(), placeholders.len());
    for event in events {
        assert_eq!(
            [&event["new"], &event["unknown"], &event["v"]],
            [&json!({"total": 5}), &json!({"note": ["unchanged"]}), &json!(2)]
        );
    }
}

#[tokio::test]
async fn the_decimals_of_an_array_are_numbers() {
    let decimal = json!({"type": "bytes", "name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": "2"}});
    let columns = json!([{"field": "total", "type": "array", "items": decimal}]);
    let insert = event("c", 1, Value::Null, json!({"id": 1, "total": ["BOI=", null]}));
    let (_, events) = publish(&[with_columns(columns, insert)]).await;
    assert_eq!(events[0]["new"], json!({"total": [12.5, null]}));
}

#[tokio::test]
async fn dates_and_times_need_no_schema_to_be_read_and_one_of_an_unknown_unit_is_set_aside() {
    let insert = |id: u64, note_type: &str| {
        let columns = json!([
            {"field": "total", "type": "int32", "name": "io.debezium.time.Date"},
            {"field": "note", "type": "int64", "name": note_type},
        ]);
        let row = json!({"id": id, "total": 20_820, "note": 1_798_884_000_000_000_u64});
        with_columns(columns, event("c", id, Value::Null, row))
    };
    let changes =
        [insert(1, "io.debezium.time.MicroTimestamp"), insert(2, "io.debezium.time.Fortnight")];
    let (set_aside, events) = publish(&changes).await;
    assert_eq!((set_aside, events.len()), (1, 1));
    assert_eq!(events[0]["new"], json!({"total": "2027-01-02", "note": "2027-01-02T10:00:00"}));
}

#[tokio::test]
async fn the_changes_of_a_compressed_mysql_transaction_all_land_in_order_or_are_set_aside() {
    let update = |pos: u64, order: Option<u64>, [from, to]: [u64; 2]| {
        let source = json!({"connector": "mysql", "db": "shop", "table": "stock", "file": "bin.000003", "pos": pos, "row": 0});
        let transaction = order.map(|order| json!({"id": "t", "total_order": order}));
        json!({"op": "u", "before": {"id": 1, "total": from}, "after": {"id": 1, "total": to}, "source": source, "transaction": transaction})
    };
    let ordered =
        (1..).zip([[1, 2], [2, 1], [1, 2]]).map(|(at, totals)| update(9, Some(at), totals));
    let unordered = [update(20, None, [2, 3]), update(20, None, [3, 4])];
    let (set_aside, events) = publish(&Vec::from_iter(ordered.chain(unordered))).await;
    let totals = Vec::from_iter(events.iter().map(|event| &event["new"]["total"]));
    assert_eq!((set_aside, json!(totals)), (1, json!([2, 1, 2, 3])));
    assert!(events.windows(2).all(|pair| pair[0]["seq"] != pair[1]["seq"]));
}

#[tokio::test]
async fn a_notification_does_not_stop_the_sink() {
    let notification = json!({"id": "5563ae14", "aggregate_type": "Initial Snapshot", "type": "STARTED", "additional_data": {"connector_name": "db"}, "timestamp": 1});
    let wrapped = json!({"schema": {"type": "struct"}, "payload": notification});
    assert_eq!(publish(&[notification, wrapped]).await, (0, Vec::new()));
}

#[tokio::test]
async fn a_mysql_change_that_is_replayed_once_transactions_are_numbered_lands_once() {
    let (node, stack) = start().await;
    let insert = |total: u64, order: Option<u64>| {
        let source = json!({"connector": "mysql", "db": "shop", "table": "stock", "file": "bin.000003", "pos": 9, "row": 0});
        let transaction = order.map(|order| json!({"id": "t", "total_order": order}));
        json!({"op": "u", "after": {"id": 1, "total": total}, "source": source, "transaction": transaction})
    };
    for change in [insert(1, None), insert(1, Some(1)), insert(2, Some(2))] {
        assert_eq!(answer(stack.api.post("/v1/debezium", &change)).await.1["events"], 1);
    }
    let events = parse(&all_published(&stack, &node).await);
    assert_eq!(Vec::from_iter(events.iter().map(|event| &event["new"]["total"])), [1, 2]);
}

#[tokio::test]
async fn a_huge_array_holds_up_no_change_and_matters_only_if_it_is_listed() {
    let insert = |id: u64, column: &str| {
        event("c", id, Value::Null, json!({"id": id, column: vec![0; 100_001]}))
    };
    let (set_aside, events) = publish(&[insert(1, "unlisted"), insert(2, "note")]).await;
    assert_eq!((set_aside, events.len(), &events[0]["key"]), (1, 1, &json!({"id": 1})));
}
