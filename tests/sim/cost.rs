//! What jobs cost in DynamoDB's units, from the request to CONFIRMED.

use l1w_engine::model::Tenant;
use l1w_engine::{Entry, Scoping, Status, Submission};
use l1w_tests::data;

use crate::dynamo::Units;
use crate::world::{BLOCK_TIME, NETWORK, World, deadline};

/// In dollars a million, on demand in us-east-1.
const WRITE_PRICE: f64 = 0.625;
const READ_PRICE: f64 = 0.125;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Keys {
    OnEachItem,
    OnTheRequest,
}

/// For each job. The payloads are of 141 bytes, and the keys as long as a UUID.
async fn units(keys: Keys, jobs: usize, in_a_request: usize) -> Units {
    let (world, tenant) = (World::calm(), Tenant::default());
    world.round().await;
    let submission = |number: usize| {
        Submission::new(
            (keys == Keys::OnEachItem).then(|| format!("{number:036}")),
            Entry::plain(format!("{:141}", str::from_utf8(&data::ledger_row(number)).unwrap())),
        )
    };
    world.lock().meter = Some(Units::default());
    let mut accepted = Vec::new();
    for request in Vec::from_iter((0..jobs).map(submission)).chunks(in_a_request) {
        let key = (keys == Keys::OnTheRequest).then(|| accepted.len().to_string());
        let scoping = Scoping { source: None, key: key.as_deref() };
        accepted
            .extend(world.auditor.accept_scoped(&tenant, scoping, NETWORK, request).await.unwrap());
    }
    world.engine.engine.work(NETWORK, &[accepted[0].job.request.id], deadline()).await.unwrap();
    while !world.lanes().await[0].summaries.is_empty() {
        tokio::time::sleep(BLOCK_TIME).await;
        world.lock().mine(true);
        world.engine.reconcile_once().await;
    }
    let Units { read, written, written_to_state } = world.lock().meter.take().unwrap();
    let views = world.auditor.status(&tenant, &crate::requests::ids(&accepted)).await.unwrap();
    assert!(views.into_iter().all(|view| view.unwrap().status == Status::Confirmed));
    let [read, written, written_to_state] =
        [read, written, written_to_state].map(|it| it / jobs as f64);
    Units { read, written, written_to_state }
}

#[tokio::test(start_paused = true)]
async fn a_job_in_bulk_costs_one_write_for_its_own_key_and_no_other() {
    for (keys, jobs, in_a_request, most_writes, most_dollars) in [
        (Keys::OnEachItem, 10_000, 1_000, 1.03, 1.35),
        (Keys::OnTheRequest, 10_000, 1_000, 0.03, 0.3),
        (Keys::OnEachItem, 5_000, 100, 1.1, 1.4),
        (Keys::OnEachItem, 1_000, 1, 6.2, 4.6),
    ] {
        let units = units(keys, jobs, in_a_request).await;
        let dollars = units.written * WRITE_PRICE + units.read * READ_PRICE;
        println!("{keys:?}, {in_a_request} a request: {units:.3?}, ${dollars:.2} a million");
        assert!(units.written_to_state <= most_writes && dollars <= most_dollars);
    }
}
