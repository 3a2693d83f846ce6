//! What has broken other Bitcoin senders, one fault at a time. Every round also checks the invariants.

use std::collections::BTreeSet;

use l1w_engine::Status::{Mempool, Pending};
use l1w_engine::limits::MAX_PAYLOAD_BYTES;
use l1w_engine::model::{Address, Reason};
use l1w_engine::{Error, Recovery};
use l1w_tests::data;

use super::chain::script_of;
use crate::world::{Fate, Setup, World};

fn world() -> World {
    World::new(0, Setup::bitcoin())
}

/// The frames that have left the engine, mined or not.
fn frames_sent(world: &World) -> usize {
    world.lock().bitcoin.seen.iter().filter(|tx| !tx.frame().is_empty()).count()
}

#[tokio::test(start_paused = true)]
async fn after_a_lost_reply_every_retry_is_the_same_transaction_or_spends_the_same_coin() {
    for size in [10, 5_000] {
        let world = world();
        world.lock().bitcoin.top_up(0, 100_000_000);
        world.blocks(4).await;
        world.lock().scripted = Some(("sendrawtransaction", Fate::AnswerLost, 9));
        world.lock().bitcoin.mined_floor = 4_000;
        world.send(data::random(1, size)).await;
        world.settle().await;
        let state = world.lock();
        let attempts = state.bitcoin.seen.iter().filter(|tx| !tx.frame().is_empty());
        assert!(attempts.clone().count() > 1, "it was never bumped");
        assert_eq!(BTreeSet::from_iter(attempts.map(|tx| Vec::from_iter(tx.inputs()))).len(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn when_a_replacement_cannot_be_signed_the_original_is_followed_and_its_change_is_used() {
    let world = world();
    world.lock().bitcoin.mined_floor = 4_000;
    let first = world.send("on the only coin").await;
    world.lock().scripted = Some(("Sign", Fate::Refused, usize::MAX));
    let second = world.accept("on its change").await;
    world.blocks(6).await;
    assert_eq!(world.status(first).await, Mempool(Reason::AwaitingInclusion));
    assert_eq!(world.status(second).await, Pending(Reason::Batching));
    world.lock().bitcoin.mined_floor = 0;
    world.blocks(1).await;
    world.lock().scripted = None;
    world.settle().await;
    let seen = world.lock().bitcoin.seen.clone();
    assert!(seen.len() == 2 && seen[1].inputs().all(|coin| coin.txid == seen[0].id));
}

#[tokio::test(start_paused = true)]
async fn a_reveal_that_is_refused_after_its_commit_is_mined_is_finished_from_what_is_stored() {
    let mut world = world();
    world.lock().bitcoin.shuns_reveals = true;
    world.send(data::random(1, 10_000)).await;
    world.blocks(4).await;
    {
        let chain = &mut world.lock().bitcoin;
        assert_eq!(chain.coins_in_scripts(), 3);
        (chain.shuns_reveals, chain.pool_floor) = (false, 20_000);
        chain.pool.clear();
    }
    world.engine = world.process().into();
    world.settle().await;
    assert_eq!(world.lock().bitcoin.coins_in_scripts(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_reveal_that_no_node_will_ever_take_gives_its_coin_back_and_is_cut_smaller() {
    for commit_is_mined in [false, true] {
        let world = world();
        world.lock().bitcoin.shuns_reveals = true;
        world.lock().bitcoin.max_vbytes = if commit_is_mined { 100_000 } else { 5_000 };
        world.send(data::random(1, 30_000)).await;
        world.blocks(1).await;
        {
            let chain = &mut world.lock().bitcoin;
            (chain.shuns_reveals, chain.max_vbytes) = (false, 5_000);
            chain.pool.retain(|tx| tx.frame().is_empty());
        }
        world.settle().await;
        let spent = world.lanes().await[0].record.spending.today(0);
        let paid = world.lock().bitcoin.paid(0);
        assert!(paid == spent && paid < 30_000, "{paid} {spent}");
        assert_eq!(world.lock().bitcoin.coins_in_scripts(), if commit_is_mined { 9 } else { 0 });
    }
}

#[tokio::test(start_paused = true)]
async fn a_commit_that_pools_have_come_to_refuse_goes_in_with_its_reveal() {
    let world = world();
    world.send(data::random(1, 10_000)).await;
    world.lock().bitcoin.pool.clear();
    world.lock().bitcoin.pool_floor = 9_000;
    world.settle().await;
    assert_eq!(world.lock().bitcoin.seen.iter().filter(|tx| tx.frame().is_empty()).count(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_foreign_spend_frees_a_part_only_once_it_is_final() {
    let world = world();
    world.lock().bitcoin.top_up(0, 200_000_000);
    world.blocks(4).await;
    let job = world.send("a").await;
    let coin = world.lock().bitcoin.seen[0].inputs().next().unwrap();
    for is_final in [false, true] {
        world.lock().bitcoin.spend_elsewhere(0, coin);
        world.blocks(2).await;
        assert_eq!(
            (frames_sent(&world), world.status(job).await),
            (1, Mempool(Reason::AwaitingInclusion))
        );
        if !is_final {
            world.lock().bitcoin.reorganise(2);
        }
    }
    world.settle().await;
    assert_eq!(frames_sent(&world), 2);
}

#[tokio::test(start_paused = true)]
async fn a_part_that_is_stuck_holds_up_the_confirmation_of_no_later_one() {
    let world = World::new(0, Setup { part_bytes: 9_000, ..Setup::bitcoin() });
    world.lock().bitcoin.top_up(0, 100_000_000);
    world.blocks(4).await;
    world.lock().bitcoin.shuns_reveals = true;
    let stuck = world.send(data::random(1, 5_000)).await;
    // More than fits a part as it is, so the batch is full; compressed, it is an OP_RETURN.
    let later: Vec<_> =
        futures::future::join_all((0..9).map(|_| world.accept(vec![b'a'; MAX_PAYLOAD_BYTES])))
            .await;
    world.blocks(5).await;
    assert_eq!(world.status(stuck).await, Mempool(Reason::AwaitingInclusion));
    assert_eq!(world.status(later[4]).await, l1w_engine::Status::Confirmed);
}

#[tokio::test(start_paused = true)]
async fn the_cheaper_carrier_is_used_if_the_node_allows_it() {
    for (limit, size, is_op_return) in [
        (83, 1, true),
        (83, 80, false),
        (100_000, 200, true),
        (100_000, 400, false),
        (100_000, MAX_PAYLOAD_BYTES, false),
    ] {
        let world = world();
        world.lock().bitcoin.op_return_bytes = limit;
        world.send(data::random(1, size)).await;
        world.settle().await;
        assert_eq!(world.lock().bitcoin.seen.len(), if is_op_return { 1 } else { 2 }, "{size}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_lane_finds_older_coins_by_a_rescan_joins_small_ones_and_withdraws() {
    let world = world();
    world.lock().nodes[0].no_past_state = true;
    let job = world.send(data::random(1, 10_000)).await;
    (0..12).for_each(|_| world.lock().bitcoin.top_up(0, 1_500));
    assert_eq!(world.status(job).await, Pending(Reason::InsufficientFunds));
    world.settle().await;

    world.lock().nodes[0].no_past_state = false;
    let (engine, sender) = (&world.engine, &world.lanes().await[0].record.id.sender);
    let network = &engine.networks()[0];
    assert_eq!(engine.rescan(network, sender).await, Ok(100_000_000));
    assert_eq!(engine.rescan(network, sender).await, Ok(0));
    engine.set_paused(network, true).await.unwrap();
    let to = Address(
        bitcoin::Address::from_script(&script_of(5), bitcoin::Network::Regtest)
            .unwrap()
            .to_string(),
    );
    assert!(matches!(
        engine.withdraw(network, sender, &to, Some(100)).await,
        Err(Error::Refused(_))
    ));
    let value = engine.withdraw(network, sender, &to, None).await.unwrap().unwrap().value;
    world.settle().await;
    let state = world.lock();
    let received =
        state.bitcoin.coins().values().find(|(output, _)| output.script_pubkey == script_of(5));
    assert!(value > 99_990_000 && received.unwrap().0.value.to_sat() == value as u64);
}

#[tokio::test(start_paused = true)]
async fn a_second_stacks_frame_halts_the_lane_until_recovery_has_swept_its_coins() {
    let (world, other) = (world(), world());
    world.round().await;
    let job = world.accept("twice?").await;
    other.send("twice?").await;
    let theirs = other.lock().bitcoin.seen[0].body.clone();
    world.lock().bitcoin.submit(vec![theirs]).unwrap();
    (0..3).for_each(|_| world.lock().bitcoin.mine(true));
    world.blocks(3).await;
    assert_eq!(world.status(job).await, Pending(Reason::Paused));
    assert_eq!(world.recover().await, Recovery::Done { matched: 1 });
    world.settle().await;
    assert_eq!(frames_sent(&world), 1);
}
