//! What clients send: requests of one item or many, repeats, races for keys, and cancels.

use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use l1w_engine::model::{JobId, Tenant};
use l1w_engine::{Accepted, Engine, Entry, Mode, Refusal, Rejection, Scoping, Submission};
use l1w_tests::data;
use tokio::time::sleep;

use super::run::Run;
use crate::audit::Race;
use crate::world::{NETWORK, deadline};

#[derive(Clone)]
pub struct Request {
    tenant: Tenant,
    /// Of the whole request, whose items then have none.
    key: Option<String>,
    submissions: Vec<Submission>,
    may_lose: bool,
}

impl Request {
    async fn send(&self, api: &Engine) -> Result<Vec<Accepted>, Rejection> {
        let scoping = Scoping { source: None, key: self.key.as_deref() };
        let answer = api.accept_scoped(&self.tenant, scoping, NETWORK, &self.submissions).await;
        match &answer {
            Ok(_) | Err(Rejection::Unavailable(_)) => {}
            Err(Rejection::Item(_, Refusal::KeyReused)) if self.may_lose => {}
            Err(rejection) => panic!("a sound request was refused: {rejection}"),
        }
        answer
    }

    /// What the audit calls a job without a key, until its id is known.
    fn stand_in(&self, position: usize) -> Option<JobId> {
        Some(JobId::of_own(&format!("{}/{}/{position}", self.tenant, self.key.as_ref()?)))
    }
}

impl Run {
    pub fn act_as_clients(self: &Rc<Self>) {
        if self.chance(0.25) {
            let request = self.new_request();
            if request.key.is_none() && self.chance(0.15) {
                self.submit(self.overlapping(&request));
            }
            if self.chance(0.1) {
                self.submit(request.clone());
            }
            self.submit(request);
        }
        if self.has_races.get() && self.chance(0.03) {
            self.race();
        }
        let last = self.requests.borrow().last().cloned();
        last.filter(|_| self.chance(0.05)).into_iter().for_each(|request| self.submit(request));
    }

    /// A tenant, and a number that none of its requests has. The tenants use the same keys.
    fn next_caller(&self) -> (Tenant, usize) {
        let tenant: Tenant = ["default", "default", "other"][self.pick(..3)].parse().unwrap();
        let number = self.requests.borrow().iter().filter(|it| it.tenant == tenant).count();
        (tenant, number * 1_000)
    }

    fn remember(&self, request: Request) -> Request {
        self.requests.borrow_mut().push(request.clone());
        request
    }

    fn payload(&self, serial: usize, is_among_many: bool) -> Bytes {
        match self.pick(if is_among_many { 4..200 } else { 0..40 }) {
            0 => data::random(serial as u64, self.pick(9_000..30_000)),
            1..=4 => data::random(serial as u64, self.pick(1..2_000)),
            5..=8 => "equal payloads under different keys".into(),
            _ => data::ledger_row(serial),
        }
    }

    fn new_request(&self) -> Request {
        let (tenant, first) = self.next_caller();
        // A large request takes several calls to write its keys, and has several pages of items.
        let items = if self.chance(0.02) { self.pick(51..140) } else { self.pick(1..5) };
        let key = self.chance(0.15).then(|| format!("request {first}"));
        let mut request = Request { tenant, key, submissions: Vec::new(), may_lose: false };
        for (position, serial) in (first..first + items).enumerate() {
            let (tenant, payload) = (&request.tenant, self.payload(serial, items > 50));
            let submission = if let Some(stand_in) = request.stand_in(position) {
                self.world.lock().audit.expect(tenant, stand_in, payload.clone());
                Submission::new(None, Entry::plain(payload))
            } else if self.chance(0.15) {
                let key = format!("anchor {serial}");
                self.world.lock().audit.expect_anchor(tenant, key.clone(), &payload);
                Submission::new(Some(key), Entry::plain(payload)).in_mode(Mode::Anchor)
            } else {
                self.world.announce_for(tenant, serial.to_string(), payload).1
            };
            let is_blob = submission.mode() == Mode::Embed && self.chance(self.blob_rate);
            request.submissions.push(if is_blob {
                submission.in_mode(Mode::Blob)
            } else {
                submission
            });
        }
        self.remember(request)
    }

    /// Some of a request's items, in another order.
    fn overlapping(&self, request: &Request) -> Request {
        let mut submissions = request.submissions.clone();
        self.world.lock().random.shuffle(&mut submissions);
        submissions.truncate(self.pick(1..=submissions.len()));
        self.remember(Request { submissions, ..request.clone() })
    }

    fn race(self: &Rc<Self>) {
        let (tenant, first) = self.next_caller();
        let sides = ["left", "right"].map(|side| {
            let own = (0..self.pick(1..40)).map(|item| format!("{side} {}", first + item));
            let keys = Vec::from_iter(own.chain([format!("contested {first}")]));
            let payload = |key: &String| Bytes::from(format!("{tenant} {side} sends {key}"));
            let submission =
                |key: &String| Submission::new(Some(key.clone()), Entry::plain(payload(key)));
            let submissions = keys.iter().map(submission).collect();
            self.submit(self.remember(Request {
                tenant: tenant.clone(),
                key: None,
                submissions,
                may_lose: true,
            }));
            keys.iter().map(|key| (JobId::from_key(&tenant, key), payload(key))).collect()
        });
        self.world.lock().audit.races.push(Race { tenant, sides });
    }

    /// Its doorbell may be lost, late or repeated.
    fn submit(self: &Rc<Self>, request: Request) {
        self.invoke(|run, api| async move {
            let Ok(accepted) = request.send(&api).await else { return };
            let ids: Vec<_> = accepted.iter().map(|one| one.job.request.id).collect();
            for _ in 0..[0, 1, 1, 1, 2][run.pick(..5)] {
                let (ids, delay) =
                    (ids.clone(), if run.chance(0.2) { run.pick(..9_000) } else { 0 });
                run.invoke(|_, worker| async move {
                    sleep(Duration::from_millis(delay as u64)).await;
                    worker.engine.work(NETWORK, &ids, deadline()).await.ok();
                });
            }
            while request.key.is_none() && run.chance(0.15) {
                run.cancel(request.tenant.clone(), accepted[run.pick(..accepted.len())].job.id);
            }
        });
    }

    fn cancel(self: &Rc<Self>, tenant: Tenant, id: JobId) {
        self.world.lock().audit.cancels_asked.insert(id);
        self.invoke(|run, api| async move {
            sleep(Duration::from_millis(run.pick(..400) as u64)).await;
            if api.cancel(&tenant, id).await == Ok(Some(true)) {
                run.world.lock().audit.cancelled.insert(id);
            }
        });
    }

    /// Clients repeat what was never answered. This share of them does so now, and the rest at a later call.
    pub async fn repeat_requests(&self, share: f64) {
        for request in self.requests.take() {
            if !self.chance(share) {
                self.remember(request);
                continue;
            }
            let answer = request.send(&self.world.auditor).await;
            assert!(!matches!(answer, Err(Rejection::Unavailable(_))), "{:?}", answer.err());
            for (position, accepted) in answer.into_iter().flatten().enumerate() {
                let stand_in = request.stand_in(position).into_iter();
                stand_in.for_each(|it| self.world.lock().audit.rename(it, accepted.job.id));
            }
        }
    }
}
