use std::fs::{self, File};

use l1w_tests::data;
use l1w_tests::node::{Mining, Node};
use l1w_tests::postgres::Postgres;
use l1w_tests::process::{skip, until};
use l1w_tests::stack::{Stack, stdout};
use serde_json::{Value, json};
use tokio::process::Child;
use tokio_postgres::Client;

use crate::events::{all_published, await_payloads, parse, rebuild, sorted};

const INSERT: &str = "INSERT INTO l1w_outbox (id, network, data) VALUES ($1, 'local', $2)";

async fn start() -> Option<(Postgres, Client, Node, Stack)> {
    start_with("").await
}

async fn start_with(settings: &str) -> Option<(Postgres, Client, Node, Stack)> {
    let postgres = Postgres::start_with(settings)?;
    let (client, node) = (postgres.connect().await, Node::anvil(Mining::EverySecond).await);
    let stack = Stack::start(&["--rpc-url", &node.url]).await;
    for _ in 0..2 {
        stdout(stack.run(&["relay", "postgres", "--init", "--url", &postgres.url]).await);
    }
    Some((postgres, client, node, stack))
}

fn relay(stack: &Stack, postgres: &Postgres) -> Child {
    let log = File::options().create(true).append(true).open(stack.path("relay.log")).unwrap();
    stack.l1w().args(["relay", "postgres", "--url", &postgres.url]).stderr(log).spawn().unwrap()
}

async fn count(client: &Client, condition: &str) -> usize {
    client
        .query_one(&format!("SELECT count(*) FROM l1w_outbox WHERE {condition}"), &[])
        .await
        .unwrap()
        .get::<_, i64>(0) as usize
}

