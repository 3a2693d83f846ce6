//! What has broken other senders, one fault at a time. Every round also checks the invariants.

use std::time::Duration;

use l1w_engine::Status::{Confirmed, Pending};
use l1w_engine::limits::MAX_PAYLOAD_BYTES;
use l1w_engine::model::{Digest, Reason, Tenant};
use l1w_engine::{Entry, Recovery, Refusal, Rejection, Submission};
use l1w_sender::limits::MAX_IN_FLIGHT;
use l1w_sender::{Attempt, Carries, Envelope, Fees, SendState};
use l1w_tests::data;
use l1w_tests::pool_rules::floor_gas;
use tokio::time::{sleep, timeout};

use crate::audit::paid;
use crate::chain::GWEI;
use crate::world::{Fate, NETWORK, Setup, World, deadline};

#[tokio::test(start_paused = true)]
async fn a_worker_that_dies_at_any_step_leaves_no_gap() {
    for hops in 0..1_000 {
        let world = World::calm();
        let job = world.accept("a").await;
        world.lock().hops_left = Some(hops);
        timeout(Duration::from_secs(2), world.process().work(NETWORK, &[job], deadline()))
            .await
            .ok();
        let outlived_the_worker = world.lock().hops_left.take() != Some(0);
        world.accept("b").await;
        world.settle().await;
        assert!(
            world.lock().chain.mined().all(|(_, tx)| !tx.body.input.is_empty()),
            "a gap was filled"
        );
        if outlived_the_worker {
            return assert!(hops > 50);
        }
    }
    panic!("no worker ever finishes");
}

#[tokio::test(start_paused = true)]
async fn after_an_outage_of_hours_everything_goes_out_unaided_with_few_in_flight() {
    let world = World::new(0, Setup { part_bytes: 8 << 10, ..Setup::default() });
    world.lock().scripted = Some(("eth_sendRawTransaction", Fate::Refused, usize::MAX));
    let first = world.send(data::random(1, MAX_PAYLOAD_BYTES)).await;
    world.lock().nodes[0].down = true;
    let second = world.send("b").await;
    sleep(Duration::from_secs(5 * 3600)).await;
    world.blocks(2).await;
    for job in [first, second] {
        assert_eq!(world.status(job).await, Pending(Reason::NodesUnreachable));
    }
    assert_eq!(world.lanes().await[0].record.next_nonce, MAX_IN_FLIGHT);
    world.lock().scripted = None;
    world.lock().nodes[0].down = false;
    world.settle().await;
    assert_eq!(world.nonces_sent()[0], 0);
}

#[tokio::test(start_paused = true)]
async fn a_worker_gets_past_the_limit_in_flight_without_the_reconciler() {
    let world = World::calm();
    for number in 0..2 * MAX_IN_FLIGHT + 1 {
        world.send(format!("job {number}")).await;
        world.lock().mine(true);
    }
    assert_eq!(world.lanes().await[0].record.next_nonce, 2 * MAX_IN_FLIGHT + 1);
    world.settle().await;
}

#[tokio::test(start_paused = true)]
async fn a_stolen_nonce_is_given_up_only_once_the_thief_is_final() {
    for by_transaction in [true, false] {
        let world = World::calm();
        let job = world.send("a").await;
        match by_transaction {
            true => world.lock().chain.send_foreign(world.senders[0], Vec::new()),
            false => world.lock().chain.nonces_to_burn.push(world.senders[0]),
        }
        world.blocks(2).await;
        assert_eq!(world.nonces_sent(), [0]);
        world.settle().await;
        // Without a transaction on the nonce, the lane sends an empty one as a witness.
        let nonces = if by_transaction { vec![0, 1] } else { vec![0, 1, 2] };
        assert_eq!((world.nonces_sent(), world.status(job).await), (nonces, Confirmed));
    }
}

#[tokio::test(start_paused = true)]
async fn a_stuck_transaction_is_bumped_by_the_pools_rule_and_later_fees_fall_again() {
    let world = World::calm();
    world.lock().chain.least_tip = GWEI / 8;
    world.send("a").await;
    world.settle().await;
    world.lock().chain.least_tip = 0;
    world.send("b").await;
    let tips: Vec<_> =
        world.lock().chain.seen.iter().map(|tx| tx.body.max_priority_fee_per_gas).collect();
    assert_eq!(tips, [100_000_000, 110_000_000, 121_000_000, 133_100_000, 100_000_000]);
}

