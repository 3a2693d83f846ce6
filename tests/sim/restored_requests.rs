//! What a restore of the state table may not undo: published jobs, their keys, and cancels.

use std::assert_matches;

use l1w::dev::template::tables;
use l1w_engine::model::{Digest, JobId, Source, Tenant};
use l1w_engine::{Entry, Recovery, Scoping, Status, Submission};

use crate::requests::ids;
use crate::restore::Backup;
use crate::world::{NETWORK, Setup, World, deadline};

async fn world_and_backup(setup: Setup) -> (World, Backup) {
    let world = World::new(0, setup);
    world.send("before the backup").await;
    world.settle().await;
    let backup = world.backup(None);
    (world, backup)
}

impl World {
    /// One request of each sort. Returns their jobs, and how many it created.
    async fn submit_all_sorts(&self) -> (Vec<JobId>, usize) {
        let tenant = Tenant::default();
        let anchor = |key: &str| {
            self.lock().audit.expect_anchor(&tenant, key.into(), b"a");
            Submission::anchor(Some(key.into()), Digest::of(b"a"))
        };
        let mut accepted = Vec::new();
        for request in [
            self.rows(&tenant, 0..1),
            self.rows(&tenant, 1..70),
            vec![anchor("x")],
            vec![anchor("y"), anchor("z")],
        ] {
            accepted.extend(self.submit(&tenant, &request).await);
        }
        (ids(&accepted), accepted.iter().filter(|one| one.created).count())
    }

