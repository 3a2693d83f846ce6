//! Requests of many items: what they write, how they race, and how tenants share a lane.

use std::time::Duration;

use futures::future::join_all;
use l1w::dev::template::tables;
use l1w_engine::model::{JobId, Source, Tenant};
use l1w_engine::{
    Accepted, Entry, JobFilter, Mode, Refusal, Rejection, Scoping, Status, Submission,
};
use l1w_tests::data;
use tokio::time::timeout;

use crate::world::{NETWORK, Setup, World, deadline};

fn unannounced(key: &str, payload: &str) -> Submission {
    Submission::new(Some(key.into()), Entry::plain(payload.to_owned()))
}

pub fn ids(accepted: &[Accepted]) -> Vec<JobId> {
    accepted.iter().map(|one| one.job.id).collect()
}

impl World {
    /// Ledger rows, each under its number as its key.
    pub fn rows(&self, tenant: &Tenant, numbers: std::ops::Range<usize>) -> Vec<Submission> {
        numbers
            .map(|it| self.announce_for(tenant, it.to_string(), data::ledger_row(it)).1)
            .collect()
    }

    pub async fn submit(&self, tenant: &Tenant, submissions: &[Submission]) -> Vec<Accepted> {
        self.auditor.accept(tenant, NETWORK, submissions).await.unwrap()
    }

