//! Healthy nodes that will not take, run or mine a transaction, and a budget that a job does not fit.
//! Every wait has a way out, or a true reason.

use l1w_engine::Caps;
use l1w_engine::Status::{Confirmed, Mempool, Pending};
use l1w_engine::limits::MAX_PAYLOAD_BYTES;
use l1w_engine::model::{JobId, Reason};
use l1w_tests::data;

use crate::audit::paid;
use crate::chain::{Chain, GWEI};
use crate::world::{ETHER, Setup, World};

type Limit = fn(&mut Chain);

fn empty_transactions(world: &World) -> usize {
    world.lock().chain.mined().filter(|(_, tx)| tx.body.input.is_empty()).count()
}

/// The job, the alarm's metric and `l1w doctor` all go by these.
async fn assert_held(world: &World, job: JobId, reason: Reason) {
    let status = world.status(job).await;
    assert!([Pending(reason), Mempool(reason)].contains(&status), "{status:?}");
    assert_eq!(world.engine.reconcile_once().await[0].blocked, Some(reason));
    let (network, lanes) = (&world.engine.networks()[0], world.lanes().await);
    let state = world.engine.lane_state(network, &lanes[0].record.id.sender).await.unwrap();
    assert_eq!(state.blocked, Some(reason));
}

#[tokio::test(start_paused = true)]
async fn a_large_job_and_a_later_small_one_land_within_90_blocks_and_no_empty_transaction_is_paid_for()
 {
    let cases: [(&str, usize, Limit); 7] = [
        ("a cap on the fee", MAX_PAYLOAD_BYTES, |chain| {
            chain.max_tx_fee = Some((ETHER * 3 / 1_000, "tx fee exceeds the configured cap"))
        }),
        ("a refusal in unknown words", MAX_PAYLOAD_BYTES, |chain| {
            chain.max_tx_fee = Some((ETHER * 3 / 1_000, "no"))
        }),
        ("a pool that calls large ones underpriced", MAX_PAYLOAD_BYTES, |chain| {
            chain.max_tx_fee = Some((ETHER * 3 / 1_000, "transaction underpriced"))
        }),
        ("taken and never mined", MAX_PAYLOAD_BYTES, |chain| chain.max_mined_bytes = 60_000),
        ("small blocks", 100_000, |chain| chain.block_gas = 2_400_000),
        ("oversized at 2 KB", 6_000, |chain| chain.max_tx_bytes = 2_000),
        ("the largest payload, oversized at 1 KB", MAX_PAYLOAD_BYTES, |chain| {
            chain.max_tx_bytes = 1_000
        }),
    ];
    for (case, size, limit) in cases {
        println!("{case}");
        let world = World::calm();
        limit(&mut world.lock().chain);
        world.blocks(1).await;
        let large = world.send(data::random(1, size)).await;
        let small = world.send("late").await;
        world.settle_within(90).await;
        assert_eq!([world.status(large).await, world.status(small).await], [Confirmed; 2]);
        assert_eq!(empty_transactions(&world), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn the_size_that_worked_is_remembered_and_a_larger_one_is_tried_again_later() {
    let world = World::calm();
    world.lock().chain.max_tx_bytes = 20_000;
    let parts_of = async |seed| {
        let job = world.send(data::random(seed, 60_000)).await;
        world.settle().await;
        world.view(job).await.tx_hashes.len()
    };
    // The first finds the limit, and the second that twice as much does not get through.
    parts_of(1).await;
    parts_of(2).await;
    world.lock().chain.max_tx_bytes = usize::MAX;
    assert_eq!(parts_of(3).await, 4);
    world.next_day().await;
    assert_eq!(parts_of(4).await, 1);
}

#[tokio::test(start_paused = true)]
async fn an_outage_that_looks_like_a_limit_does_not_leave_the_lane_with_tiny_parts() {
    let world = World::calm();
    world.lock().nodes[0].send_error = Some("sequencer unavailable");
    world.send(data::random(1, 100_000)).await;
    world.blocks(30).await;
    world.lock().nodes[0].send_error = None;
    world.settle().await;
    let least = 40 * 100_000 * (GWEI + GWEI / 10);
    let paid = paid(&world.lock().chain, world.senders[0]);
    assert!(world.lock().chain.mined().next().unwrap().1.body.input.len() < 500);
    assert!(paid < least * 3 / 2, "{paid} for what costs {least} in one part");
}

#[tokio::test(start_paused = true)]
async fn nodes_that_take_no_frame_cost_a_few_empty_transactions_and_give_the_reason() {
    let world = World::calm();
    world.lock().chain.max_tx_bytes = 150;
    let job = world.send(data::random(1, 6_000)).await;
    world.blocks(900).await;
    assert!(
        (1..=8).contains(&empty_transactions(&world)),
        "{} in an hour",
        empty_transactions(&world)
    );
    assert_held(&world, job, Reason::RefusedByNodes).await;

    world.lock().chain.max_tx_bytes = usize::MAX;
    world.next_day().await;
    world.settle().await;
    assert_eq!(world.view(job).await.tx_hashes.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_job_that_would_need_too_many_parts_holds_up_no_smaller_one() {
    let world = World::calm();
    world.lock().chain.max_tx_bytes = 400;
    let large = world.send(data::random(1, MAX_PAYLOAD_BYTES)).await;
    let small = world.send("late").await;
    world.blocks(60).await;
    assert_eq!(world.status(small).await, Confirmed);
    assert_held(&world, large, Reason::RefusedByNodes).await;
}

#[tokio::test(start_paused = true)]
async fn nodes_that_refuse_or_never_mine_anything_give_the_reason_and_cost_nothing() {
    for is_refused in [true, false] {
        let world = World::calm();
        match is_refused {
            true => world.lock().nodes[0].send_error = Some("sender not on the allow list"),
            false => world.lock().chain.least_tip = 1_000 * GWEI,
        }
        let jobs = [world.send("a").await, world.send("b").await];
        world.blocks(60).await;
        for job in jobs {
            assert_held(&world, job, Reason::RefusedByNodes).await;
        }
        assert_eq!(paid(&world.lock().chain, world.senders[0]), 0);
        world.lock().nodes[0].send_error = None;
        world.lock().chain.least_tip = 0;
        world.settle().await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_lane_that_is_delegated_to_code_with_no_fallback_gives_the_reason_until_that_is_cleared()
{
    let world = World::calm();
    world.lock().chain.calls_to_self_revert = true;
    let jobs = [world.send(data::random(1, 20_000)).await, world.send("a").await];
    world.blocks(3).await;
    for job in jobs {
        assert_held(&world, job, Reason::RefusedByNodes).await;
    }
    world.lock().chain.calls_to_self_revert = false;
    world.settle().await;
    assert_eq!(world.view(jobs[0]).await.tx_hashes.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_job_that_fits_what_is_left_of_the_budget_is_not_held_behind_one_that_does_not() {
    // The large job's least part costs more than the budget, most of it, or a third.
    for (budget, base_fee) in
        [(ETHER * 104 / 10_000, 30), (ETHER * 104 / 10_000, 20), (ETHER / 50, 10)]
    {
        let caps = Caps { fee_cap: 100 * GWEI, daily_budget: budget };
        let world = World::new(0, Setup { caps, ..Setup::default() });
        world.lock().chain.base_fee = base_fee * GWEI;
        world.blocks(1).await;
        let large = world.send(data::random(1, 100_000)).await;
        world.blocks(30).await;
        let small = world.send("late").await;
        world.blocks(6).await;
        assert_eq!(world.status(small).await, Confirmed, "{base_fee}");
        assert_held(&world, large, Reason::BudgetSpent).await;

        world.lock().chain.base_fee = GWEI;
        world.next_day().await;
        world.settle().await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_part_that_no_days_budget_could_pay_for_any_more_is_cut_smaller() {
    let caps = Caps { fee_cap: 50 * GWEI, daily_budget: ETHER / 50 };
    let world = World::new(0, Setup { caps, ..Setup::default() });
    let job = world.send(data::random(1, MAX_PAYLOAD_BYTES)).await;
    assert_eq!(world.nonces_sent(), [0], "the second part must wait for the budget");
    world.blocks(1).await;
    world.lock().chain.base_fee = 5 * GWEI;
    for _ in 0..3 {
        world.blocks(12).await;
        world.next_day().await;
    }
    world.settle().await;
    assert!(world.view(job).await.tx_hashes.len() > 3);
}

#[tokio::test(start_paused = true)]
async fn a_bitcoin_node_that_refuses_op_return_costs_one_empty_transaction() {
    let world = World::new(0, Setup::bitcoin());
    world.lock().bitcoin.refuses_op_return = true;
    for payload in ["a", "b"] {
        world.send(payload).await;
        world.settle().await;
    }
    // The displacer, then a commit and a reveal for each job.
    assert_eq!(world.lock().bitcoin.mined().filter(|tx| tx.by_engine).count(), 5);
}
