//! What lets anyone check, with only a node, that a sender published or anchored some bytes. Every
//! field is checked, so none can be changed unnoticed.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::anchor::{Node, Sibling, leaf, root_by};
use crate::{Entry, Kind, Root, blobs};

/// It cites every part of a batch, and is checked against the batch's payloads.
pub const BY_PAYLOADS: u32 = 1;
/// It cites a batch's first part, and is checked against the root that stands there in the clear.
pub const BY_ROOT: u32 = 2;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct Receipt {
    pub version: u32,
    pub chain_id: u64,
    pub sender: String,
    /// The parts of the batch, in order. Version 2 has only the first.
    pub transactions: Vec<Transaction>,
    /// The place in the batch of the payload, or of the root.
    pub index: usize,
    /// Of the data.
    #[serde(with = "hex")]
    #[cfg_attr(feature = "schema", schema(value_type = String))]
    pub sha256: Node,
    /// Null if the data itself is on chain.
    pub anchor: Option<Proof>,
    /// Only the receipt of a payload in a blob has this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub blob: Option<BlobProof>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct BlobProof {
    #[cfg_attr(feature = "schema", schema(value_type = u8))]
    pub kind: Kind,
    pub path: Vec<Sibling>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct Transaction {
    pub hash: String,
    pub block: u64,
    pub position: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct Proof {
    #[serde(with = "hex")]
    #[cfg_attr(feature = "schema", schema(value_type = String))]
    pub salt: Node,
    pub path: Vec<Sibling>,
}

impl Receipt {
    /// The root that the first part must have. None unless it is a well-formed receipt of version 2.
    pub fn root(&self) -> Option<Root> {
        match (self.version, &self.anchor, &self.blob) {
            (BY_ROOT, Some(Proof { salt, path }), None) if self.index == 0 => {
                Some(Root::Anchors(root_by(leaf(salt, &self.sha256), path)))
            }
            (BY_ROOT, None, Some(BlobProof { kind, path })) => {
                Some(Root::Blobs(root_by(blobs::leaf(*kind, self.index, &self.sha256), path)))
            }
            _ => None,
        }
    }

    /// Whether a batch with these payloads holds the data, or its anchor.
    pub fn is_borne_out_by(&self, entries: &[Entry]) -> bool {
        entries.get(self.index).filter(|_| self.blob.is_none()).is_some_and(|entry| {
            match &self.anchor {
                // Any caller can publish 32 plain bytes, but only the service a root.
                Some(Proof { salt, path }) => {
                    entry.kind == Kind::AnchorRoot
                        && entry.data[..] == root_by(leaf(salt, &self.sha256), path)
                }
                None => Sha256::digest(&entry.data)[..] == self.sha256,
            }
        })
    }
}