#[tokio::test(flavor = "multi_thread")]
async fn exactly_the_committed_rows_land_with_one_relay() {
    exactly_the_committed_rows_land(1).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn exactly_the_committed_rows_land_with_three_relays() {
    exactly_the_committed_rows_land(3).await;
}

async fn exactly_the_committed_rows_land(replicas: usize) {
    let Some((mut postgres, mut client, node, mut stack)) = start().await else {
        return skip("PostgreSQL is not installed");
    };
    let mut relays: Vec<_> = (0..replicas).map(|_| relay(&stack, &postgres)).collect();
    let bad = "INSERT INTO l1w_outbox (id, network, data, mode) VALUES ('a', 'mars', 'x', 'embed'), ('b', 'local', '', 'embed'),
        ('c', NULL, NULL, NULL), ('d', 'local', 'x', 'loud'), ('e', 'local', repeat('x', 300000)::bytea, 'embed'),
        (repeat('f', 600), 'local', 'x', 'embed'), ('taken', 'local', 'x', 'embed')";
    let taken = stack
        .api
        .post("/v1/jobs", &json!({"network": "local", "text": "first"}))
        .header("Idempotency-Key", "postgres/taken");
    taken.send().await.unwrap();
    client.batch_execute(bad).await.unwrap();

    // This row is first in the table, and commits after a thousand later ones have been relayed.
    let slow = postgres.connect().await;
    slow.batch_execute("BEGIN").await.unwrap();
    slow.execute(INSERT, &[&"slow", &b"slow".as_slice()]).await.unwrap();

    let mut random = fastrand::Rng::with_seed(replicas as u64);
    let mut committed = vec!["first".into(), "slow".into()];
    for number in 0..2_000 {
        let (transaction, invoice) = (client.transaction().await.unwrap(), data::invoice(number));
        transaction.execute(INSERT, &[&number.to_string(), &&invoice[..]]).await.unwrap();
        if number % 10 == 9 {
            transaction.rollback().await.unwrap();
        } else {
            transaction.commit().await.unwrap();
            committed.push(invoice);
        }
        match (number, random.usize(..600)) {
            (1_200, _) => {
                until("later rows", async || count(&client, "job_id IS NOT NULL").await >= 1_000)
                    .await;
                slow.batch_execute("COMMIT").await.unwrap();
            }
            (1_500, _) => {
                postgres.crash_and_restart();
                client = postgres.connect().await;
            }
            (_, 0) => {
                stack.kill().await;
                stack.restart().await;
            }
            (_, 1..5) => {
                // While it is at work, if it can be caught at it.
                let before = count(&client, "job_id IS NOT NULL").await;
                until("progress", async || {
                    count(&client, "job_id IS NULL AND error IS NULL").await == 0
                        || count(&client, "job_id IS NOT NULL").await > before
                })
                .await;
                let victim = random.usize(..replicas);
                relays[victim].kill().await.unwrap();
                relays[victim] = relay(&stack, &postgres);
            }
            _ => {}
        }
    }
    until("CONFIRMED rows", async || {
        count(&client, "status = 'CONFIRMED'").await == committed.len() - 1
    })
    .await;
    assert!(sorted(await_payloads(&node, 0).await) == sorted(committed));
    assert_eq!(count(&client, "error IS NOT NULL AND job_id IS NULL").await, 7);

    let row = client
        .query_one("SELECT job_id::text, tx_hash FROM l1w_outbox WHERE id = 'slow'", &[])
        .await
        .unwrap();
    assert_eq!(
        stack.api.jobs(&[row.get::<_, &str>(0).parse().unwrap()]).await[0].tx_hash,
        row.get(1)
    );
    let log = fs::read_to_string(stack.path("relay.log")).unwrap();
    assert!(!log.contains("SECRET") && !log.contains("currency"), "{log}");
}

#[tokio::test]
async fn the_trigger_captures_the_listed_columns_deletes_included() {
    let Some((postgres, client, node, stack)) = start().await else {
        return skip("PostgreSQL is not installed");
    };
    let _relay = relay(&stack, &postgres);
    let changes = "CREATE TABLE stock (id int PRIMARY KEY, total numeric, supplier text);
        CREATE TRIGGER publish AFTER INSERT OR UPDATE OR DELETE ON stock
            FOR EACH ROW EXECUTE FUNCTION l1w_capture('local', '{id}', '{total}');
        CREATE TRIGGER publish_truncate AFTER TRUNCATE ON stock EXECUTE FUNCTION l1w_capture('local');
        INSERT INTO stock VALUES (9, 9, 'SECRET');
        TRUNCATE stock;
        INSERT INTO stock VALUES (1, 1, 'SECRET'), (2, 2, 'SECRET'), (3, 0.1000000000000000000000001, 'SECRET');
        UPDATE stock SET total = 5 WHERE id = 1;
        UPDATE stock SET supplier = 'other';
        UPDATE stock SET id = 4 WHERE id = 2;
        DELETE FROM stock WHERE id = 3";
    client.batch_execute(changes).await.unwrap();
    let payloads = await_payloads(&node, 9).await;
    let text = String::from_utf8(payloads.concat()).unwrap();
    assert!(
        payloads.len() == 9
            && text.contains("0.1000000000000000000000001")
            && !text.contains("SECRET")
    );
    assert_eq!(
        json!(rebuild(&payloads)),
        json!({r#"{"id":1}"#: {"total": 5}, r#"{"id":4}"#: {"total": 2}})
    );
}

#[tokio::test]
async fn a_row_and_a_trigger_can_have_another_mode() {
    let Some((postgres, client, node, stack)) = start().await else {
        return skip("PostgreSQL is not installed");
    };
    let _relay = relay(&stack, &postgres);
    let changes = "CREATE TABLE books (id int PRIMARY KEY, note text);
        CREATE TRIGGER anchor AFTER INSERT ON books FOR EACH ROW EXECUTE FUNCTION l1w_anchor('local', '{id}', '{note}');
        INSERT INTO books VALUES (1, 'SECRET');
        INSERT INTO l1w_outbox (id, network, data, mode) VALUES ('a', 'local', 'SECRET', 'anchor')";
    client.batch_execute(changes).await.unwrap();
    until("CONFIRMED rows", async || count(&client, "status = 'CONFIRMED'").await == 2).await;
    assert!(await_payloads(&node, 1).await.iter().all(|root| root.len() == 32));
    for row in client.query("SELECT job_id::text, sha256(data) FROM l1w_outbox", &[]).await.unwrap()
    {
        let receipt =
            stack.api.client.receipt(row.get::<_, &str>(0).parse().unwrap()).await.unwrap();
        assert!(receipt.anchor.is_some() && receipt.sha256 == row.get::<_, &[u8]>(1));
    }

    let changes = "TRUNCATE l1w_outbox; CREATE TABLE notes (id int PRIMARY KEY);
        CREATE TRIGGER blob AFTER INSERT ON notes FOR EACH ROW EXECUTE FUNCTION l1w_blob('local', '{id}', '{id}');
        INSERT INTO notes VALUES (1)";
    client.batch_execute(changes).await.unwrap();
    until("a CONFIRMED row", async || count(&client, "status = 'CONFIRMED'").await == 1).await;
    let row = client.query_one("SELECT job_id::text FROM l1w_outbox", &[]).await.unwrap();
    let jobs = stack.api.jobs(&[row.get::<_, &str>(0).parse().unwrap()]).await;
    assert_eq!(jobs[0].mode, l1w_engine::Mode::Blob);
}

#[tokio::test]
async fn equal_rows_of_two_databases_both_land_and_a_row_that_is_relayed_again_does_not() {
    let (Some((first, client, node, stack)), Some(second)) = (start().await, Postgres::start())
    else {
        return skip("PostgreSQL is not installed");
    };
    let clients = [client, second.connect().await];
    stdout(stack.run(&["relay", "postgres", "--init", "--url", &second.url]).await);
    let _relays = [relay(&stack, &first), relay(&stack, &second)];
    for statement in [
        "INSERT INTO l1w_outbox (id, network, data) VALUES ('a', 'local', 'same')",
        "UPDATE l1w_outbox SET job_id = NULL, status = NULL; NOTIFY l1w_outbox",
    ] {
        for client in &clients {
            client.batch_execute(statement).await.unwrap();
            until("the row", async || count(client, "status = 'CONFIRMED'").await == 1).await;
        }
    }
    assert_eq!(all_published(&stack, &node).await, ["same", "same"]);
}

#[tokio::test]
async fn a_row_whose_mode_is_null_is_not_published() {
    let Some((postgres, client, node, stack)) = start().await else {
        return skip("PostgreSQL is not installed");
    };
    let _relay = relay(&stack, &postgres);
    let insert =
        "INSERT INTO l1w_outbox (id, network, data, mode) VALUES ('a', 'local', 'SECRET', NULL)";
    client.batch_execute(insert).await.unwrap();
    until("the row", async || count(&client, "job_id IS NULL AND error IS NULL").await == 0).await;
    assert_eq!(count(&client, "error LIKE '%mode%'").await, 1);
    assert!(all_published(&stack, &node).await.is_empty());
}

/// The events of these changes, which are made with the trigger on `north.t`, `south.t` and `t`.
async fn captured(changes: &str) -> Option<Vec<Value>> {
    let (postgres, client, node, stack) = start().await?;
    let _relay = relay(&stack, &postgres);
    client.batch_execute("CREATE SCHEMA north; CREATE SCHEMA south").await.unwrap();
    for table in ["north.t", "south.t", "t"] {
        let create = format!(
            "CREATE TABLE {table} (id int PRIMARY KEY, at timestamptz, span interval, share float8, raw bytea, days daterange);
            CREATE TRIGGER publish AFTER INSERT ON {table}
                FOR EACH ROW EXECUTE FUNCTION l1w_capture('local', '{{id}}', '{{at,span,share,raw,days}}');
            CREATE TRIGGER truncated AFTER TRUNCATE ON {table} EXECUTE FUNCTION l1w_capture('local')"
        );
        client.batch_execute(&create).await.unwrap();
    }
    client.batch_execute(&format!("{changes}; RESET ALL")).await.unwrap();
    until("the rows", async || count(&client, "job_id IS NULL").await == 0).await;
    Some(parse(&all_published(&stack, &node).await))
}

#[tokio::test]
async fn tables_of_one_name_in_two_schemas_are_told_apart() {
    let changes = "INSERT INTO north.t VALUES (1); INSERT INTO t VALUES (1); TRUNCATE south.t";
    let Some(events) = captured(changes).await else {
        return skip("PostgreSQL is not installed");
    };
    let tables = Vec::from_iter(events.iter().map(|event| &event["table"]));
    assert_eq!(tables, ["north.t", "t", "south.t"]);
}

#[tokio::test]
async fn an_event_does_not_depend_on_the_settings_of_the_connection_that_wrote_it() {
    let values = r"'2027-01-02 10:00Z', '1 day 2 hours', 0.1::float8 + 0.2, '\x00ff', '[2027-01-02,2027-02-03)'";
    let changes = format!(
        "INSERT INTO t VALUES (1, {values});
        SET TimeZone = 'Asia/Tokyo'; SET IntervalStyle = iso_8601; SET extra_float_digits = -3;
        SET bytea_output = escape; SET DateStyle = 'SQL, DMY'; SET search_path = north;
        INSERT INTO public.t VALUES (2, {values})"
    );
    let Some(events) = captured(&changes).await else {
        return skip("PostgreSQL is not installed");
    };
    assert_eq!([&events[0]["table"], &events[0]["new"]], [&events[1]["table"], &events[1]["new"]]);
    assert_eq!(events[0]["new"]["at"], "2027-01-02T10:00:00+00:00");
}

#[tokio::test]
async fn a_prepared_transaction_publishes_when_it_commits_and_not_when_it_is_rolled_back() {
    let Some((postgres, client, node, stack)) = start_with("max_prepared_transactions = 2").await
    else {
        return skip("PostgreSQL is not installed");
    };
    let _relay = relay(&stack, &postgres);
    for name in ["kept", "undone"] {
        client.batch_execute("BEGIN").await.unwrap();
        client.execute(INSERT, &[&name, &name.as_bytes()]).await.unwrap();
        client.batch_execute(&format!("PREPARE TRANSACTION '{name}'")).await.unwrap();
    }
    client.batch_execute("ROLLBACK PREPARED 'undone'").await.unwrap();
    client.batch_execute("COMMIT PREPARED 'kept'").await.unwrap();
    until("the row", async || count(&client, "status = 'CONFIRMED'").await == 1).await;
    assert_eq!(all_published(&stack, &node).await, ["kept"]);
}
