//! Nodes that answer for the wrong block, or leave transactions out. Only blocks are evidence.

use l1w_engine::Recovery;
use l1w_engine::Status::{Confirmed, Pending};
use l1w_engine::model::Reason;

use crate::chain::GWEI;
use crate::node::WrongState;
use crate::world::{NETWORK, Setup, World, deadline};

fn frames_signed(world: &World) -> Vec<u64> {
    let state = world.lock();
    let mut nonces: Vec<_> =
        state.chain.seen.iter().filter(|tx| tx.is_frame()).map(|tx| tx.body.nonce).collect();
    nonces.dedup();
    nonces
}

#[tokio::test(start_paused = true)]
async fn a_count_for_the_wrong_block_and_late_receipts_never_lead_to_a_new_nonce() {
    for (wrong, nodes) in WrongState::ALL.into_iter().zip([1, 2].into_iter().cycle()) {
        let world = World::new(0, Setup { nodes, ..Setup::default() });
        world.blocks(4).await;
        world.lock().nodes[0].wrong_state = Some(wrong);
        world.lock().nodes[0].no_receipts = true;
        let job = world.send("a").await;
        world.blocks(12).await;
        world.lock().nodes[0].no_receipts = false;
        world.settle().await;
        assert_eq!(
            (world.status(job).await, world.nonces_sent()),
            (Confirmed, vec![0]),
            "{wrong:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_lane_keeps_publishing_while_every_count_is_too_low() {
    let world = World::calm();
    world.lock().nodes[0].wrong_state = Some(WrongState::Behind(usize::MAX));
    for payload in ["a", "b", "c"] {
        world.send(payload).await;
        world.settle().await;
    }
    assert_eq!(world.nonces_sent(), [0, 1, 2]);
}

#[tokio::test(start_paused = true)]
async fn a_count_that_is_too_high_stops_no_bump_and_buys_few_witnesses() {
    let world = World::calm();
    world.lock().nodes[0].wrong_state = Some(WrongState::Pending);
    world.lock().chain.least_tip = GWEI / 8;
    world.send("a").await;
    world.settle().await;

    world.lock().chain.least_tip = 60 * GWEI;
    let job = world.send("b").await;
    let before = world.lanes().await[0].record.next_nonce;
    world.blocks(150).await;
    assert!(world.lanes().await[0].record.next_nonce - before <= 5);
    world.lock().chain.least_tip = 0;
    world.settle().await;
    assert_eq!(world.status(job).await, Confirmed);
}

#[tokio::test(start_paused = true)]
async fn a_transaction_that_a_node_leaves_out_is_not_taken_for_absent() {
    for is_rollup in [false, true] {
        let world = World::calm();
        world.lock().chain.is_rollup = is_rollup;
        let job = world.send("a").await;
        world.lock().nodes[0].hidden_nonce = Some(0);
        world.blocks(1).await;
        world.send("its witness").await;
        world.blocks(20).await;
        assert_eq!(frames_signed(&world), [0, 1]);
        world.lock().nodes[0].hidden_nonce = None;
        world.settle().await;
        assert_eq!(world.view(job).await.block, Some(1));
    }
}

#[tokio::test(start_paused = true)]
async fn nonces_that_authorizations_took_are_given_up_after_one_witness() {
    for is_rollup in [false, true] {
        let world = World::new(0, Setup { part_bytes: 9_000, ..Setup::default() });
        world.lock().chain.is_rollup = is_rollup;
        world.send(l1w_tests::data::random(1, 12_000)).await;
        world.lock().chain.nonces_to_burn = vec![world.senders[0]; 2];
        world.settle().await;
        assert_eq!(
            (world.nonces_sent(), frames_signed(&world)),
            (vec![0, 1, 2, 3, 4], vec![0, 1, 3, 4])
        );
    }
}

#[tokio::test(start_paused = true)]
async fn recovery_finds_forgotten_frames_whatever_the_counts_say() {
    for wrong in WrongState::ALL {
        let world = World::calm();
        world.blocks(10).await;
        let job = world.accept("published, then forgotten").await;
        let backup = world.items_of("l1w-state");
        world.settle().await;
        (0..40).for_each(|_| world.lock().chain.mine(true));
        world.replace_state_table(backup);
        world.lock().audit.confirmed.clear();
        world.lock().nodes[0].wrong_state = Some(wrong);
        tokio::time::sleep(std::time::Duration::from_secs(60)).await;
        assert_eq!(world.recover().await, Recovery::Done { matched: 1 }, "{wrong:?}");
        world.settle().await;
        assert_eq!(world.status(job).await, Confirmed);
    }
}

/// The table keeps its identity, so only the chain can give the rollback away.
#[tokio::test(start_paused = true)]
async fn a_rolled_back_table_halts_whatever_the_counts_say() {
    for wrong in [WrongState::Latest, WrongState::Behind(usize::MAX)] {
        let world = World::calm();
        world.blocks(10).await;
        let job = world.accept("published, then forgotten").await;
        let dir = tempfile::tempdir().unwrap();
        let backup = dir.path().join("backup").to_str().unwrap().to_owned();
        world.lock().database.vacuum_into(&backup).unwrap();
        world.engine.work(NETWORK, &[job], deadline()).await.unwrap();
        (0..40).for_each(|_| world.lock().chain.mine(true));
        world.lock().database.restore_from(&backup).unwrap();

        world.lock().nodes[0].wrong_state = Some(wrong);
        world.accept("new").await;
        world.blocks(30).await;
        assert_eq!(world.status(job).await, Pending(Reason::Paused), "{wrong:?}");
        assert_eq!(world.recover().await, Recovery::Done { matched: 1 });
        world.settle().await;
    }
}
