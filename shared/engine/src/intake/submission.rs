//! What a caller hands over, and why it may be refused.

use l1w_format::{Entry, Kind, Mode};
use l1w_tenants::{Limits, OverLimit};

use crate::limits::{MAX_KEY_BYTES, MAX_PAYLOAD_BYTES, MAX_REQUEST_BYTES, MAX_REQUEST_ITEMS};
use crate::model::Digest;
use crate::{Engine, Error, Network};

#[derive(Clone)]
pub struct Submission {
    /// Makes a repeat safe.
    pub key: Option<String>,
    /// For an anchor, the SHA-256 of its data.
    pub entry: Entry,
    pub(crate) is_blob: bool,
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
    /// The key of the whole request is at fault.
    #[error("{0}")]
    Key(Refusal),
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
        limits.allow(mode).ok_or(Self::ModeNotAllowed(mode))
    }
}

impl Submission {
    /// In the mode `embed`.
    pub fn new(key: Option<String>, entry: Entry) -> Self {
        Self { key, entry, is_blob: false }
    }

    pub fn anchor(key: Option<String>, digest: Digest) -> Self {
        Self::new(key, Entry { kind: Kind::AnchorRoot, data: digest.0.to_vec().into() })
    }

    /// One that would be refused stays as it is, to be refused for the same cause.
    pub fn in_mode(self, mode: Mode) -> Self {
        match (mode, self.check()) {
            (Mode::Anchor, Ok(())) => Self::anchor(self.key, Digest::of(&self.entry.data)),
            (Mode::Blob, _) => Self { is_blob: true, ..self },
            _ => self,
        }
    }

    /// The key of the event at `place` among those of a captured change. No caller may use such a key.
    pub fn key_of_change(change: Digest, place: usize) -> String {
        format!("change/{change}/{place}")
    }

    pub fn mode(&self) -> Mode {
        match (self.entry.kind, self.is_blob) {
            (Kind::AnchorRoot, _) => Mode::Anchor,
            (_, true) => Mode::Blob,
            (_, false) => Mode::Embed,
        }
    }

    pub fn check(&self) -> Result<(), Refusal> {
        match self.entry.data.len() {
            0 => Err(Refusal::Empty),
            size if size > MAX_PAYLOAD_BYTES => Err(Refusal::TooLarge(size)),
            _ => self.key.as_deref().map_or(Ok(()), check_key_length),
        }
    }
}

pub(super) fn check_callers_key(key: &str) -> Result<(), Refusal> {
    let parts = key.strip_prefix("change/").and_then(|rest| rest.split_once('/'));
    let is_of_change = parts.is_some_and(|(change, place)| {
        <[u8; 32] as hex::FromHex>::from_hex(change).is_ok() && place.parse::<u8>().is_ok()
    });
    check_key_length(key).and(if is_of_change { Err(Refusal::ReservedKey) } else { Ok(()) })
}

fn check_key_length(key: &str) -> Result<(), Refusal> {
    (1..=MAX_KEY_BYTES).contains(&key.len()).ok_or(Refusal::BadKey)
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
            let key = submission.key.as_deref().map_or(Ok(()), check_callers_key);
            key.map_err(|refusal| Rejection::Item(index, refusal))?;
        }
        match submissions.iter().map(|submission| submission.entry.data.len()).sum() {
            bytes if bytes > MAX_REQUEST_BYTES => Err(Rejection::RequestTooLarge(bytes)),
            _ => Ok(network),
        }
    }
}
