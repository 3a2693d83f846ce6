//! What never changes of a job, apart from its payload.

use l1w_format::anchor::{self, Node};
use l1w_format::{Entry, Kind, Mode};
use serde::{Deserialize, Serialize};

use super::{Digest, JobId, Tenant};

/// As many as the shortest hash in common use has.
const HEX_DIGITS_OF_A_HASH: usize = 32;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Item {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<Key>,
    /// Its place among all that was submitted with it, repeats included.
    pub position: usize,
    pub kind: Kind,
    /// An anchor counts as one byte, since it adds nothing to its batch.
    pub size: usize,
    /// The sizes of the request's items before it.
    pub offset: usize,
    pub digest: Digest,
    /// Only an anchor has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub salt: Option<Digest>,
    /// Its mode is `blob`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_blob: bool,
}

/// An idempotency key.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Key {
    pub id: JobId,
    /// None where it was not kept.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
}

impl Key {
    /// An anchor's key that holds a hash may be made from its data. It would let whoever sees it test a
    /// guess, so its text is not kept.
    pub fn new(tenant: &Tenant, text: &str, kind: Kind) -> Self {
        let holds_a_hash = || {
            let mut runs = text.split(|letter: char| !letter.is_ascii_hexdigit());
            runs.any(|run| run.len() >= HEX_DIGITS_OF_A_HASH)
        };
        let is_secret = kind == Kind::AnchorRoot && holds_a_hash();
        Self { id: JobId::from_key(tenant, text), text: (!is_secret).then(|| text.into()) }
    }
}

impl Item {
    /// An anchor's entry holds the SHA-256 of its data, and only an anchor draws a salt.
    pub fn new(key: Option<Key>, entry: &Entry, salt: impl FnOnce() -> [u8; 32]) -> Self {
        let anchored = entry.data[..].try_into().ok().filter(|_| entry.kind == Kind::AnchorRoot);
        let (size, digest, salt) = match anchored {
            Some(digest) => (1, Digest(digest), Some(Digest(salt()))),
            None => (entry.data.len(), Digest::of(&entry.data), None),
        };
        Self { key, position: 0, kind: entry.kind, size, offset: 0, digest, salt, is_blob: false }
    }

    /// What a repeat under its key must match. Asking for lasting bytes is not a repeat of asking for a blob.
    pub(crate) fn content(&self) -> (Kind, Digest, bool) {
        (self.kind, self.digest, self.is_blob)
    }

    pub fn key_id(&self) -> Option<JobId> {
        self.key.as_ref().map(|key| key.id)
    }

    pub fn leaf(&self) -> Option<Node> {
        self.salt.map(|salt| anchor::leaf(&salt.0, &self.digest.0))
    }

    pub fn mode(&self) -> Mode {
        match (self.salt, self.is_blob) {
            (Some(_), _) => Mode::Anchor,
            (None, true) => Mode::Blob,
            (None, false) => Mode::Embed,
        }
    }
}