#[tokio::test(start_paused = true)]
async fn a_reorganisation_resets_the_wait_and_confirmed_cites_the_canonical_block() {
    let world = World::calm();
    world.lock().nodes[0].stale_receipts = true;
    let job = world.send("a").await;
    world.blocks(1).await;
    assert_eq!(world.view(job).await.block, Some(1));
    world.lock().chain.reorganise(1);
    world.blocks(1).await;
    assert_eq!(world.view(job).await.block, None);
    world.settle().await;
    assert_eq!((world.view(job).await.block, world.nonces_sent()), (Some(2), vec![0]));
}

#[tokio::test(start_paused = true)]
async fn a_transaction_mined_while_nothing_watches_is_confirmed() {
    let world = World::calm();
    let job = world.send("a").await;
    (0..500).for_each(|_| world.lock().chain.mine(true));
    world.round().await;
    assert_eq!(world.status(job).await, Confirmed);
}

#[tokio::test(start_paused = true)]
async fn a_stale_worker_that_wakes_at_any_step_cannot_change_a_final_status() {
    for millis in (0..700).step_by(25) {
        let world = World::calm();
        let (jobs, stale) = ([world.accept("a").await], world.process());
        let mut work =
            std::pin::pin!(stale.work(NETWORK, &jobs, deadline() + Duration::from_secs(600)));
        let finished = timeout(Duration::from_millis(millis), &mut work).await.is_ok();
        world.settle().await;
        let confirmed = world.view(jobs[0]).await;
        if !finished {
            work.await.ok();
        }
        world.settle().await;
        assert_eq!((world.view(jobs[0]).await, world.nonces_sent()), (confirmed, vec![0]));
    }
}

#[tokio::test(start_paused = true)]
async fn the_gas_limit_covers_the_calldata_floor_for_tiny_and_full_batches() {
    let world = World::calm();
    world.lock().nodes[0].estimates_without_floor = true;
    world.send([1].as_slice()).await;
    world.send(data::random(1, 130_000)).await;
    world.settle().await;
    assert!(
        world.lock().chain.seen.iter().all(|tx| tx.body.gas_limit == floor_gas(&tx.body.input))
    );
}

#[tokio::test(start_paused = true)]
async fn incompressible_records_fill_a_transaction_and_one_that_never_fits_is_refused() {
    let world = World::calm();
    for seed in 0..150 {
        world.accept(data::random(seed, 1_000)).await;
    }
    world.settle().await;
    let sizes: Vec<_> = world.lock().chain.mined().map(|(_, tx)| tx.body.input.len()).collect();
    assert!(sizes.len() == 2 && sizes[0] > 124_000, "{sizes:?}");

    let too_large = Submission::new(None, Entry::plain(vec![0; MAX_PAYLOAD_BYTES + 1]));
    let refusal = world.engine.accept(&Tenant::default(), NETWORK, &[too_large]).await.err();
    assert_eq!(refusal, Some(Rejection::Item(0, Refusal::TooLarge(MAX_PAYLOAD_BYTES + 1))));
}

#[tokio::test(start_paused = true)]
async fn signatures_with_a_high_s_or_leading_zeros_recover_to_the_lane() {
    let world = World::calm();
    world.lock().batches_written = None;
    let network = &world.engine.networks()[0];
    let sender = network.lane_ids().await.unwrap().remove(0).sender;
    let call = l1w_chain::Call { to: sender.clone(), value: 0, data: Default::default() };
    let fees = Fees { max_fee: GWEI, tip: 1 };
    let (mut short_r, mut short_s) = (false, false);
    for nonce in 0..10_000 {
        let envelope = Envelope { nonce, gas_limit: 21_000, fees, blobs: None };
        let (signed, _) = network
            .chain
            .sign(&*network.lanes[0].signer, &sender, envelope, &call, &[], None)
            .await
            .unwrap();
        let attempt = Attempt {
            envelope,
            signed: signed.clone(),
            carries: Carries::All,
            calldata: Digest::of(&[]),
            worst_cost: 0,
            signed_at_block: 0,
        };
        // The model node refuses a high s.
        network
            .chain
            .broadcast(
                &SendState::new(attempt, None, 0),
                &call,
                &[],
                l1w_engine::ports::Reach::FirstToAnswer,
            )
            .await
            .unwrap();
        (short_r, short_s) =
            (short_r || signed.signature[0] == 0, short_s || signed.signature[32] == 0);
        if short_r && short_s {
            break;
        }
    }
    assert!(short_r && short_s);
    assert!(world.lock().chain.seen.iter().all(|tx| tx.from == world.senders[0]));
}