    async fn cancel(&self, job: JobId) {
        assert_eq!(self.auditor.cancel(&Tenant::default(), job).await, Ok(Some(true)));
        let audit = &mut self.lock().audit;
        audit.cancels_asked.insert(job);
        audit.cancelled.insert(job);
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_that_is_repeated_after_recovery_finds_its_jobs() {
    for setup in [Setup::default(), Setup::bitcoin()] {
        let ((world, backup), tenant) = (world_and_backup(setup).await, Tenant::default());
        let (jobs, _) = world.submit_all_sorts().await;
        let whole = ids(&world.submit_whole("k", 100..160).await.unwrap());
        world.settle().await;
        let receipts = async || {
            let receipts =
                jobs.iter().chain(&whole).map(|job| world.auditor.receipt(&tenant, *job));
            futures::future::try_join_all(receipts).await.unwrap()
        };
        let (before, views) =
            (receipts().await, world.auditor.status(&tenant, &jobs).await.unwrap());

        world.restore(backup).await;
        assert_eq!(world.recover().await, Recovery::Done { matched: 133 });
        assert_eq!(world.submit_all_sorts().await, (jobs.clone(), 0));
        assert_eq!(ids(&world.submit_whole("k", 100..160).await.unwrap()), whole);
        assert_eq!(receipts().await, before);
        // A transaction on Bitcoin does not show what its commit has cost.
        assert!(setup.is_bitcoin || world.auditor.status(&tenant, &jobs).await.unwrap() == views);
        world.settle().await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_that_is_repeated_before_recovery_lands_no_second_time_and_both_its_ids_work() {
    let ((world, backup), tenant) = (world_and_backup(Setup::default()).await, Tenant::default());
    let (first, _) = world.submit_all_sorts().await;
    world.settle().await;
    world.restore(backup).await;
    // The lone job comes back in a bulk request, and one of the bulk request's alone.
    world.submit(&tenant, &world.rows(&tenant, 5..6)).await;
    world.submit(&tenant, &world.rows(&tenant, 0..3)).await;
    let (second, _) = world.submit_all_sorts().await;
    world.recover().await;
    for (first, second) in first.into_iter().zip(second) {
        let receipt = world.auditor.receipt(&tenant, first).await.unwrap();
        assert!(
            receipt.is_some() && receipt == world.auditor.receipt(&tenant, second).await.unwrap()
        );
    }
    world.settle().await;
}

#[tokio::test(start_paused = true)]
async fn a_new_job_is_not_taken_for_a_forgotten_one_with_equal_content() {
    let (world, backup) = world_and_backup(Setup::default()).await;
    let forgotten = world.send("equal").await;
    world.settle().await;
    world.restore(backup).await;
    let new = world.accept("equal").await;
    world.recover().await;
    assert_eq!(world.status(forgotten).await, Status::Confirmed);
    assert_matches!(world.status(new).await, Status::Pending(_));
    world.settle().await;
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_job_stays_unpublished_whether_or_not_the_backup_holds_it() {
    let (world, tenant) = (World::calm(), Tenant::default());
    world.round().await;
    let known = ids(&world.submit(&tenant, &world.rows(&tenant, 100..103)).await);
    let backup = world.backup(None);
    let (forgotten, _) = world.submit_all_sorts().await;
    let cancelled =
        [known[1], forgotten[0], forgotten[1], forgotten[2], forgotten[70], forgotten[72]];
    for job in cancelled {
        world.cancel(job).await;
    }
    world.restore(backup).await;
    world.submit(&tenant, &world.rows(&tenant, 1..2)).await;
    world.recover().await;
    world.submit_all_sorts().await;
    world.settle().await;
    for job in cancelled {
        assert_eq!(world.status(job).await, Status::Cancelled);
    }
}

#[tokio::test(start_paused = true)]
async fn keys_that_a_torn_backup_lacks_guard_again() {
    for has_landed in [false, true] {
        let (world, tenant) = (World::calm(), Tenant::default());
        world.round().await;
        let rows = world.rows(&tenant, 0..60);
        world.submit(&tenant, &rows).await;
        if has_landed {
            world.settle().await;
        }
        let mut backup = world.backup(None);
        backup.items.retain(|item| item.get("alias").is_none());
        world.restore(backup).await;
        world.submit(&tenant, &rows[..2]).await;
        world.recover().await;
        assert!(world.submit(&tenant, &rows).await.iter().all(|one| !one.created));
        world.settle().await;
    }
}

#[tokio::test(start_paused = true)]
async fn with_every_table_rolled_back_a_repeated_job_is_found_by_its_content() {
    let ((world, backup), tenant) = (world_and_backup(Setup::default()).await, Tenant::default());
    let blobs = world.items_of(&tables().blobs);
    let rows = world.rows(&tenant, 0..3);
    world.submit(&tenant, &rows).await;
    let anchor = Submission::anchor(None, Digest::of(b"a"));
    let anchor = world.submit(&tenant, &[anchor]).await[0].job.id;
    world.engine.work(NETWORK, &[anchor], deadline()).await.unwrap();
    world.blocks(6).await;
    let before =
        world.auditor.status(&tenant, &ids(&world.submit(&tenant, &rows).await)).await.unwrap();

    world.roll_blobs_back_to(&blobs);
    let again = Backup { items: backup.items.clone() };
    world.restore(backup).await;
    let jobs = ids(&world.submit(&tenant, &rows).await);
    world.submit(&tenant, &[Submission::new(None, Entry::plain("new"))]).await;
    assert_eq!(world.recover().await, Recovery::Done { matched: 3 });
    let after = world.auditor.status(&tenant, &jobs).await.unwrap();
    let place =
        |view: Option<l1w_engine::JobView>| view.map(|it| (it.status, it.tx_hashes, it.index));
    assert!(before.into_iter().map(place).eq(after.into_iter().map(place)));

    // What was matched once is known from then on.
    world.restore(again).await;
    world.recover().await;
    assert!(world.submit(&tenant, &rows).await.iter().all(|one| !one.created));
}

#[tokio::test(start_paused = true)]
async fn a_key_that_two_sources_share_guards_both_after_a_restore() {
    for is_early in [true, false] {
        let ((world, backup), tenant) =
            (world_and_backup(Setup::default()).await, Tenant::default());
        let send = async |source: &str| {
            let scoping = Scoping { source: Some(Source::named(source)), key: None };
            let submission = Submission::new(Some("1".into()), Entry::plain(source.to_owned()));
            world.lock().audit.expect(&tenant, JobId::of_own(source), source.to_owned().into());
            world
                .auditor
                .accept_scoped(&tenant, scoping, NETWORK, &[submission])
                .await
                .unwrap()
                .remove(0)
        };
        let first = [send("a").await.job.id, send("b").await.job.id];
        world.blocks(8).await;
        world.restore(backup).await;
        if is_early {
            send("b").await;
        }
        assert_eq!(world.recover().await, Recovery::Done { matched: 2 });
        assert!(!send("b").await.created && !send("a").await.created);
        world.blocks(8).await;
        assert_eq!(world.status(first[1]).await, Status::Confirmed);
    }
}

#[tokio::test(start_paused = true)]
async fn ids_outlast_a_backup_that_falls_between_a_request_and_its_keys() {
    let (world, _) = world_and_backup(Setup::default()).await;
    let (jobs, _) = world.submit_all_sorts().await;
    let mut backup = world.backup(None);
    backup
        .items
        .retain(|item| item.get("list").is_none_or(|it| !it.to_string().contains("waiting#")));
    world.settle().await;
    world.restore(backup).await;
    world.submit_all_sorts().await;
    world.recover().await;
    for job in jobs {
        assert_eq!(world.status(job).await, Status::Confirmed);
    }
    world.settle().await;
}
