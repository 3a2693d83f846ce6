//! Batches in blobs, against a pool that keeps blob transactions and plain ones apart.

use bytes::Bytes;
use l1w_chain::Carrier::{self, Blob, Calldata};
use l1w_engine::Status::{Confirmed, Mempool, Pending};
use l1w_engine::model::{JobId, Reason, Tenant};
use l1w_engine::{Caps, Entry, Mode, Recovery, Refusal, Rejection, Submission};
use l1w_format::blobs::{self, MAX_BLOBS};
use l1w_tests::data;

use crate::chain::GWEI;
use crate::datasets::put;
use crate::world::{ETHER, NETWORK, Setup, World, deadline};

impl World {
    async fn accept_blob(&self, payload: Bytes) -> JobId {
        let key = l1w_engine::ports::Host::random_id(&self.shared).to_string();
        let (id, submission) = self.announce(key, payload);
        self.auditor
            .accept(&Tenant::default(), NETWORK, &[submission.in_mode(Mode::Blob)])
            .await
            .unwrap();
        id
    }

    async fn send_blob(&self, payload: Bytes) -> JobId {
        let id = self.accept_blob(payload).await;
        self.engine.work(NETWORK, &[id], deadline()).await.unwrap();
        id
    }

    async fn carrier(&self, id: JobId) -> Carrier {
        self.view(id).await.carrier.unwrap()
    }

    /// For each mined transaction, its blobs and whether it has calldata.
    fn mined_shapes(&self) -> Vec<(usize, bool)> {
        self.lock()
            .chain
            .mined()
            .map(|(_, tx)| (tx.blobs.len(), !tx.body.input.is_empty()))
            .collect()
    }
}

fn large(seed: u64) -> Bytes {
    data::random(seed, 5_000)
}

#[tokio::test(start_paused = true)]
async fn each_batch_goes_the_cheaper_way_and_costs_what_its_quote_said() {
    // At the floor, a blob and its root cost as much as about 240 bytes of calldata.
    for (blob_fee, size, carrier) in [
        (GWEI / 16, 180, Calldata),
        (GWEI / 16, 260, Blob),
        (GWEI, 2_000, Calldata),
        (GWEI, 5_000, Blob),
        (60 * GWEI, 100_000, Calldata),
    ] {
        let fees = [Mode::Blob, Mode::Embed].map(async |mode| {
            let world = World::calm();
            world.lock().chain.blob_fee = blob_fee;
            let (id, submission) = world.announce("key".into(), data::random(1, size));
            let (tenant, submissions) = (Tenant::default(), [submission.in_mode(mode)]);
            let quote = world.auditor.quote(&tenant, NETWORK, &submissions).await.unwrap();
            world.auditor.accept(&tenant, NETWORK, &submissions).await.unwrap();
            world.settle().await;
            let (cost, found) = (world.view(id).await.cost.unwrap(), world.carrier(id).await);
            assert_eq!(
                found,
                if mode == Mode::Blob { carrier } else { Calldata },
                "{blob_fee} {size}"
            );
            assert_eq!((quote.gas, quote.blob_gas, quote.fee), (cost.gas, cost.blob_gas, cost.fee));
            assert_eq!(world.lanes().await[0].record.spending.today(0), cost.fee);
            cost.fee
        });
        let [as_blob, as_embed] = fees;
        assert!(as_blob.await <= as_embed.await);
    }
}

#[tokio::test(start_paused = true)]
async fn bytes_that_the_lanes_context_makes_tiny_go_as_calldata() {
    let (world, text) =
        (World::calm(), Bytes::from(Vec::from_iter((0..4).map(data::invoice)).concat()));
    world.send(text.clone()).await;
    world.settle().await;
    let job = world.send_blob(text).await;
    world.settle().await;
    assert_eq!(world.carrier(job).await, Calldata);
}

#[tokio::test(start_paused = true)]
async fn on_a_rollup_and_on_bitcoin_the_mode_needs_no_blobs() {
    let rollup = Setup { has_l1_fee: true, ..Setup::default() };
    for (setup, carrier) in [(rollup, Calldata), (Setup::bitcoin(), Carrier::DataDrop)] {
        let world = World::new(0, setup);
        let job = world.send_blob(large(1)).await;
        assert_eq!(world.carrier(job).await, carrier);
        world.settle().await;
        assert_eq!((world.view(job).await.mode, world.carrier(job).await), (Mode::Blob, carrier));
    }
}

