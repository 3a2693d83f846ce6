//! Fee caps, budgets and an empty wallet. Every round also checks the invariants.

use l1w_engine::Caps;
use l1w_engine::Status::{Confirmed, Mempool, Pending};
use l1w_engine::model::Reason;
use l1w_tests::data;

use crate::audit::paid;
use crate::chain::GWEI;
use crate::world::{ETHER, Setup, World};

#[tokio::test(start_paused = true)]
async fn a_transaction_evicted_at_the_fee_cap_is_resent_as_it_was_when_fees_fall() {
    let world = World::calm();
    world.lock().chain.base_fee = 40 * GWEI;
    world.blocks(1).await;
    let job = world.send("a").await;
    world.lock().chain.base_fee = 90 * GWEI;
    world.lock().nodes[0].send_error = Some("transaction underpriced");
    world.lock().chain.pool.clear();
    world.blocks(6).await;
    assert_eq!(world.status(job).await, Mempool(Reason::FeeAboveCap));
    world.lock().chain.base_fee = GWEI;
    world.lock().nodes[0].send_error = None;
    world.settle().await;
    assert_eq!(world.nonces_sent(), [0]);
}

#[tokio::test(start_paused = true)]
async fn an_empty_wallet_holds_jobs_with_a_reason_until_it_is_topped_up() {
    let world = World::calm();
    world.lock().chain.new_balances.insert(world.senders[0], 1);
    world.blocks(1).await;
    let job = world.send("a").await;
    world.blocks(3).await;
    assert_eq!(world.status(job).await, Pending(Reason::InsufficientFunds));
    world.lock().chain.new_balances.insert(world.senders[0], ETHER);
    world.settle().await;
    assert_eq!(world.nonces_sent(), [0]);
}

#[tokio::test(start_paused = true)]
async fn batches_shrink_to_the_budget_and_the_rest_goes_out_the_next_day() {
    let budget = 400_000 * GWEI;
    let world = World::new(
        0,
        Setup { caps: Caps { fee_cap: 50 * GWEI, daily_budget: budget }, ..Setup::default() },
    );
    let mut jobs = Vec::new();
    for seed in 0..100 {
        jobs.push(world.accept(data::random(seed, 100)).await);
    }
    world.blocks(30).await;
    assert_eq!(world.status(jobs[0]).await, Confirmed);
    assert_eq!(world.status(jobs[99]).await, Pending(Reason::BudgetSpent));
    assert!(paid(&world.lock().chain, world.senders[0]) > budget * 8 / 10);
    world.next_day().await;
    world.settle().await;
}

#[tokio::test(start_paused = true)]
async fn jobs_wait_while_the_base_fee_is_above_the_cap() {
    let world = World::calm();
    world.lock().chain.base_fee = 51 * GWEI;
    world.blocks(1).await;
    let job = world.send("a").await;
    assert_eq!(
        (world.status(job).await, world.nonces_sent()),
        (Pending(Reason::FeeAboveCap), vec![])
    );
    world.lock().chain.base_fee = GWEI;
    world.settle().await;
}

#[tokio::test(start_paused = true)]
async fn a_refused_part_at_the_fee_cap_is_displaced_all_the_same() {
    let world = World::calm();
    world.lock().chain.base_fee = 30 * GWEI;
    world.lock().chain.max_tx_bytes = 20_000;
    world.blocks(1).await;
    world.send(data::random(1, 30_000)).await;
    world.settle().await;
}
