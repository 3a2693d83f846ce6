//! The one step by which any intake makes a job.

use std::collections::BTreeMap;

use l1w_format::{Entry, Kind, Mode};
use l1w_tenants::{Limits, OverLimit, Quota};

use super::draft::{Draft, Request};
use crate::limits::{MAX_KEY_BYTES, MAX_PAYLOAD_BYTES, MAX_REQUEST_BYTES, MAX_REQUEST_ITEMS};
use crate::model::{Digest, Job, JobId, Source, Tenant};
use crate::{Engine, Error, Network};

#[derive(Clone)]
pub struct Submission {
    /// Makes a repeat safe.
    pub key: Option<String>,
    /// For an anchor, the SHA-256 of its data.
    pub entry: Entry,
}

#[derive(Clone)]
pub struct Accepted {
    pub job: Job,
    /// False for a repeat.
    pub created: bool,
}

/// What is wrong with one submission.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("the payload is empty; send 1 to {MAX_PAYLOAD_BYTES} bytes")]
    Empty,
    #[error("the payload is too large: {0} bytes, and the limit is {MAX_PAYLOAD_BYTES}")]
    TooLarge(usize),
    #[error("the payload is larger than this tenant's limit of {0} bytes a day")]
    LargerThanLimit(u64),
    #[error("an idempotency key must be 1 to {MAX_KEY_BYTES} bytes long")]
    BadKey,
    #[error("this idempotency key was used for other content; send that again or use a new key")]
    KeyReused,
    #[error("idempotency keys of the form change/HASH/N belong to captured changes; use another")]
    ReservedKey,
    #[error("this tenant's limits do not allow the mode {}; see `l1w tenant limits`", .0.name())]
    ModeNotAllowed(Mode),
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Rejection {
    #[error("unknown network; use one of: {0}")]
    UnknownNetwork(String),
    #[error("a request holds 1 to {MAX_REQUEST_ITEMS} items, not {0}")]
    ItemCount(usize),
    #[error("the payloads are too large together: {0} bytes, and the limit is {MAX_REQUEST_BYTES}")]
    RequestTooLarge(usize),
    #[error("the payloads together are larger than this tenant's limit of {0} bytes a day")]
    LargerThanLimit(u64),
    #[error("{1}")]
    Item(usize, Refusal),
    #[error(transparent)]
    OverLimit(#[from] OverLimit),
    /// Some jobs may be stored; with keys, the request is safe to repeat.
    #[error(transparent)]
    Unavailable(#[from] Error),
}

impl Refusal {
    pub fn unless_allowed(limits: &Limits, mode: Mode) -> Result<(), Self> {
        limits.allow(mode).then_some(()).ok_or(Self::ModeNotAllowed(mode))
    }
}

type Outcome = Result<Accepted, Refusal>;
/// By the id of each key.
type Known = BTreeMap<JobId, Job>;

#[derive(Clone, Copy, PartialEq, Eq)]
enum OnConflict {
    StoreNothing,
    StoreTheRest,
}

impl Submission {
    pub fn anchor(key: Option<String>, digest: Digest) -> Self {
        Self { key, entry: Entry { kind: Kind::AnchorRoot, data: digest.0.to_vec().into() } }
    }

    /// One that would be refused stays as it is, to be refused for the same cause.
    pub fn in_mode(self, mode: Mode) -> Self {
        match (mode, self.check()) {
            (Mode::Anchor, Ok(())) => Self::anchor(self.key, Digest::of(&self.entry.data)),
            _ => self,
        }
    }

    /// The key of the event at `place` among those of a captured change. No caller may use such a key.
    pub fn key_of_change(change: Digest, place: usize) -> String {
        format!("change/{change}/{place}")
    }

    fn has_key_of_change(&self) -> bool {
        let parts =
            self.key.as_deref().and_then(|key| key.strip_prefix("change/")?.split_once('/'));
        parts.is_some_and(|(change, place)| {
            <[u8; 32] as hex::FromHex>::from_hex(change).is_ok() && place.parse::<u8>().is_ok()
        })
    }

    pub fn mode(&self) -> Mode {
        if self.entry.kind == Kind::AnchorRoot { Mode::Anchor } else { Mode::Embed }
    }

    pub fn check(&self) -> Result<(), Refusal> {
        match self.entry.data.len() {
            0 => Err(Refusal::Empty),
            size if size > MAX_PAYLOAD_BYTES => Err(Refusal::TooLarge(size)),
            _ if self.key.as_ref().is_some_and(|key| !(1..=MAX_KEY_BYTES).contains(&key.len())) => {
                Err(Refusal::BadKey)
            }
            _ => Ok(()),
        }
    }
}

impl Engine {
    pub fn known_network(&self, name: &str) -> Result<&Network, Rejection> {
        self.network(name).ok_or_else(|| {
            let names: Vec<_> = self.networks().iter().map(|network| &*network.name).collect();
            Rejection::UnknownNetwork(names.join(", "))
        })
    }

    /// The network, if everything in the request could be published on it.
    pub fn check_request(
        &self,
        network: &str,
        submissions: &[Submission],
    ) -> Result<&Network, Rejection> {
        let network = self.known_network(network)?;
        if !(1..=MAX_REQUEST_ITEMS).contains(&submissions.len()) {
            return Err(Rejection::ItemCount(submissions.len()));
        }
        for (index, submission) in submissions.iter().enumerate() {
            submission.check().map_err(|refusal| Rejection::Item(index, refusal))?;
            if submission.has_key_of_change() {
                return Err(Rejection::Item(index, Refusal::ReservedKey));
            }
        }
        match submissions.iter().map(|submission| submission.entry.data.len()).sum() {
            bytes if bytes > MAX_REQUEST_BYTES => Err(Rejection::RequestTooLarge(bytes)),
            _ => Ok(network),
        }
    }

    /// Makes each submission a durable job, or finds the job that its key already made.
    pub async fn accept(
        &self,
        tenant: &Tenant,
        network: &str,
        submissions: &[Submission],
    ) -> Result<Vec<Accepted>, Rejection> {
        self.accept_from(tenant, None, network, submissions).await
    }

    /// As `accept`. A key that another source has used makes a job of its own.
    pub async fn accept_from(
        &self,
        tenant: &Tenant,
        source: Option<Source>,
        network: &str,
        submissions: &[Submission],
    ) -> Result<Vec<Accepted>, Rejection> {
        let request =
            Request { tenant, network: self.check_request(network, submissions)?, source };
        let outcomes = self.store_jobs(request, submissions, OnConflict::StoreNothing).await?;
        let refuse =
            |(index, outcome): (usize, Outcome)| outcome.map_err(|why| Rejection::Item(index, why));
        outcomes.into_iter().enumerate().map(refuse).collect()
    }

    /// As `accept`, for any number of submissions, of which a bad one holds up no other.
    pub async fn accept_each(
        &self,
        tenant: &Tenant,
        network: &Network,
        submissions: &[Submission],
    ) -> Result<Vec<Result<(), Refusal>>, Rejection> {
        let mut verdicts: Vec<_> = submissions.iter().map(Submission::check).collect();
        let sound = submissions.iter().zip(&verdicts).filter(|(_, verdict)| verdict.is_ok());
        let sound: Vec<_> = sound.map(|(submission, _)| submission.clone()).collect();
        let mut undecided = verdicts.iter_mut().filter(|verdict| verdict.is_ok());
        let mut chunks: Vec<_> = sound.chunks(MAX_REQUEST_ITEMS).rev().collect();
        let request = Request { tenant, network, source: None };
        while let Some(chunk) = chunks.pop() {
            let outcomes = match self.store_jobs(request, chunk, OnConflict::StoreTheRest).await {
                Err(Rejection::LargerThanLimit(_)) => {
                    let (first, second) = chunk.split_at(chunk.len() / 2);
                    chunks.extend([second, first]);
                    continue;
                }
                outcomes => outcomes?,
            };
            for (outcome, verdict) in outcomes.into_iter().zip(&mut undecided) {
                *verdict = outcome.map(drop);
            }
        }
        Ok(verdicts)
    }

    async fn store_jobs(
        &self,
        request: Request<'_>,
        submissions: &[Submission],
        on_conflict: OnConflict,
    ) -> Result<Vec<Outcome>, Rejection> {
        let (tenant, now) = (request.tenant, self.records().host.now_micros());
        let limits = self.tenants.limits(tenant).await?;
        self.tenants.charge(tenant, Quota::Requests, limits.requests_per_minute, 1).await??;
        let mut drafts = Vec::new();
        for (position, submission) in submissions.iter().enumerate() {
            let key_id = submission.key.as_ref().map(|key| JobId::from_key(tenant, key));
            drafts
                .push(self.draft(request, submission, key_id, Job::order_of(now, position)).await?);
        }
        loop {
            let known = match self.store_drafts(&drafts, submissions, &limits, on_conflict).await {
                Err(Rejection::LargerThanLimit(limit)) if submissions.len() == 1 => {
                    return Ok(vec![Err(Refusal::LargerThanLimit(limit))]);
                }
                known => known?,
            };
            let mut is_settled = true;
            for (draft, submission) in drafts.iter_mut().zip(submissions) {
                if known.get(&draft.key_id).is_some_and(|job| job.has_other_source(&draft.job)) {
                    let key_id = request.source.map(|source| draft.key_id.of_source(source));
                    *draft = self.draft(request, submission, key_id, draft.job.order).await?;
                    is_settled = false;
                }
            }
            if is_settled {
                return Ok(drafts.iter().map(|draft| outcome(draft, &known, &limits)).collect());
            }
        }
    }

    /// Returns the job of each key, whether it was stored now or before.
    async fn store_drafts(
        &self,
        drafts: &[Draft],
        submissions: &[Submission],
        limits: &Limits,
        on_conflict: OnConflict,
    ) -> Result<Known, Rejection> {
        let (mut known, first) = (Known::new(), &drafts[0].job);
        // Looking first keeps a conflict from storing anything, and a repeat from costing anything.
        let repeat_would_cost = first.blob_key().is_some()
            || limits.bytes_per_day.is_some()
            || !limits.allow(first.mode());
        if drafts.len() > 1 || (submissions[0].key.is_some() && repeat_would_cost) {
            self.find(drafts.iter().map(|draft| draft.key_id).collect(), &mut known).await?;
        }
        let (mut fresh, mut blobs) = (Vec::new(), Vec::new());
        for (draft, submission) in drafts.iter().zip(submissions) {
            if !known.contains_key(&draft.key_id) && limits.allow(draft.job.mode()) {
                known.insert(draft.key_id, draft.job.clone());
                blobs.extend(draft.job.blob_key().map(|key| (key, submission.entry.data.clone())));
                fresh.push(draft);
            }
        }
        let is_refused = |draft| outcome(draft, &known, limits).is_err();
        if on_conflict == OnConflict::StoreNothing && drafts.iter().any(is_refused) {
            return Ok(known);
        }
        let bytes = fresh.iter().map(|draft| draft.job.size as u64).sum();
        // No wait would let these in.
        if let Some(limit) = limits.bytes_per_day.filter(|limit| bytes > *limit) {
            return Err(Rejection::LargerThanLimit(limit));
        }
        self.tenants.charge(&first.tenant, Quota::Bytes, limits.bytes_per_day, bytes).await??;

        self.store.put_blobs(blobs).await?;
        let taken = self.insert(fresh).await?;
        self.find(taken, &mut known).await?;
        Ok(known)
    }

    /// Returns the ids of the keys that were taken already. An alias goes before its job, so that one key
    /// cannot make both an anchor and another job.
    async fn insert(&self, drafts: Vec<&Draft>) -> crate::Result<Vec<JobId>> {
        let aliases: Vec<_> = drafts.iter().filter_map(|draft| draft.alias()).collect();
        let mut is_ours = self.store.insert_aliases(&aliases).await?.into_iter();
        let (free, mut taken): (Vec<_>, Vec<_>) = drafts
            .into_iter()
            .partition(|draft| draft.alias().is_none() || is_ours.next() == Some(true));
        let jobs: Vec<_> = free.iter().map(|draft| draft.job.clone()).collect();
        let inserted = self.store.insert_jobs(&jobs).await?;
        if let Some(Job { tenant, network, .. }) = jobs.first() {
            tracing::info!(%tenant, network, job_ids = ?Vec::from_iter(jobs.iter().map(|job| job.id.0)), "accepted");
        }
        taken.extend(
            free.into_iter().zip(inserted).filter(|(_, is_new)| !is_new).map(|(draft, _)| draft),
        );
        Ok(taken.iter().map(|draft| draft.key_id).collect())
    }

    async fn find(&self, key_ids: Vec<JobId>, known: &mut Known) -> crate::Result<()> {
        for (key_id, job) in key_ids.iter().zip(self.store.jobs_of_keys(&key_ids).await?) {
            match job {
                Some(job) => known.insert(*key_id, job),
                None => known.remove(key_id),
            };
        }
        Ok(())
    }
}

fn outcome(draft: &Draft, known: &Known, limits: &Limits) -> Outcome {
    match known.get(&draft.key_id) {
        // An equal order means that this is our own write, whose answer was lost.
        Some(job) if job.same_content(&draft.job) && !job.has_other_source(&draft.job) => {
            Ok(Accepted { job: job.clone(), created: job.order == draft.job.order })
        }
        Some(_) => Err(Refusal::KeyReused),
        None => Refusal::unless_allowed(limits, draft.job.mode()).and(Err(Refusal::KeyReused)),
    }
}
