//! The Merkle tree of a batch's anchors. Leaves and inner nodes are hashed apart, so that no node can
//! pass for a leaf.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

pub type Node = [u8; 32];

const LEAF: u8 = 0;
const INNER: u8 = 1;

/// A sibling on the way from a leaf to the root, and the side that it is on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum Sibling {
    #[cfg_attr(feature = "schema", schema(value_type = String))]
    Left(#[serde(with = "hex")] Node),
    #[cfg_attr(feature = "schema", schema(value_type = String))]
    Right(#[serde(with = "hex")] Node),
}

fn hash(tag: u8, first: &Node, second: &Node) -> Node {
    Sha256::new().chain_update([tag]).chain_update(first).chain_update(second).finalize().into()
}

/// The salt keeps those who see a leaf, in another's receipt, from testing guesses at its data.
pub fn leaf(salt: &Node, digest: &Node) -> Node {
    hash(LEAF, salt, digest)
}

/// The root, and the way to it from the leaf at `place`. None without leaves.
pub fn root_and_path(leaves: &[Node], mut place: usize) -> Option<(Node, Vec<Sibling>)> {
    let (mut level, mut path) = (leaves.to_vec(), Vec::new());
    while level.len() > 1 {
        let side = if place.is_multiple_of(2) { Sibling::Right } else { Sibling::Left };
        path.extend(level.get(place ^ 1).copied().map(side));
        // A node without a sibling moves up as it is.
        let parent =
            |pair: &[Node]| pair.get(1).map_or(pair[0], |right| hash(INNER, &pair[0], right));
        (level, place) = (level.chunks(2).map(parent).collect(), place / 2);
    }
    Some((*level.first()?, path))
}

/// The root of the first leaf, that of the first two, and so on.
pub fn roots_of_prefixes(leaves: &[Node]) -> Vec<Node> {
    // The roots of the full trees that a prefix is made of, largest first.
    let mut trees: Vec<Node> = Vec::new();
    let root_with = |(count, leaf): (usize, &Node)| {
        let merged = trees.split_off(trees.len() - count.trailing_zeros() as usize);
        let join = |right: Node, left: &Node| hash(INNER, left, &right);
        let last = merged.iter().rfold(*leaf, join);
        let root = trees.iter().rfold(last, join);
        trees.push(last);
        root
    };
    (1..).zip(leaves).map(root_with).collect()
}

pub fn root_by(leaf: Node, path: &[Sibling]) -> Node {
    path.iter().fold(leaf, |node, sibling| match sibling {
        Sibling::Left(left) => hash(INNER, left, &node),
        Sibling::Right(right) => hash(INNER, &node, right),
    })
}
