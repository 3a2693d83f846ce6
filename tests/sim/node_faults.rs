//! Nodes that are down, behind or wrong. Every round also checks the invariants.

use std::time::Duration;

use l1w_engine::Status::Mempool;
use l1w_engine::limits::MAX_PAYLOAD_BYTES;
use l1w_engine::model::Reason;
use l1w_sender::limits::MAX_IN_FLIGHT;
use l1w_tests::data;
use tokio::time::sleep;

use crate::node::WrongState;
use crate::world::{Setup, World};

fn two_nodes() -> World {
    World::new(0, Setup { nodes: 2, ..Setup::default() })
}

#[tokio::test(start_paused = true)]
async fn a_used_nonce_without_a_receipt_is_rechecked_and_never_signed_anew() {
    let world = World::calm();
    let job = world.send("a").await;
    world.lock().nodes[0].no_receipts = true;
    world.blocks(10).await;
    assert_eq!(world.status(job).await, Mempool(Reason::AwaitingInclusion));
    world.lock().nodes[0].no_receipts = false;
    world.settle().await;
    assert_eq!(world.nonces_sent(), [0]);
}

#[tokio::test(start_paused = true)]
async fn a_node_that_counts_its_pool_as_mined_puts_no_more_in_flight() {
    let world = World::new(0, Setup { part_bytes: 8 << 10, ..Setup::default() });
    world.lock().nodes[0].wrong_state = Some(WrongState::Pending);
    world.send(data::random(1, MAX_PAYLOAD_BYTES)).await;
    world.send("b").await;
    world.round().await;
    assert_eq!(world.lanes().await[0].record.next_nonce, MAX_IN_FLIGHT);
    world.settle().await;
}

#[tokio::test(start_paused = true)]
async fn one_node_taking_what_another_calls_stale_counts_as_sent() {
    for error in ["nonce too low", "already known"] {
        let world = two_nodes();
        world.lock().nodes[0].send_error = Some(error);
        let job = world.send("a").await;
        world.round().await;
        assert_eq!(world.status(job).await, Mempool(Reason::AwaitingInclusion));
        world.settle().await;
        assert_eq!(world.nonces_sent(), [0]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_node_that_is_dead_behind_or_on_another_chain_is_set_aside() {
    for fault in 0..3 {
        let world = two_nodes();
        let genesis = world.lock().chain.view.clone();
        world.blocks(10).await;
        match fault {
            0 => world.lock().nodes[0].down = true,
            1 => world.lock().nodes[0].frozen = Some(genesis),
            _ => world.lock().nodes[0].wrong_chain = true,
        }
        world.lock().nodes[0].send_error = Some("it should not have been asked");
        sleep(Duration::from_secs(10)).await;
        let job = world.send("a").await;
        assert_eq!(world.status(job).await, Mempool(Reason::AwaitingInclusion));
        world.settle().await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_node_is_left_alone_for_as_long_as_it_asks() {
    let world = two_nodes();
    world.lock().nodes[0].retry_after = Some(Duration::from_secs(120));
    world.round().await;
    let calls = world.lock().nodes[0].calls;
    world.send("a").await;
    world.settle().await;
    assert_eq!(world.lock().nodes[0].calls, calls);
    sleep(Duration::from_secs(120)).await;
    world.round().await;
    assert!(world.lock().nodes[0].calls > calls);
}

#[tokio::test(start_paused = true)]
async fn nothing_is_confirmed_while_a_second_node_contradicts_the_first() {
    let world = two_nodes();
    let job = world.send("a").await;
    world.lock().chain.mine(false);
    let fork = world.lock().chain.view.clone();
    world.lock().nodes[1].frozen = Some(fork);
    world.lock().chain.reorganise(1);
    world.blocks(4).await;
    assert_eq!(world.status(job).await, Mempool(Reason::AwaitingFinality));
    world.lock().nodes[1].frozen = None;
    world.settle().await;
}

/// The table keeps its identity here, so only the chain can give the rollback away.

#[tokio::test(start_paused = true)]
async fn a_node_without_past_state_still_shows_a_stranger_long_ago_or_a_burnt_nonce() {
    let world = World::calm();
    world.lock().nodes[0].no_past_state = true;
    world.round().await;
    world.lock().chain.send_foreign(world.senders[0], Vec::new());
    (0..700).for_each(|_| world.lock().chain.mine(true));
    world.accept("a").await;
    world.settle().await;
    assert_eq!(world.nonces_sent(), [1]);

    world.send("b").await;
    world.lock().chain.nonces_to_burn.push(world.senders[0]);
    world.settle().await;
    assert_eq!(world.nonces_sent(), [1, 2, 3, 4]);
}