#[tokio::test(start_paused = true)]
async fn a_key_that_asked_for_a_blob_is_not_repeated_by_asking_for_lasting_bytes() {
    let (world, tenant) = (World::calm(), Tenant::default());
    let embed = [Submission::new(Some("key".into()), Entry::plain("bytes"))];
    let blob = embed.clone().map(|it| it.in_mode(Mode::Blob));
    for created in [true, false] {
        assert_eq!(
            world.auditor.accept(&tenant, NETWORK, &blob).await.unwrap()[0].created,
            created
        );
    }
    let refusal = world.auditor.accept(&tenant, NETWORK, &embed).await.err();
    assert_eq!(refusal, Some(Rejection::Item(0, Refusal::KeyReused)));
}

#[tokio::test(start_paused = true)]
async fn a_backlog_fills_six_blobs_a_transaction() {
    let world = World::calm();
    for seed in 0..80 {
        world.accept_blob(data::random(seed, 20_000)).await;
    }
    world.settle().await;
    let blobs = Vec::from_iter(world.mined_shapes().into_iter().map(|(blobs, _)| blobs));
    assert_eq!(blobs, [MAX_BLOBS, MAX_BLOBS, blobs::count(4 * 20_000)]);
}

#[tokio::test(start_paused = true)]
async fn a_bump_doubles_every_fee() {
    let world = World::calm();
    let job = world.send_blob(large(1)).await;
    world.lock().chain.blob_fee = GWEI / 4;
    world.settle().await;
    assert_eq!((world.nonces_sent(), world.carrier(job).await), (vec![0, 0], Blob));
}

#[tokio::test(start_paused = true)]
async fn near_the_cap_a_blob_is_signed_with_room_to_double() {
    let world = World::calm();
    world.lock().chain.base_fee = 20 * GWEI;
    world.blocks(1).await;
    world.send_blob(large(1)).await;
    world.lock().chain.base_fee = 40 * GWEI;
    world.settle().await;
    assert_eq!(world.nonces_sent(), [0, 0]);
}

#[tokio::test(start_paused = true)]
async fn a_blob_fee_above_the_cap_frees_the_lane_once_no_pool_holds_the_blob() {
    let world = World::calm();
    let job = world.send_blob(large(1)).await;
    world.lock().chain.blob_fee = 100 * GWEI;
    world.blocks(70).await;
    assert_eq!(world.status(job).await, Pending(Reason::FeeAboveCap));
    world.lock().chain.pool.clear();
    world.settle().await;
    assert_eq!(world.mined_shapes(), [(0, false), (0, true)]);
}

#[tokio::test(start_paused = true)]
async fn nodes_that_refuse_or_swallow_blobs_cost_one_empty_transaction_for_a_while() {
    for answer in [Err("transaction type not supported"), Ok(())] {
        let world = World::calm();
        world.lock().chain.answer_to_blobs = Some(answer);
        world.send_blob(large(1)).await;
        world.settle_within(80).await;
        world.send_blob(large(2)).await;
        world.settle().await;
        assert_eq!(world.mined_shapes(), [(0, false), (0, true), (0, true)]);

        world.lock().chain.answer_to_blobs = None;
        world.next_day().await;
        let job = world.send_blob(large(3)).await;
        world.settle().await;
        assert_eq!(world.carrier(job).await, Blob);
    }
}

#[tokio::test(start_paused = true)]
async fn blobs_that_a_pool_holds_and_no_block_takes_are_displaced_by_one_blob() {
    let world = World::calm();
    world.lock().chain.max_mined_blobs = 1;
    let first = world.send_blob(data::random(1, 130_000)).await;
    world.settle_within(90).await;
    assert_eq!((world.mined_shapes()[0], world.carrier(first).await), ((1, false), Calldata));
    let rest = [
        world.accept_blob(data::random(2, 100_000)).await,
        world.accept_blob(data::random(3, 100_000)).await,
    ];
    world.settle().await;
    assert_eq!([world.carrier(rest[0]).await, world.carrier(rest[1]).await], [Blob; 2]);
}

#[tokio::test(start_paused = true)]
async fn a_reorganisation_that_loses_the_sidecar_sends_the_same_transaction_again() {
    let world = World::calm();
    let job = world.send_blob(large(1)).await;
    world.blocks(1).await;
    world.lock().chain.reorganise(1);
    world.settle().await;
    assert_eq!((world.nonces_sent(), world.carrier(job).await), (vec![0], Blob));
}