    /// Under one key, with none of their own. The audit learns of the jobs that it makes.
    pub async fn submit_whole(
        &self,
        key: &str,
        numbers: std::ops::Range<usize>,
    ) -> Result<Vec<Accepted>, Rejection> {
        let entries = numbers.map(|number| Entry::plain(data::ledger_row(number)));
        let submissions: Vec<_> = entries.map(|entry| Submission::new(None, entry)).collect();
        let (tenant, scoping) = (Tenant::default(), Scoping { source: None, key: Some(key) });
        let accepted = self.auditor.accept_scoped(&tenant, scoping, NETWORK, &submissions).await?;
        for (one, submission) in accepted.iter().zip(submissions) {
            self.lock().audit.expect(&tenant, one.job.id, submission.entry.data);
        }
        Ok(accepted)
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_keeps_its_order_within_each_batch_and_its_jobs_show_their_keys() {
    let (world, tenant) =
        (World::new(0, Setup { part_bytes: 9_000, ..Setup::default() }), Tenant::default());
    let small = (0..1_000).map(|it| world.announce(it.to_string(), data::random(it, 30)).1);
    let jobs = ids(&world.submit(&tenant, &Vec::from_iter(small)).await);
    let large = (0..9).map(|it| world.announce(format!("large {it}"), data::random(it, 100_000)).1);
    world.submit(&tenant, &Vec::from_iter(large)).await;
    world.settle_within(80).await;
    let views: Vec<_> =
        world.auditor.status(&tenant, &jobs).await.unwrap().into_iter().flatten().collect();
    let batches: Vec<_> = views.chunk_by(|a, b| a.tx_hashes == b.tx_hashes).collect();
    assert!((2..10).contains(&batches.len()));
    assert!(batches.iter().all(|batch| batch.is_sorted_by_key(|view| view.index)));
    assert!(views.iter().enumerate().all(|(number, view)| view.key == Some(number.to_string())));
}

#[tokio::test(start_paused = true)]
async fn a_request_that_loses_a_race_for_a_key_publishes_nothing() {
    for seed in 0..20 {
        let (world, tenant) = (World::new(seed, Setup::default()), Tenant::default());
        let request = |side: &str, own: usize| {
            let keys = (0..own).map(|item| format!("{side} {item}")).chain(["contested".into()]);
            Vec::from_iter(keys.map(|key| unannounced(&key, &format!("{side} sends {key}"))))
        };
        let requests = [request("a", 60), request("b", 60), request("c", seed as usize % 2)];
        let answers =
            join_all(requests.iter().map(|it| world.engine.accept(&tenant, NETWORK, it))).await;
        let mut winners = 0;
        for (request, answer) in requests.into_iter().zip(answers) {
            match answer {
                Ok(_) => winners += 1,
                Err(rejection) => {
                    assert_eq!(rejection, Rejection::Item(request.len() - 1, Refusal::KeyReused));
                    continue;
                }
            }
            request.into_iter().for_each(|it| drop(world.announce(it.key.unwrap(), it.entry.data)));
        }
        assert_eq!(winners, 1);
        world.settle().await;
    }
}

#[tokio::test(start_paused = true)]
async fn equal_requests_at_once_get_equal_ids_and_one_of_them_creates_each_job() {
    for seed in 0..10 {
        let (world, tenant) = (World::new(seed, Setup::default()), Tenant::default());
        let rows = world.rows(&tenant, 0..120);
        let requests = [&rows[..], &rows[..], &rows[40..], &rows[..80], &rows[60..61]];
        let answers = join_all(requests.map(|it| world.engine.accept(&tenant, NETWORK, it))).await;
        let answers: Vec<_> = answers.into_iter().map(Result::unwrap).collect();
        assert_eq!(ids(&answers[0]), ids(&answers[1]));
        assert_eq!(answers.iter().flatten().filter(|one| one.created).count(), 120);
        world.settle().await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_that_dies_at_any_step_holds_no_key_for_long_and_lands_once() {
    for hops in 0..14 {
        let (world, tenant) = (World::calm(), Tenant::default());
        let rows = world.rows(&tenant, 0..60);
        world.lock().hops_left = Some(hops);
        timeout(Duration::from_secs(1), world.engine.accept(&tenant, NETWORK, &rows)).await.ok();
        world.lock().hops_left = None;
        for repeat in [&rows[..1], &rows[..]] {
            let answer = world.engine.accept(&tenant, NETWORK, repeat);
            timeout(Duration::from_secs(5), answer).await.unwrap().unwrap();
        }
        world.settle().await;
    }
}

#[tokio::test(start_paused = true)]
async fn one_key_guards_a_whole_request() {
    let (world, tenant) = (World::calm(), Tenant::default());
    let first = world.submit_whole("k", 0..120).await.unwrap();
    let again = world.submit_whole("k", 0..120).await.unwrap();
    assert!(ids(&first) == ids(&again) && again.iter().all(|one| !one.created));
    for other in [0..119, 1..121] {
        assert_eq!(
            world.submit_whole("k", other).await.err(),
            Some(Rejection::Key(Refusal::KeyReused))
        );
    }
    let as_an_items = world.auditor.accept(&tenant, NETWORK, &[unannounced("k", "a")]).await;
    assert_eq!(as_an_items.err(), Some(Rejection::Item(0, Refusal::KeyReused)));

    // Items may have keys as well, and be repeats.
    let mut mixed = world.rows(&tenant, 200..203);
    world.submit(&tenant, &mixed[..1]).await;
    assert_eq!(
        world.submit_whole("200", 0..1).await.err(),
        Some(Rejection::Key(Refusal::KeyReused))
    );
    mixed.push(Submission::new(None, Entry::plain("no key")));
    let scoping = Scoping { source: Some(Source::named("s")), key: Some("mixed") };
    let send =
        async || world.auditor.accept_scoped(&tenant, scoping, NETWORK, &mixed).await.unwrap();
    let (first, again) = (send().await, send().await);
    assert_eq!(Vec::from_iter(first.iter().map(|one| one.created)), [false, true, true, true]);
    assert_eq!(ids(&first), ids(&again));
    world.lock().audit.expect(&tenant, first[3].job.id, "no key".into());
    world.settle().await;
}

#[tokio::test(start_paused = true)]
async fn an_anchors_key_is_neither_stored_nor_shown_if_it_holds_a_hash() {
    let (world, tenant) = (World::calm(), Tenant::default());
    let keys = [format!("local/anchor/{}/0", "c0ffee".repeat(10)), "invoice-17".into()];
    let anchors = keys.each_ref().map(|key| unannounced(key, "secret data").in_mode(Mode::Anchor));
    let jobs = ids(&world.submit(&tenant, &anchors).await);
    assert_eq!(
        [world.view(jobs[0]).await.key, world.view(jobs[1]).await.key],
        [None, Some(keys[1].clone())]
    );
    let by_guess =
        world.auditor.status(&tenant, &[JobId::from_key(&tenant, &keys[0])]).await.unwrap();
    assert_eq!(by_guess, [None]);
    let page = format!("items#{}#0", jobs[0]);
    let page = world.auditor.records().blob(page).await.unwrap();
    assert!(!String::from_utf8_lossy(&page).contains("c0ffee"));
}

#[tokio::test(start_paused = true)]
async fn one_job_behind_another_tenants_flood_goes_in_the_next_batch() {
    // In bulk, singly, and in payloads that each fill a part. Either tenant may come first in the round.
    let floods = [(24_000, 1_000, 20), (6_000, 1, 100), (40, 1, 30_000)];
    for ((jobs, each, size), names) in
        floods.into_iter().zip([["a", "b"], ["b", "a"]].into_iter().cycle())
    {
        let world = World::new(0, Setup { part_bytes: 9_000, ..Setup::default() });
        let [busy, other] = names.map(|name| name.parse::<Tenant>().unwrap());
        let flood = (0..jobs).map(|it| Submission::new(None, Entry::plain(data::random(it, size))));
        for request in Vec::from_iter(flood).chunks(each) {
            world.submit(&busy, request).await;
        }
        let bell = [JobId(uuid::Uuid::nil())];
        // The worker stops once the lane has all the transactions in flight that it may.
        let worker = world.engine.work(NETWORK, &bell, deadline());
        let overtaker = async {
            let sent = || world.lock().chain.seen.len();
            while sent() == 0 {
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
            let (job, before) =
                (world.submit(&other, &[unannounced("k", "a")]).await[0].job.id, sent());
            (job, before)
        };
        let (worked, (job, before)) = futures::join!(worker, overtaker);
        worked.unwrap();
        let view = world.auditor.status(&other, &[job]).await.unwrap().remove(0).unwrap();
        let place = world.lock().chain.seen.iter().position(|it| {
            Some(it.hash.to_string()) == view.tx_hashes.first().map(ToString::to_string)
        });
        // One batch may have been under way.
        assert!(
            place.is_some_and(|place| place <= before + 2 * size.div_ceil(9_000)),
            "{jobs}: {place:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn pages_of_a_listing_cut_through_requests_and_miss_no_job() {
    let (world, tenant, mut jobs) = (World::calm(), Tenant::default(), Vec::new());
    for size in (0..400).map(|request| [1, 3, 1, 2][request % 4]).chain([260, 1]) {
        jobs.extend(ids(&world
            .submit(&tenant, &world.rows(&tenant, jobs.len()..jobs.len() + size))
            .await));
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
    jobs.reverse();
    for limit in [7, 100, 1_000] {
        let mut filter =
            JobFilter { accepted: 0..u64::MAX, cursor: None, limit, wants: Box::new(|_| true) };
        let mut listed = Vec::new();
        loop {
            let page = world.auditor.list_jobs(&tenant, &filter).await.unwrap();
            assert!(page.jobs.len() == limit || page.cursor.is_none());
            listed.extend(page.jobs.iter().map(|view| view.id));
            let Some(cursor) = page.cursor else { break };
            filter.cursor = Some(cursor);
        }
        assert_eq!(listed, jobs);
    }
}

#[tokio::test(start_paused = true)]
async fn retention_takes_a_requests_payloads_once_its_last_job_is_over() {
    let setup = Setup { retention: Some(Duration::from_secs(1)), ..Setup::default() };
    let (world, tenant) = (World::new(0, setup), Tenant::default());
    let has_payloads = async || {
        tokio::time::sleep(Duration::from_secs(3)).await;
        world.delete_expired_blobs();
        let tables = [tables().state, tables().blobs];
        tables.map(|table| world.items_of(&table).to_string().contains("payload"))
    };
    let jobs = ids(&world.submit(&tenant, &world.rows(&tenant, 0..3)).await);
    world.accept("alone").await;
    world.lock().audit.cancels_asked.insert(jobs[1]);
    assert_eq!(world.auditor.cancel(&tenant, jobs[1]).await, Ok(Some(true)));
    assert_eq!(has_payloads().await, [true, true]);
    world.settle().await;
    assert_eq!(has_payloads().await, [false, false]);
    assert_eq!(world.status(jobs[1]).await, Status::Cancelled);
    assert!(world.auditor.receipt(&tenant, jobs[2]).await.unwrap().is_some());
}

#[tokio::test(start_paused = true)]
async fn a_damaged_page_of_items_holds_up_no_other_job() {
    let (world, tenant) = (World::calm(), Tenant::default());
    let submissions = Vec::from_iter((0..60).map(|it| unannounced(&it.to_string(), "a")));
    let accepted = world.submit(&tenant, &submissions).await;
    let page = (format!("items#{}#0", accepted[0].job.request.id), "damaged".into());
    world.auditor.store.put_blobs(vec![page]).await.unwrap();
    (50..60).for_each(|it| drop(world.announce(it.to_string(), "a".into())));
    world.accept("behind it").await;
    world.settle().await;
}
