//! Recovery from backups that are torn, older than `retention`, or far behind the chain.

use std::time::Duration;

use l1w_engine::Recovery;
use l1w_engine::Status::Confirmed;
use l1w_tests::data;
use tokio::time::{sleep, timeout};

use crate::node::WrongState;
use crate::restore::Tear;
use crate::world::{Fate, NETWORK, Setup, World, deadline};

fn on_both_chains() -> impl Iterator<Item = Setup> {
    [Setup::default(), Setup::bitcoin()].into_iter()
}

/// Lets a call make so many half calls of its own, and no more until it is awaited again. True if it ended.
async fn stall_after(world: &World, hops: usize, call: &mut (impl Future + Unpin)) -> bool {
    world.lock().hops_left = Some(1_000);
    let mut is_done = false;
    while !is_done && world.lock().hops_left > Some(1_000 - hops) {
        is_done = timeout(Duration::from_millis(1), &mut *call).await.is_ok();
    }
    world.lock().hops_left = None;
    is_done
}

/// A second job with equal content shows if the first one's payload is taken for forgotten, or used twice.
#[tokio::test(start_paused = true)]
async fn a_backup_that_holds_half_of_any_write_is_recovered() {
    for (setup, tear) in
        on_both_chains().flat_map(|setup| [(setup, Tear::Batch), (setup, Tear::Lane)])
    {
        let mut writes_torn = std::collections::BTreeSet::new();
        // While the worker opens and seals the batch, and then after each block until it is done.
        for (millis, blocks) in
            (0..900).step_by(30).map(|at| (at, 0)).chain((1..6).map(|at| (900, at)))
        {
            println!("{} {tear:?} {millis} {blocks}", setup.is_bitcoin);
            let world = World::new(0, setup);
            world.blocks(4).await;
            let (first, worker) = ([world.accept("equal").await], world.process());
            let mut work = std::pin::pin!(worker.work(NETWORK, &first, deadline()));
            let is_done = timeout(Duration::from_millis(millis), &mut work).await.is_ok();
            world.blocks(blocks).await;
            let second = world.accept("equal").await;
            let backup = world.backup(Some(tear));
            writes_torn.insert(format!(
                "{:?}",
                world
                    .lock()
                    .before_last_commit
                    .last()
                    .map(|(_, lane)| lane.as_ref().map(|it| &it["version"]))
            ));
            if !is_done {
                work.await.unwrap();
            }
            (0..3).for_each(|_| world.lock().mine(true));

            world.restore(backup).await;
            assert!(matches!(world.recover().await, Recovery::Done { .. }));
            world.settle().await;
            assert_eq!([world.status(first[0]).await, world.status(second).await], [Confirmed; 2]);
        }
        assert!(
            writes_torn.len() >= 4,
            "none, the opening, the seal and the settlement: {writes_torn:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_backup_that_is_older_than_retention_is_recovered_without_its_frames_and_plans() {
    for (setup, millis) in
        on_both_chains().flat_map(|setup| (0..900).step_by(60).map(move |at| (setup, at)))
    {
        for is_bumped in [false, true] {
            println!("{} {millis} {is_bumped}", setup.is_bitcoin);
            let world = World::new(0, Setup { retention: Some(Duration::from_secs(60)), ..setup });
            world.blocks(4).await;
            let jobs = [world.accept(data::random(1, 3_000)).await, world.accept("small").await];
            timeout(
                Duration::from_millis(millis),
                world.process().work(NETWORK, &jobs, deadline()),
            )
            .await
            .ok();
            let backup = world.backup(None);
            if is_bumped {
                // Then what lands is a transaction that the backup does not know.
                world.lock().chain.least_tip = 105_000_000;
                world.lock().bitcoin.mined_floor = 2_500;
                // And the search for it takes several steps.
                let idle_blocks = if setup.is_bitcoin || millis < 840 { 0 } else { 600 };
                (0..idle_blocks).for_each(|_| world.lock().mine(false));
            }
            world.settle().await;
            world.blocks(2).await;
            sleep(Duration::from_secs(120)).await;
            assert!(world.delete_expired_blobs() >= 3, "the payload, the frame and the plan");

            world.restore(backup).await;
            assert!(matches!(world.recover().await, Recovery::Done { .. }));
            world.settle().await;
        }
    }
}

/// The table keeps its identity, and the node's count lags, so the worker does not know of the rollback.
#[tokio::test(start_paused = true)]
async fn a_worker_that_stalls_through_a_whole_recovery_seals_no_job_that_was_matched() {
    let mut recoveries = 0;
    for hops in (40..90).step_by(2) {
        let world = World::calm();
        world.blocks(4).await;
        let job = [world.accept("published, then forgotten").await];
        let backup = world.items_of("l1w-state");
        world.settle().await;
        world.replace_state_table(backup);
        world.lock().table_id = 0;
        world.lock().audit.confirmed.clear();

        world.lock().nodes[0].wrong_state = Some(WrongState::Behind(usize::MAX));
        let worker = world.process();
        let mut work =
            std::pin::pin!(worker.work(NETWORK, &job, deadline() + Duration::from_secs(600)));
        let is_done = stall_after(&world, hops, &mut work).await;
        world.lock().nodes[0].wrong_state = None;
        world.blocks(4).await;
        // None is needed if the worker got as far as signing the very same frame on the same nonce.
        recoveries += usize::from(world.recover().await == Recovery::Done { matched: 1 });
        // With a signer that fails, the seal is stored without a signature, and so without a nonce to clash.
        world.lock().scripted = Some(("Sign", Fate::Refused, 1));
        if !is_done {
            work.await.ok();
        }
        world.settle().await;
    }
    assert!((1..25).contains(&recoveries), "the stalls must span the seal");
}

#[tokio::test(start_paused = true)]
async fn a_reconciler_that_stalls_through_a_whole_recovery_does_not_halt_the_lane_again() {
    for hops in (30..90).step_by(2) {
        let world = World::calm();
        world.send("in flight at the backup").await;
        world.restore(world.backup(None)).await;
        let reconciler = world.process();
        let mut round = std::pin::pin!(reconciler.reconcile_once());
        let is_done = stall_after(&world, hops, &mut round).await;
        assert_eq!(world.recover().await, Recovery::Done { matched: 0 });
        if !is_done {
            round.await;
        }
        assert_eq!(world.lanes().await[0].record.halt, None, "{hops}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_long_history_is_read_in_steps_by_commands_that_die_and_none_starts_again() {
    const BATCHES: usize = 400;
    let world = World::new(0, Setup { part_bytes: 9_000, ..Setup::default() });
    world.round().await;
    let backup = world.backup(None);
    // Some take two parts, which a step may end between.
    let payload = |number: usize| {
        data::random(number as u64, if number.is_multiple_of(3) { 10_000 } else { 20 })
    };
    let accept = async |number: usize| {
        let (id, submission) = world.announce(number.to_string(), payload(number));
        world.auditor.accept(&Default::default(), NETWORK, &[submission]).await.unwrap();
        id
    };
    for number in 0..BATCHES {
        world.engine.work(NETWORK, &[accept(number).await], deadline()).await.unwrap();
        world.lock().mine(true);
        if number % 50 == 0 {
            world.round().await;
        }
    }
    world.settle().await;
    world.restore(backup).await;
    for number in 0..BATCHES {
        accept(number).await;
    }

    let (mut runs, mut outcome) = (0, None);
    let calls_before = world.lock().nodes[0].blocks_served;
    while !matches!(outcome, Some(Ok(Recovery::Done { .. }))) {
        // Far too short to read it all.
        let operator = world.process();
        outcome =
            timeout(Duration::from_secs(8), operator.recover(&operator.networks()[0])).await.ok();
        world.lock().mine(true);
        runs += usize::from(outcome.is_none());
        assert!(world.lock().chain.view.blocks.len() < BATCHES + 80, "recovery does not end");
    }
    assert_eq!(outcome, Some(Ok(Recovery::Done { matched: BATCHES })));
    let blocks_read = world.lock().nodes[0].blocks_served - calls_before;
    assert!(runs >= 2 && blocks_read < 2 * BATCHES, "{runs} died, {blocks_read} blocks were read");
    world.settle().await;
}