/// The later transaction holds the account's place in its pool, and cannot be mined before the earlier.
#[tokio::test(start_paused = true)]
async fn a_reorganisation_behind_the_other_sort_is_no_deadlock() {
    let world = World::calm();
    world.send("plain").await;
    world.blocks(1).await;
    world.send_blob(large(1)).await;
    world.lock().chain.reorganise(1);
    world.settle().await;
    assert_eq!(world.mined_shapes(), [(1, true), (1, true)]);

    let world = World::calm();
    let job = world.send_blob(large(1)).await;
    world.blocks(1).await;
    world.send("plain").await;
    world.lock().chain.reorganise(1);
    world.settle().await;
    assert_eq!(world.mined_shapes(), [(0, false), (0, true), (1, true)]);
    assert_eq!(world.carrier(job).await, Blob);
}

#[tokio::test(start_paused = true)]
async fn a_steady_flow_of_either_sort_starves_nothing_and_wastes_nothing() {
    for is_flow_of_blobs in [true, false] {
        let world = World::new(0, Setup { part_bytes: 9_000, ..Setup::default() });
        let send = async |is_blob, seed| match is_blob {
            true => world.send_blob(large(seed)).await,
            false => world.send(data::random(seed, 10_000)).await,
        };
        send(is_flow_of_blobs, 0).await;
        let other = send(!is_flow_of_blobs, 1).await;
        world.lock().audit.keys.entry("list".into()).or_default().insert("key".into());
        put(&world.auditor, "list", "key").await.unwrap();
        for seed in 2..22 {
            send(is_flow_of_blobs, seed).await;
            world.blocks(1).await;
        }
        assert!(world.status(other).await == Confirmed && world.datasets_are_published().await);
        world.settle().await;
        let nonces = world.nonces_sent();
        assert!(nonces.is_sorted_by(|a, b| a < b), "{nonces:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn blobs_that_the_budget_cannot_hold_now_wait_and_do_not_go_as_calldata() {
    let caps = Caps { daily_budget: ETHER / 5_000, ..Setup::default().caps };
    let world = World::new(0, Setup { caps, ..Setup::default() });
    let mut jobs = Vec::new();
    for seed in 0..6 {
        jobs.push(world.send_blob(data::random(seed, 400)).await);
        world.blocks(4).await;
    }
    assert_eq!(world.status(jobs[5]).await, Pending(Reason::BudgetSpent));
    world.next_day().await;
    world.settle().await;
    assert!(world.mined_shapes().iter().all(|shape| *shape == (1, true)));
}

#[tokio::test(start_paused = true)]
async fn a_restore_that_forgets_blobs_publishes_none_twice() {
    for is_stuck in [false, true] {
        let world = World::calm();
        world.blocks(1).await;
        let job = world.accept_blob(large(1)).await;
        let backup = world.backup(None);
        world.engine.work(NETWORK, &[job], deadline()).await.unwrap();
        assert_eq!(world.status(job).await, Mempool(Reason::AwaitingInclusion));
        // Then the fence can get past it only as a blob transaction that pays more.
        world.lock().chain.blob_fee = if is_stuck { GWEI / 2 } else { GWEI / 16 };
        world.restore(backup).await;
        world.recover().await;
        world.settle().await;
        assert_eq!(world.mined_shapes()[0], (1, !is_stuck));
        assert_eq!(world.carrier(job).await, Blob);
    }
}

#[tokio::test(start_paused = true)]
async fn the_copy_of_a_blob_stays_unless_retention_takes_it_and_the_receipt_stays_anyway() {
    for retention in [None, Some(std::time::Duration::from_secs(1))] {
        let world = World::new(0, Setup { retention, ..Setup::default() });
        world.send_blob(large(1)).await;
        world.settle().await;
        world.blocks(3).await;
        world.delete_expired_blobs();
        let tx = world.lock().chain.seen[0].clone();
        let hash = alloy_consensus::Transaction::blob_versioned_hashes(&tx.signed).unwrap()[0];
        let copy = world.auditor.blob(l1w_chain::Digest(hash.0)).await.unwrap();
        assert!(copy.as_deref() == retention.is_none().then_some(&tx.blobs[0][..]));
        world.check_the_end().await;
    }
}

#[async_trait::async_trait(?Send)]
impl l1w_engine::BlobReader for World {
    async fn payloads(
        &self,
        _: &l1w_chain::Hash,
        at: l1w_format::Place,
    ) -> l1w_engine::Result<Option<Vec<Entry>>> {
        let mut published = self.lock().published().into_iter();
        Ok(published.find(|batch| batch.last_block == at.block).map(|batch| batch.payloads))
    }
}

#[tokio::test(start_paused = true)]
async fn with_every_table_rolled_back_the_root_or_else_a_source_says_which_jobs_landed() {
    for is_in_order in [true, false] {
        let world = World::calm();
        world.blocks(1).await;
        let mut jobs = Vec::new();
        for seed in 0..3 {
            jobs.push(world.accept_blob(large(seed)).await);
        }
        let (backup, blobs) =
            (world.backup(None), world.items_of(&l1w::dev::template::tables().blobs));
        if !is_in_order {
            // The rollback forgets this, so the job waits again, between two that have landed.
            world.lock().audit.cancels_asked.insert(jobs[1]);
            world.auditor.cancel(&Tenant::default(), jobs[1]).await.unwrap();
        }
        world.blocks(6).await;
        world.roll_blobs_back_to(&blobs);
        world.restore(backup).await;

        let (network, mut reader) = (&world.engine.networks()[0], None);
        let matched = loop {
            match world.engine.recover_with(network, reader).await {
                Ok(Recovery::Done { matched }) => break matched,
                Ok(_) => world.blocks(1).await,
                Err(error) => {
                    assert!(
                        error.to_string().contains("may hold jobs") && reader.is_none(),
                        "{error}"
                    );
                    reader = Some(&world);
                }
            }
        };
        assert_eq!((matched, reader.is_none()), (if is_in_order { 3 } else { 2 }, is_in_order));
        world.settle().await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_payload_of_more_blobs_than_the_balance_covers_waits_for_funds() {
    let world = World::calm();
    world.lock().chain.new_balances.insert(world.senders[0], 70_000 * GWEI);
    world.blocks(1).await;
    let job = world.send_blob(data::random(1, 260_000)).await;
    world.blocks(2).await;
    assert_eq!(world.status(job).await, Pending(Reason::InsufficientFunds));
    world.lock().chain.new_balances.insert(world.senders[0], ETHER);
    world.settle().await;
    assert_eq!(world.mined_shapes(), [(3, true)]);
}

#[tokio::test(start_paused = true)]
async fn a_lane_sends_fewer_blobs_as_soon_as_it_displaces_too_many() {
    let world = World::calm();
    world.lock().chain.finality.lag = 20;
    world.lock().chain.answer_to_blobs = Some(Err("oversized data"));
    world.send_blob(data::random(1, 130_000)).await;
    world.blocks(4).await;
    world.lock().chain.answer_to_blobs = None;
    for seed in 2..4 {
        world.accept_blob(data::random(seed, 100_000)).await;
    }
    world.settle_within(60).await;
    assert_eq!(world.mined_shapes()[..3], [(0, false), (1, true), (1, true)]);
}

#[tokio::test(start_paused = true)]
async fn bumps_leave_a_doubling_of_the_blob_fee_for_the_displacer() {
    let world = World::calm();
    world.lock().chain.max_mined_blobs = 1;
    world.lock().chain.blob_fee = 8 * GWEI;
    world.send_blob(data::random(1, 200_000)).await;
    world.settle_within(90).await;
    assert_eq!(world.mined_shapes()[0], (1, false));
}

#[tokio::test(start_paused = true)]
async fn a_pool_that_is_a_block_late_in_letting_go_of_the_other_sort_costs_nothing() {
    let world = World::calm();
    world.send("plain").await;
    // More than a transaction holds, so that a batch is signed while the plain one is in flight.
    for seed in 0..4 {
        world.send_blob(data::random(seed, 250_000)).await;
    }
    assert_eq!(world.lanes().await[0].record.next_nonce, 2);
    world.lock().chain.max_mined_bytes = 0;
    world.blocks(5).await;
    world.lock().chain.max_mined_bytes = usize::MAX;
    world.lock().chain.answer_to_blobs = Some(Err("address already reserved"));
    world.blocks(2).await;
    world.lock().chain.answer_to_blobs = None;
    world.settle().await;
    assert!(world.mined_shapes().iter().all(|(_, has_calldata)| *has_calldata));
}

#[tokio::test(start_paused = true)]
async fn the_budget_holds_all_that_each_attempt_could_cost() {
    let world = World::calm();
    world.send_blob(data::random(1, 130_000)).await;
    for attempts in [1, 2] {
        let reserved = world.lanes().await[0].reserved();
        let seen = world.lock().chain.seen.clone();
        assert_eq!((seen.len(), reserved), (attempts, seen[attempts - 1].worst_cost()));
        world.lock().chain.blob_fee = GWEI / 4;
        world.blocks(2).await;
    }
}