#[tokio::test(start_paused = true)]
async fn confirmation_after_many_more_than_sixteen_polls_needs_no_message() {
    let world = World::calm();
    let job = world.send("a").await;
    for _ in 0..40 {
        world.round().await;
    }
    world.settle().await;
    assert_eq!((world.status(job).await, world.nonces_sent()), (Confirmed, vec![0]));
}

#[tokio::test(start_paused = true)]
async fn a_part_that_no_node_takes_is_displaced_and_cut_smaller() {
    let world = World::calm();
    world.lock().chain.max_tx_bytes = 40_000;
    let job = world.send(data::random(1, 100_000)).await;
    world.blocks(1).await;
    assert_eq!(world.status(job).await, Pending(Reason::AwaitingInclusion));
    world.blocks(2).await;
    assert_eq!(world.status(job).await, Pending(Reason::AwaitingFinality));
    world.settle().await;
    let view = world.view(job).await;
    assert_eq!(view.tx_hashes.len(), 4);
    assert_eq!(view.cost.unwrap().fee, paid(&world.lock().chain, world.senders[0]));
}

#[tokio::test(start_paused = true)]
async fn a_gap_left_by_a_reorganised_stranger_is_filled() {
    let world = World::calm();
    world.round().await;
    world.lock().chain.send_foreign(world.senders[0], Vec::new());
    world.blocks(1).await;
    world.send("a").await;
    world.lock().chain.reorganise(1);
    world.settle().await;
    assert_eq!(world.nonces_sent()[..2], [1, 0]);
}

#[tokio::test(start_paused = true)]
async fn a_table_rolled_back_in_place_pauses_and_recovers_without_repeating_anything() {
    for mined in [true, false] {
        let world = World::calm();
        world.round().await;
        let published = world.accept("published, then forgotten").await;
        let dir = tempfile::tempdir().unwrap();
        let backup = dir.path().join("backup").to_str().unwrap().to_owned();
        world.lock().database.vacuum_into(&backup).unwrap();
        world.engine.work(NETWORK, &[published], deadline()).await.unwrap();
        world.lock().chain.mine(mined);
        world.lock().database.restore_from(&backup).unwrap();

        let fresh = world.send("new").await;
        world.blocks(5).await;
        assert_eq!(
            (world.status(fresh).await, world.nonces_sent()),
            (Pending(Reason::Paused), vec![0])
        );
        assert!(
            world.engine.cancel(&Tenant::default(), published).await.is_err(),
            "it is on chain"
        );
        assert_eq!(world.recover().await, Recovery::Done { matched: 1 });
        world.settle().await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_second_stack_on_the_key_halts_the_lane_at_its_first_frame() {
    let world = World::calm();
    let job = world.send("ours").await;
    let theirs = l1w_format::pack(&[Entry::plain("theirs")], Default::default()).unwrap().stream;
    world
        .lock()
        .chain
        .send_foreign(world.senders[0], l1w_format::Frame::Whole(&theirs).to_calldata());
    world.blocks(1).await;
    assert!(world.lanes().await[0].record.halt.is_some());
    world.blocks(8).await;
    assert_eq!((world.status(job).await, world.nonces_sent()), (Pending(Reason::Paused), vec![0]));
    assert_eq!(world.recover().await, Recovery::Done { matched: 0 });
    world.settle().await;
}

#[tokio::test(start_paused = true)]
async fn a_transaction_left_short_of_gas_by_a_fork_gets_more() {
    let world = World::calm();
    world.lock().chain.least_tip = 40 * GWEI;
    world.send("a").await;
    world.blocks(60).await;
    world.lock().chain.pool.clear();
    world.lock().chain.least_tip = 0;
    world.lock().chain.extra_gas = 5_000;
    world.settle().await;
    assert!(world.nonces_sent().iter().all(|nonce| *nonce == 0));
}

#[tokio::test(start_paused = true)]
async fn only_a_large_end_of_a_burst_goes_out_before_the_next_block() {
    for (rest, more_come, sent) in [(9_000, false, 2), (7_000, false, 1), (9_000, true, 1)] {
        let world = World::new(0, Setup { part_bytes: 20_000, ..Setup::default() });
        let mut ids = vec![world.accept(data::random(1, 19_000)).await];
        if more_come {
            world.engine.work(NETWORK, &ids, deadline()).await.unwrap();
        }
        ids.push(world.accept(data::random(2, rest)).await);
        world.engine.work(NETWORK, &ids, deadline()).await.unwrap();
        assert_eq!(world.nonces_sent().len(), sent, "{rest} {more_come}");
        world.settle().await;
    }
}
