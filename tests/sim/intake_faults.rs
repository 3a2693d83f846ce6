//! What has broken other intakes and queue consumers, one fault at a time.

use std::sync::Mutex;
use std::time::Duration;

use async_trait::async_trait;
use l1w_engine::model::{JobId, Reason, RequestId, Tenant};
use l1w_engine::ports::Queue;
use l1w_engine::{Doorbell, Entry, Refusal, Rejection, Status, Submission};
use l1w_tests::data;
use serde_json::{Value, json};
use tokio::time::timeout;
use uuid::Uuid;

use crate::world::{Fate, NETWORK, World, deadline};

#[tokio::test(start_paused = true)]
async fn an_intake_that_dies_at_any_step_embeds_a_retried_key_once() {
    for hops in 0..8 {
        let (world, tenant) = (World::calm(), Tenant::default());
        let request = [world.announce("key".into(), data::random(1, 5_000)).1];
        world.lock().hops_left = Some(hops);
        timeout(Duration::from_secs(1), world.engine.accept(&tenant, NETWORK, &request)).await.ok();
        world.lock().hops_left = None;
        world.engine.accept(&tenant, NETWORK, &request).await.unwrap();

        let other = Submission::new(Some("key".into()), Entry::plain("other bytes"));
        let conflict = world.engine.accept(&tenant, NETWORK, &[other]).await.err();
        assert_eq!(conflict, Some(Rejection::Item(0, Refusal::KeyReused)));
        world.settle().await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_writer_whose_answer_was_lost_recognises_its_own_write() {
    let world = World::calm();
    let (job, submission) = world.announce("key".into(), "a".into());
    world.lock().scripted = Some(("PutItem", Fate::AnswerLost, 1));
    assert!(
        world.engine.accept(&Tenant::default(), NETWORK, &[submission]).await.unwrap()[0].created
    );

    // The first writes of a worker create the network, and then the lane.
    world.lock().scripted = Some(("PutItem", Fate::AnswerLost, 2));
    world.round().await;
    world.lock().scripted = Some(("UpdateItem", Fate::AnswerLost, 1));
    world.engine.work(NETWORK, &[job], deadline()).await.unwrap();
    assert_eq!(world.status(job).await, Status::Mempool(Reason::AwaitingInclusion));
    world.settle().await;
}

#[tokio::test(start_paused = true)]
async fn a_doorbell_finds_a_job_that_the_index_does_not_show_yet() {
    let world = World::calm();
    world.send("warms the index").await;
    world.settle().await;
    world.engine.work(NETWORK, &[JobId(Uuid::nil())], deadline()).await.unwrap();
    world.lock().faults.index_lag = 1.0;
    let job = world.send("a").await;
    assert_eq!(world.status(job).await, Status::Mempool(Reason::AwaitingInclusion));
}

#[tokio::test(start_paused = true)]
async fn a_job_whose_doorbell_is_lost_or_dead_lettered_lands() {
    let world = World::calm();
    world.accept("a").await;
    world.settle().await;
    assert_eq!(world.nonces_sent(), [0]);
}

/// Refuses the doorbells of one network.
struct Bells(Mutex<Vec<Doorbell>>, &'static str);

#[async_trait]
impl Queue for Bells {
    async fn send(&self, doorbells: &[Doorbell]) -> Vec<bool> {
        self.0
            .lock()
            .unwrap()
            .extend(doorbells.iter().filter(|bell| bell.network != self.1).cloned());
        doorbells.iter().map(|bell| bell.network != self.1).collect()
    }
}

fn stream_event(records: &[(&str, Value)]) -> aws_lambda_events::dynamodb::Event {
    let record = |(sequence, (name, image)): (usize, &(&str, Value))| {
        json!({"awsRegion": "x", "eventID": "x", "eventName": name, "dynamodb": {
            "ApproximateCreationDateTime": 0, "SequenceNumber": sequence.to_string(), "SizeBytes": 1, "NewImage": image,
        }})
    };
    serde_json::from_value(
        json!({"Records": records.iter().enumerate().map(record).collect::<Vec<_>>()}),
    )
    .unwrap()
}

fn job_image(id: u128, network: &str) -> Value {
    json!({"pk": {"S": format!("job#{}", Uuid::from_u128(id))}, "network": {"S": network}, "lane": {"N": "0"}})
}

#[tokio::test]
async fn a_delete_or_malformed_row_on_the_stream_blocks_no_later_row() {
    let queue = Bells(Mutex::default(), "");
    let malformed = json!({"pk": {"S": "job#nonsense"}, "lane": {"S": "x"}});
    let event = stream_event(&[
        ("REMOVE", json!({})),
        ("INSERT", malformed),
        ("INSERT", job_image(7, "a")),
    ]);
    assert!(l1w_publisher::handle(&queue, event).await.batch_item_failures.is_empty());
    let rung =
        Doorbell { network: "a".into(), lane: 0, requests: vec![RequestId(Uuid::from_u128(7))] };
    assert_eq!(*queue.0.lock().unwrap(), [rung]);
}

#[tokio::test]
async fn the_stream_checkpoint_does_not_pass_an_entry_that_the_queue_rejected() {
    let rows = [(1, "a"), (2, "b"), (3, "a"), (4, "b")]
        .map(|(id, network)| ("INSERT", job_image(id, network)));
    let failures = l1w_publisher::handle(&Bells(Mutex::default(), "b"), stream_event(&rows))
        .await
        .batch_item_failures;
    assert_eq!(
        Vec::from_iter(failures.into_iter().map(|failure| failure.item_identifier)),
        [Some("1".into())]
    );
}

#[tokio::test(start_paused = true)]
async fn neither_a_malformed_message_nor_a_passing_fault_holds_up_a_lanes_doorbells() {
    for (operation, failures) in [("Sign", 2), ("GetItem", 5), ("TransactWriteItems", 5)] {
        let world = World::calm();
        let job = world.accept("a").await;
        let bell = json!({"network": NETWORK, "lane": 0, "jobs": [job]}).to_string();
        let messages = ["garbage", &bell].map(|body| json!({"messageId": "m", "body": body}));
        let event = serde_json::from_value(json!({"Records": messages})).unwrap();
        world.lock().scripted = Some((operation, Fate::Refused, failures));
        l1w_worker::handle(&world.engine, event, deadline()).await;
        assert_eq!(world.lock().scripted.unwrap().2, 0, "{operation}");
        assert_eq!(world.nonces_sent(), [0], "{operation}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_stream_of_anchors_does_not_starve_a_payload_that_fills_a_part() {
    let world = World::calm();
    let large = world.accept(l1w_tests::data::random(1, 200_000)).await;
    let anchor = l1w_engine::Submission::anchor(None, l1w_engine::model::Digest::of(b"a"));
    let anchor = world
        .auditor
        .accept(&Default::default(), NETWORK, &[anchor])
        .await
        .unwrap()
        .remove(0)
        .job
        .id;
    world.engine.work(NETWORK, &[large, anchor], deadline()).await.unwrap();
    assert!(world.lock().chain.seen[0].body.input.len() > 100_000);
}

#[tokio::test(start_paused = true)]
async fn an_anchor_that_is_repeated_after_a_restore_is_found_under_its_first_root() {
    let (world, tenant) = (World::calm(), Default::default());
    let anchor = |key: &str| {
        [l1w_engine::Submission::anchor(Some(key.into()), l1w_engine::model::Digest::of(b"a"))]
    };
    world.engine.accept(&tenant, NETWORK, &anchor("before")).await.unwrap();
    world.blocks(6).await;
    let backup = world.items_of("l1w-state");
    let id = world.engine.accept(&tenant, NETWORK, &anchor("after")).await.unwrap()[0].job.id;
    world.blocks(6).await;
    let receipt = world.auditor.receipt(&tenant, id).await.unwrap().unwrap();

    world.replace_state_table(backup);
    let restored = world.process();
    restored.accept(&tenant, NETWORK, &anchor("after")).await.unwrap();
    while restored.recover(&restored.networks()[0]).await
        != Ok(l1w_engine::Recovery::Done { matched: 1 })
    {
        world.lock().mine(true);
        assert!(world.lock().chain.view.blocks.len() < 40);
    }
    assert_eq!(restored.receipt(&tenant, id).await.unwrap(), Some(receipt));
}
